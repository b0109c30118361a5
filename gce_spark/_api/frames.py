"""The boundary: which kind of frame this is, and which of its columns are meant."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeGuard

import pandas as pd
import pyarrow as pa

from gce_spark import _settings
from gce_spark._core import names
from gce_spark._core.cells import cells_of
from gce_spark._core.counts import no_rows
from gce_spark._core.vocabulary import MAX_COLUMNS
from gce_spark._progress import say, silenced
from gce_spark._settings import Counting, Group, Output
from gce_spark.errors import InputError, SettingsError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

Frame = Any  # A Spark or pandas DataFrame. pyspark need not be installed, so it cannot be named.
Columns = Sequence[str] | str | None

ID_LIKE = 0.9  # distinct values for each filled row
FEWEST_ROWS_TO_JUDGE = 50
_HEAD_ROWS = 100_000
_FEW_INTEGERS = 100
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_DECIMAL = re.compile(r"[-+]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_NOT_A_NUMBER = {"na", "n/a", "nan", "null", "none", "?", "-", "inf", "infinity"}


@contextmanager
def accepting(options: Mapping[str, Any], *groups: type[Group]) -> Iterator[None]:
    """Refuse options that none of the groups has, and honour `quiet`."""
    _settings.check_known(options, Output, *groups)
    with silenced(_settings.build(Output, options).quiet):
        yield


def is_spark(df: Frame) -> TypeGuard[DataFrame]:
    if isinstance(df, pd.DataFrame):
        return False
    if not any(kind.__module__.startswith("pyspark.sql") for kind in type(df).__mro__):
        raise InputError(
            f"Expected a Spark or pandas DataFrame, not {type(df).__name__}. "
            "gce.read opens a path or a table."
        )
    if df.isStreaming:
        raise InputError("Streaming frames are not supported. Call this inside foreachBatch.")
    return True


def source_of(df: Frame) -> dict[str, Any] | None:
    if not is_spark(df):
        return None
    from gce_spark._spark.places import sources

    return sources.get(df)


def sample(df: Frame, columns: Sequence[str], most: int, seed: int) -> pd.DataFrame:
    """At most `most` rows of these columns, on the driver."""
    columns = list(dict.fromkeys(names.resolve(columns, list(df.columns))))
    if is_spark(df):
        from gce_spark._spark import sampling, watching

        with watching.watched(df.sparkSession, "Sampling"):
            return sampling.sample(df, columns, most, seed)
    if not len(df):
        raise no_rows()
    frame = df.iloc[:, [names.position(name, list(df.columns)) for name in columns]]
    frame = frame.sample(most, random_state=seed) if len(frame) > most else frame
    return frame.set_axis(columns, axis=1).reset_index(drop=True)


def choose(df: Frame, columns: Columns, settings: Counting, *, fewest: int = 2) -> list[str]:
    """The named columns in the table's own spelling, or else a choice that is printed."""
    is_spark(df)
    available = list(df.columns)
    label = [settings.label] if settings.label else []
    reserved = names.resolve([*label, *settings.numeric], available)
    if columns is None:
        chosen, note = _automatic(df, reserved)
    else:
        chosen, note = names.resolve(map(str, _settings.split(columns)), available), ""
    if twice := names.repeated([*chosen, *reserved]):
        raise SettingsError(
            f"Column {twice!r} is named twice among the columns, the label and the numeric columns."
        )
    if len(chosen) < fewest:
        needed = "two columns are needed to form pairs" if fewest == 2 else "one column is needed"
        raise InputError(
            f"At least {needed}, and there is only: {names.listing(chosen) or 'none'}. "
            f"{note}Name more in --columns."
        )
    if len(chosen) > MAX_COLUMNS:
        raise InputError(
            f"{len(chosen):,} columns are over the limit of {MAX_COLUMNS:,}. Name fewer."
        )
    return chosen


def _automatic(df: Frame, reserved: Sequence[str]) -> tuple[list[str], str]:
    kinds = {name: kind for name, kind in _kinds(df).items() if name not in reserved}
    candidates = [name for name, kind in kinds.items() if kind != "other"]
    head = _head(df, candidates) if candidates else None
    from_csv = (source_of(df) or {}).get("format") == "csv"
    skipped: dict[str, list[str]] = {}
    chosen: list[str] = []
    for name, kind in kinds.items():
        reason = "not text, boolean or integer"
        if head is not None and kind != "other":
            reason = _reason_to_skip(head, name, "untyped" if from_csv else kind)
        (skipped.setdefault(reason, []) if reason else chosen).append(name)
    note = "".join(f"Skipped as {why}: {names.listing(which)}. " for why, which in skipped.items())
    say(f"Chose columns: {', '.join(chosen) or 'none'}. {note}".strip())
    return chosen, note


def _head(df: Frame, columns: Sequence[str]) -> pd.DataFrame:
    if not is_spark(df):
        if not len(df):
            raise no_rows()
        return df.head(_HEAD_ROWS)
    from gce_spark._spark import failures, sampling

    with failures.explained("Choosing columns"):
        return sampling.head(df, columns, _HEAD_ROWS)


def _kinds(df: Frame) -> dict[str, str]:
    """Text, integer or other, for each column. Booleans count as text."""
    if is_spark(df):
        integers = ("tinyint", "smallint", "int", "bigint")
        texts = ("string", "char", "varchar", "boolean")
        return {
            name: "text" if kind.startswith(texts) else "integer" if kind in integers else "other"
            for name, kind in df.dtypes
        }
    inferred: Callable[[Any], str] = pd.api.types.infer_dtype
    known = {"string": "text", "boolean": "text", "categorical": "text", "integer": "integer"}
    return {str(name): known.get(inferred(values), "other") for name, values in df.items()}


def _reason_to_skip(head: pd.DataFrame, name: str, kind: str) -> str:
    (cells,) = cells_of(head, [name])
    present = pa.array(cells.keys, pa.large_string()).take(cells.codes).drop_null()
    keys = present.unique().to_pylist()
    if not keys:
        return "empty"
    if kind == "untyped":  # Every CSV cell is text, so look at what it spells.
        numbers = [key for key in keys if key.lower() not in _NOT_A_NUMBER]
        if numbers and all(map(_INTEGER.fullmatch, numbers)):
            kind = "integer"
        elif sum(map(bool, map(_DECIMAL.fullmatch, numbers))) > 0.9 * len(numbers) > 0:
            return "numeric"
    if len(present) >= FEWEST_ROWS_TO_JUDGE and len(keys) > ID_LIKE * len(present):
        return "id-like"
    return (
        f"over {_FEW_INTEGERS} integers" if kind == "integer" and len(keys) > _FEW_INTEGERS else ""
    )
