"""How two models differ, column by column."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes

from gce_spark._learn.training_io import pad_matrix
from gce_spark._model.block import Matrix, unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.keys import as_list
from gce_spark.errors import SettingsError

_EXAMPLES = 5
_FIELDS = ["column", "shared", "added", "lost", "changed", "mean_shift", "max_shift", "mean_cosine"]


def differences(a: ModelRecord, b: ModelRecord, *, align: bool) -> pd.DataFrame:
    columns = {name.lower(): name for name in (*b.columns, *a.columns)}
    ordered = dict.fromkeys(columns[name.lower()] for name in (*a.columns, *b.columns))
    if align and not (a.uses_pairs and b.uses_pairs):
        raise SettingsError("align turns vectors, and a model here has none.")
    rows = [
        _compare_column(name, _side(a, name, align), _side(b, name, align), align)
        for name in ordered
    ]
    return pd.DataFrame(
        rows, columns=[*_FIELDS, "added_examples", "lost_examples", *["moved_examples"] * align]
    )


def _side(model: ModelRecord, column: str, vectors_alone: bool) -> tuple[pd.Index, Any]:
    if column.lower() not in map(str.lower, model.columns):
        return pd.Index([], dtype=object), None
    at = names.position(column, model.columns)
    vocabulary = model.vocabularies[at]
    blocks = [block for block in model.lookup.blocks if block.columns == (at,)]
    nodes = [np.zeros(len(vocabulary), int)] * len(model.columns)
    nodes[at] = np.arange(len(vocabulary))
    batch = replace(model.lookup, vocabularies=model.vocabularies).batch_of_nodes(nodes)
    found = (block.find(batch) for block in blocks[: 1 if vectors_alone else None])
    matrix = np.hstack([table if places is None else table[places] for table, places in found])
    return pd.Index(as_list(vocabulary.values), dtype=object), matrix


def _compare_column(
    name: str, a: tuple[pd.Index, Any], b: tuple[pd.Index, Any], align: bool
) -> dict[str, Any]:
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
    if len(shared) and (align or old.shape[1] == new.shape[1]):  # Two widths have no distance.
        before, after = old[shared], new[place[shared]]
        if align and not np.array_equal(before, after):
            before, after = _align(before, after)
        shift = np.linalg.norm(after.astype(np.float64) - before, axis=1)
        cosine = np.where(shift > 0, (unit_rows(before) * unit_rows(after)).sum(axis=1), 1.0)
        farthest = np.argsort(-shift, kind="stable")[: min(_EXAMPLES, np.count_nonzero(shift))]
        row.update(
            moved_examples=list(old_values[shared[farthest]]),
            changed=np.count_nonzero(shift),
            mean_shift=shift.mean(),
            max_shift=shift.max(),
            mean_cosine=cosine.mean(),
        )
    return row


def _align(before: Matrix, after: Matrix) -> tuple[Matrix, Matrix]:
    """At one width, with `after` turned and shifted as near to `before` as it goes."""
    width = max(before.shape[1], after.shape[1])
    before, after = pad_matrix(before, width), pad_matrix(after, width)
    centre, after = before.mean(axis=0), after - after.mean(axis=0)
    return before, after @ orthogonal_procrustes(after, before - centre)[0] + centre
