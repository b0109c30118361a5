"""A key's profiles, as the values that are nearest to them."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gce_spark._counts.values import vocabulary_of
from gce_spark._features.logs.serving import nearest_values
from gce_spark._model.record import Log, ModelRecord
from gce_spark._sums.table import add_up
from gce_spark._values.hashing import value_hashes
from gce_spark._values.keys import Key, as_list
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Limits, Vocabulary
from gce_spark.errors import InputError

_KEYS, _VALUES = 8, 5  # that the page shows


def profiled(model: ModelRecord, column: str | None = None) -> list[Log]:
    """Those that have profiles, of any key or of this one."""
    found = [log for log in model.logs if log.aggregate.spec.lookups]
    return [log for log in found if not column or log.record.columns[0].lower() == column.lower()]


def nameable(model: ModelRecord) -> list[Vocabulary]:
    """The model's own values, and those of its profiles, which `labels` may name too."""
    lookups = (own for log in profiled(model) for own in log.aggregate.spec.lookups.items())
    tables = ((name, add_up(sums.apart.read())) for name, sums in lookups)
    more = [Vocabulary(name, table.texts, np.ones(table.size, np.int64)) for name, table in tables]
    return [*model.vocabularies, *more]


def nearest_to(
    model: ModelRecord, column: str, key: Key, k: int, named: ValueNames | None
) -> pd.DataFrame:
    hashed = int(value_hashes(column, [key])[0])
    tables = {log.name: nearest_values(log.aggregate, hashed, k) for log in profiled(model, column)}
    found = pd.concat(tables, names=["log"]).reset_index("log").reset_index(drop=True)
    if found.empty:
        raise InputError(f"{key!r} has no profile in column {column!r}: no log has its events.")
    if named:
        pairs = zip(found["profile"], found["value"], strict=True)
        found["value_label"] = [named.find(name, [value])[0] for name, value in pairs]
    return found


def profile_section(model: ModelRecord, named: ValueNames) -> tuple[str, dict[str, Any]] | None:
    shown = []
    for log in profiled(model):
        (like,) = log.record.vocabularies
        keys = as_list(vocabulary_of(log.aggregate, like, Limits(1, _KEYS, 1)).values)
        hashes = value_hashes(like.name, keys).tolist()
        nearest = [nearest_values(log.aggregate, own, _VALUES) for own in hashes]
        for column in log.aggregate.spec.lookups:
            values = (own["value"][own["profile"] == column] for own in nearest)
            rows = [
                (named.show_key(like.name, key), [named.show_key(column, value) for value in own])
                for key, own in zip(keys, values, strict=True)
            ]
            shown.append((f"{log.title}: {column}", rows))
    return ("_features/logs/section.html", {"profiles": shown}) if shown else None
