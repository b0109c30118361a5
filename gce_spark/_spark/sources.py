"""Where `read` took a frame from, also after a `where` or a `select`."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame

from gce_spark._spark.runtime.session import is_connect

Source = dict[str, Any]

_read: WeakKeyDictionary[DataFrame, Source] = WeakKeyDictionary()
# A frame that is derived from another does not keep it alive, so the latest go by their plans too.
_plans: deque[tuple[Hashable, Source]] = deque(maxlen=1_000)


def note_source(df: DataFrame, source: Source) -> None:
    _read[df] = source
    _plans.append((next(_origins(df)), source))


def source_of(df: DataFrame) -> Source | None:
    """A join or a union has no one source."""
    if df in _read or not _plans:
        return _read.get(df)
    known = dict(_plans.copy())
    return next((known[key] | {"derived": True} for key in _origins(df) if key in known), None)


def _origins(df: DataFrame) -> Iterator[Hashable]:
    """What tells the plans that this one may be built on from all others."""
    frame: Any = df
    if is_connect(df.sparkSession):
        plan = frame._plan
        while plan is not None:
            yield plan._plan_id
            plan = None if {"right", "other"} & vars(plan).keys() else plan._child
        return
    leaves = frame._jdf.queryExecution().analyzed().collectLeaves()
    columns = (leaves.apply(at).output().headOption() for at in range(leaves.size()))
    yield tuple(first.get().exprId().id() for first in columns if first.isDefined())
