"""Rows in memory, as `Model.lookup` takes them. Serving imports this, so it stays light."""

from __future__ import annotations

import sys
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from gce_spark._host.messages import warn
from gce_spark._model.block import Batch, Matrix
from gce_spark._model.lookup import warn_wholly_unseen
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.cells import (
    Cells,
    arrow_cells,
    cell,
    decode_text,
    dict_cells,
    not_rows,
    optional_cell,
    pandas_cells,
    raw_cells,
)
from gce_spark._values.numbers import Decimals, plain_amount, plain_amounts
from gce_spark._values.times import looks_like_dates
from gce_spark.errors import InputError

_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "+0000", "+00")


class PolarsLike(Protocol):
    def to_arrow(self) -> Any: ...


Rows: TypeAlias = (
    pd.DataFrame | pa.Table | pa.RecordBatch | PolarsLike | Sequence[Mapping[str, Any]]
)

_FEWEST_TO_JUDGE = 10  # A request of a few new values is ordinary.


def is_from(library: str, value: object) -> bool:
    """Without importing the library, which may not be installed."""
    return any(f"{kind.__module__}.".startswith(f"{library}.") for kind in type(value).__mro__)


def as_arrow(rows: Any, columns: Sequence[str] | None = None) -> Any:
    """A polars frame or series as Arrow's. Anything else stays as it is.

    Of a frame, only `columns` are converted, if they are named.
    """
    if not is_from("polars", rows):
        return rows
    if not hasattr(rows, "to_arrow"):
        raise InputError(f"A polars {type(rows).__name__} holds no rows yet. Collect it first.")
    if not hasattr(rows, "columns"):
        return _series_as_arrow(rows)
    wanted = rows.columns if columns is None else names.resolve(columns, rows.columns)
    return pa.table({name: _series_as_arrow(rows[name]) for name in wanted})


def _series_as_arrow(series: Any) -> pa.Array:
    """Arrow has no integers of 128 bits. Their digits are their keys."""
    if str(series.dtype) in ("Int128", "UInt128"):
        return series.cast(str).to_arrow()
    if str(series.dtype) != "Object":
        with suppress(pa.ArrowException):
            return series.to_arrow()
    return pa.nulls(
        len(series), pa.struct({str(series.dtype): pa.null()})
    )  # Refused if it is used.


def column_of(cells: Any) -> pa.Array:
    """One column of any kind of frame in memory, or a list of cells."""
    if is_from("pyspark.sql", cells):
        raise InputError("unpack works in memory. On Spark, call it inside a pandas UDF.")
    cells = as_arrow(cells)
    try:
        if not isinstance(cells, pa.Array | pa.ChunkedArray):
            cells = pa.array(list(cells))
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"unpack takes one column of layout 'packed' or 'ids': {error}") from None
    if isinstance(cells, pa.Array):
        return cells
    return (cells.cast(pa.large_binary()) if cells.type == pa.binary() else cells).combine_chunks()


def cells_of(rows: Rows, columns: Sequence[str], bags: Container[str] = ()) -> list[Cells]:
    if isinstance(rows, pd.DataFrame):
        return pandas_cells(rows, columns, bags)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return arrow_cells(rows, columns, bags)
    if isinstance(rows, list | tuple):
        return dict_cells(rows, columns, bags)
    raise not_rows(rows)


def encode_rows(rows: Rows, model: ModelRecord) -> Matrix:
    """For serving, where a row without a time is of the next period."""
    lookup, zones = model.lookup, model.info.get("zones", {})
    if isinstance(rows, list) and len(rows) == 1 and not zones and lookup.is_flat:
        row = rows[0]
        for name, decimal in _written_columns(model).items():
            row = {**row, name: plain_amount(cell(row, name), decimal)}
        return lookup.encode_one(row)
    floats = lookup.floats(batch := batch_of(rows, model, serving=True))
    warn_of_unseen(rows, model, batch)
    return floats


def batch_of(rows: Rows, model: ModelRecord, *, serving: bool = False) -> Batch:
    lookup = model.lookup
    keyed = [name for name, is_raw in lookup.inputs if not is_raw]
    given, rows = rows, as_arrow(rows, keyed)
    columns = cells_of(rows, keyed, lookup.bags)
    for name, decimal in _written_columns(model).items():
        columns[keyed.index(name)] = _amount_cells(rows, name, decimal)
    columns += [_raw_cells(given, name, columns[0].rows) for name, raw in lookup.inputs if raw]
    return lookup.batch(columns, serving=serving)


