"""A model as one table, for SQL joins."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import list_array
from gce_spark._values.vocabulary import text_array


def export_table(model: ModelRecord) -> pa.Table:
    """A join needs a row for every kind of cell."""
    parts = []
    for v, matrix in zip(model.vocabularies, model.matrices, strict=True):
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
    return pa.concat_tables(parts)
