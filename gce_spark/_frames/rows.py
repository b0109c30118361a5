"""Rows in memory, as `Model.lookup` takes them. Serving imports this, so it stays light."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from gce_spark._model.block import Matrix
from gce_spark._model.lookup import Lookup
from gce_spark._values.cells import Cells, arrow_cells, dict_cells, not_rows, pandas_cells

Rows: TypeAlias = pd.DataFrame | pa.Table | pa.RecordBatch | Sequence[Mapping[str, Any]]


def cells_of(rows: Rows, columns: Sequence[str]) -> list[Cells]:
    if isinstance(rows, pd.DataFrame):
        return pandas_cells(rows, columns)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return arrow_cells(rows, columns)
    if isinstance(rows, list | tuple):
        return dict_cells(rows, columns)
    raise not_rows(rows)


def encode_rows(rows: Rows, lookup: Lookup) -> Matrix:
    if isinstance(rows, list) and len(rows) == 1:
        return lookup.encode_one(rows[0])
    return lookup.encode(cells_of(rows, lookup.columns))