def warn_of_unseen(rows: Rows, model: ModelRecord, batch: Batch) -> None:
    """Once the batch has been encoded, and so knows which of its values were counted."""
    lookup, zones = model.lookup, model.info.get("zones", {})
    nodes = zip(lookup.vocabularies, batch.nodes, strict=False)
    known = [own.max(initial=0) < len(v) for v, own in nodes] or map(np.all, batch.known.values())
    if all(known):
        return
    for v, (cells, missing, _, unseen) in zip(
        lookup.vocabularies, lookup.count_coverage(batch), strict=True
    ):
        if unseen and has_naive_times(as_arrow(rows, [v.name]), v.name):
            warn_of_zones({v.name: zones.get(v.name) or session_zone()})
        if unseen >= _FEWEST_TO_JUDGE and missing + unseen == cells:
            warn_wholly_unseen(v)


def _written_columns(model: ModelRecord) -> Decimals:
    """Those of its own columns that held written amounts, under their own names."""
    if decimals := model.info.get("decimals"):
        return {name: decimals[name.lower()] for name in model.columns if name.lower() in decimals}
    return {}


def _amount_cells(rows: Any, name: str, decimal: str) -> Cells:
    if isinstance(rows, list | tuple):
        cells = pd.Series([cell(row, name) for row in rows], dtype=object)
    elif isinstance(rows, pd.DataFrame):
        cells = rows.iloc[:, names.position(name, list(rows.columns))]
    else:
        cells = decode_text(rows.column(names.position(name, rows.schema.names))).to_pandas()
    return pandas_cells(plain_amounts(cells, decimal).to_frame(name), [name])[0]


def times_in_index(df: pd.DataFrame) -> dict[str, pd.Index]:
    """The levels that hold times, under the names that `reset_index` would give them."""
    found, taken = {}, {str(label).lower() for label in df.columns}
    for at, name in enumerate(df.index.names):
        name = str(name or ("index" if df.index.nlevels == 1 else f"level_{at}"))
        level = df.index.get_level_values(at)
        if name.lower() not in taken and _holds_times(level):
            found[name] = level
    return found


def _holds_times(level: pd.Index) -> bool:
    is_typed = isinstance(level, pd.DatetimeIndex | pd.PeriodIndex)
    return is_typed or (level.dtype.kind in "OM" and looks_like_dates(list(map(str, level[:20]))))


def _raw_cells(rows: Any, name: str, size: int) -> Cells:
    """All are missing if there is no such column."""
    if isinstance(rows, list | tuple):
        return raw_cells(pd.Series([optional_cell(row, name) for row in rows], dtype=object), name)
    labels = (
        rows.schema.names if isinstance(rows, pa.Table | pa.RecordBatch) else list(rows.columns)
    )
    if name.lower() not in (str(label).lower() for label in labels):
        indexed = times_in_index(rows) if isinstance(rows, pd.DataFrame) else {}
        found = (pd.Series(own) for label, own in indexed.items() if label.lower() == name.lower())
        return raw_cells(next(found, pa.nulls(size)), name)
    at = names.position(name, labels)
    if isinstance(rows, pd.DataFrame):
        return raw_cells(rows.iloc[:, at], name)
    return raw_cells(as_arrow(rows, [name]).column(0 if is_from("polars", rows) else at), name)


def has_naive_times(rows: Rows, column: str) -> bool:
    if isinstance(rows, pd.DataFrame):
        series = rows.iloc[:, names.position(column, list(rows.columns))]
        return bool(pd.api.types.is_datetime64_dtype(series))
    if isinstance(rows, pa.Table | pa.RecordBatch):
        kind = rows.schema.types[names.position(column, rows.schema.names)]
        return pa.types.is_timestamp(kind) and kind.tz is None
    cells = (cell(row, column) for row in rows) if isinstance(rows, list | tuple) else ()
    return any(isinstance(found, datetime) and found.tzinfo is None for found in cells)


def is_utc(zone: str) -> bool:
    return zone in _UTC


def session_zone(spark: Any = None) -> str | None:
    """The time zone of this Spark, or of the active one, unless it is UTC. None is started."""
    with suppress(Exception):  # No Spark, or one that has stopped.
        spark = spark or sys.modules["pyspark.sql"].SparkSession.getActiveSession()
        zone = spark.conf.get("spark.sql.session.timeZone")
        return None if is_utc(zone) else str(zone)
    return None


def warn_of_zones(zones: Mapping[str, str | None]) -> None:
    for column, zone in zones.items():
        if zone:
            warn(
                f"Column {column!r} holds times without a zone, which count as UTC. Spark's "
                f"toPandas and collect give them in the session's zone, {zone}. If they came from "
                f"there, mark them first: .dt.tz_localize({zone!r})."
            )
