"""A model as one table, for SQL joins."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gce_spark._model.block import list_array
from gce_spark._model.record import ModelRecord
from gce_spark._model.statistics import Statistics
from gce_spark._values.vocabulary import text_array


def export_table(model: ModelRecord) -> pa.Table:
    """A join needs a row for every kind of cell."""
    parts = []
    for v, matrix in zip(model.vocabularies, model.matrices, strict=False):
        fallbacks = ["missing"] * (not v.has_missing) + ["unseen"]
        rows = np.minimum(np.arange(len(v) + len(fallbacks)), len(v))
        columns = {
            "column": pa.repeat(v.name, len(rows)),
            "kind": pa.array(v.kinds + fallbacks),
            "value": pa.concat_arrays([v.keys, text_array([None] * len(fallbacks))]).cast("string"),
            "count": np.append(v.counts, 0)[rows],
            "vector": list_array(matrix[rows]),
        }
        parts.append(pa.table(columns))
    parts += [_cells(block, model) for block in model.blocks if isinstance(block, Statistics)]
    return pa.concat_tables(parts, promote_options="default")


def _cells(block: Statistics, model: ModelRecord) -> pa.Table:
    """A row for each cell, where null is the missing value, and one for all other combinations."""
    size, members = len(block.codes), np.unravel_index(block.codes, block.sizes)
    values = {name: pa.nulls(size + 1, pa.string()) for name in ("value", "value_2", "value_3")}
    for name, column, nodes in zip(values, block.columns, members, strict=False):
        keys = model.vocabularies[column].keys.take(nodes)
        values[name] = pa.concat_arrays([keys, text_array([None])]).cast("string")
    assert model.sums is not None
    counted = model.sums.groups[model.sums.supervision.groups.index(block.columns)].rows
    return pa.table(
        {
            "column": pa.repeat(block.name, size + 1),
            "kind": pa.concat_arrays([pa.repeat("cell", size), pa.array(["unseen"])]),
            "value": values.pop("value"),
            "count": np.append(counted, 0),
            "vector": list_array(block.served),
            **values,
        }
    )
