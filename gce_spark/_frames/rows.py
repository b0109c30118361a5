"""Rows in memory, as `Model.lookup` takes them. Serving imports this, so it stays light."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from gce_spark._frames.mismatches import session_zone, warn_of_zones
from gce_spark._model.block import Matrix
from gce_spark._model.cross_fitting import check_fits_rows, fold_columns
from gce_spark._model.lookup import coverage, warn_wholly_unseen
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.cells import Cells, arrow_cells, cell, dict_cells, not_rows, pandas_cells

Rows: TypeAlias = pd.DataFrame | pa.Table | pa.RecordBatch | Sequence[Mapping[str, Any]]

_FEWEST_TO_JUDGE = 10  # A request of a few new values is ordinary.


def cells_of(rows: Rows, columns: Sequence[str], bags: Container[str] = ()) -> list[Cells]:
    if isinstance(rows, pd.DataFrame):
        return pandas_cells(rows, columns, bags)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return arrow_cells(rows, columns, bags)
    if isinstance(rows, list | tuple):
        return dict_cells(rows, columns, bags)
    raise not_rows(rows)


def encode_rows(rows: Rows, model: ModelRecord, cross_fit: bool | None = None) -> Matrix:
    lookup, zones = model.lookup, model.info.get("zones", {})
    if isinstance(rows, list) and len(rows) == 1 and not zones and lookup.is_flat:
        return lookup.encode_one(rows[0])
    columns = cells_of(rows, lookup.columns, lookup.bags)
    fold_by, strange = fold_columns(model, cross_fit), []
    batch = lookup.batch(columns, None if fold_by is None else cells_of(rows, fold_by))
    for vocabulary, cells, nodes in zip(lookup.vocabularies, columns, batch.nodes, strict=True):
        all_known = nodes.max(initial=0) < len(vocabulary)
        missing, _, unseen = (0, 0, 0) if all_known else coverage(vocabulary, cells)
        strange.append(unseen)
        if unseen and has_naive_times(rows, vocabulary.name):
            warn_of_zones({vocabulary.name: zones.get(vocabulary.name) or session_zone()})
        if unseen >= _FEWEST_TO_JUDGE and missing + unseen == len(nodes):
            warn_wholly_unseen(vocabulary)
    check_fits_rows(model, cross_fit, batch.rows, strange)
    return lookup.floats(batch)


def has_naive_times(rows: Rows, column: str) -> bool:
    if isinstance(rows, pd.DataFrame):
        series = rows.iloc[:, names.position(column, list(rows.columns))]
        return bool(pd.api.types.is_datetime64_dtype(series))
    cells = (cell(row, column) for row in rows) if isinstance(rows, list | tuple) else ()
    return any(isinstance(found, datetime) and found.tzinfo is None for found in cells)
