"""How two models differ, column by column."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gce_spark._model.block import Batch
from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import unit_rows
from gce_spark._values import names
from gce_spark._values.keys import as_list

_EXAMPLES = 5
_FIELDS = ["column", "shared", "added", "lost", "changed", "mean_shift", "max_shift", "mean_cosine"]


def differences(a: ModelRecord, b: ModelRecord) -> pd.DataFrame:
    columns = {name.lower(): name for name in (*b.columns, *a.columns)}
    ordered = dict.fromkeys(columns[name.lower()] for name in (*a.columns, *b.columns))
    rows = [_compare_column(name, _side(a, name), _side(b, name)) for name in ordered]
    return pd.DataFrame(rows, columns=[*_FIELDS, "added_examples", "lost_examples"])


def _side(model: ModelRecord, column: str) -> tuple[pd.Index, Any]:
    if column.lower() not in map(str.lower, model.columns):
        return pd.Index([], dtype=object), None
    at = names.position(column, model.columns)
    vocabulary = model.vocabularies[at]
    # A column's vector, and then its own statistics.
    batch = Batch([np.arange(len(vocabulary), dtype=np.int32)] * len(model.columns))
    found = [block.find(batch) for block in model.blocks if block.columns == (at,)]
    matrix = np.hstack([table[places] for table, places in found])
    return pd.Index(as_list(vocabulary.values), dtype=object), matrix


def _compare_column(name: str, a: tuple[pd.Index, Any], b: tuple[pd.Index, Any]) -> dict[str, Any]:
    (old_values, old), (new_values, new) = a, b
    place = new_values.get_indexer(old_values)
    shared = np.flatnonzero(place >= 0)
    added, lost = new_values[~new_values.isin(old_values)], old_values[place < 0]
    row: dict[str, Any] = {
        "column": name,
        "shared": len(shared),
        "added": len(added),
        "lost": len(lost),
        "changed": len(shared),
        "added_examples": list(added[:_EXAMPLES]),
        "lost_examples": list(lost[:_EXAMPLES]),
    }
    if len(shared) and old.shape[1] == new.shape[1]:  # Vectors of two widths have no distance.
        before, after = old[shared], new[place[shared]]
        shift = np.linalg.norm(after.astype(np.float64) - before, axis=1)
        cosine = np.where(shift > 0, (unit_rows(before) * unit_rows(after)).sum(axis=1), 1.0)
        row.update(
            changed=np.count_nonzero(shift),
            mean_shift=shift.mean(),
            max_shift=shift.max(),
            mean_cosine=cosine.mean(),
        )
    return row
