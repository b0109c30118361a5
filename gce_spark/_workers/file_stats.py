"""A data file's statistics, as Delta's log holds them for data skipping."""

from __future__ import annotations

import datetime as dt
import json
import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_INDEXED_COLUMNS = 32  # Delta's default
_PREFIX = 32  # characters of a text
_LAST = "\U0010ffff"


class Stats:
    """A bound that is left out only means that the file is never skipped by it.

    Instants must come in UTC: Python compares those of one zone by their wall clock.
    """

    def __init__(self, schema: pa.Schema) -> None:
        fields = list(schema)[:_INDEXED_COLUMNS]
        self._rows, self._nulls = 0, {field.name: 0 for field in fields}
        self._extremes: dict[str, list[pa.Scalar]] = {
            field.name: [] for field in fields if is_ordered(field.type)
        }

    def add(self, rows: pa.Table) -> None:
        self._rows += len(rows)
        for name in self._nulls:
            self._nulls[name] += rows[name].null_count
        for name in list(self._extremes):
            cells = rows[name]
            if pa.types.is_floating(cells.type) and pc.any(pc.is_nan(cells)).as_py():
                del self._extremes[name]  # To Spark it is the greatest of numbers.
            else:
                self._extremes[name] += pc.min_max(cells).values()

    def json(self) -> str:
        lows, highs = {}, {}
        for name, scalars in self._extremes.items():
            with suppress(ValueError, OverflowError):  # No value, bad text, or a year past 9999.
                values = [scalar.as_py() for scalar in scalars if scalar.is_valid]
                if pa.types.is_float32(scalars[0].type):  # By its own digits, as Spark logs it.
                    values = [float(str(np.float32(value))) for value in values]
                low, high = _bound(min(values), is_upper=False), _bound(max(values), is_upper=True)
                if low is not None and high is not None:
                    lows[name], highs[name] = low, high
        found = {"minValues": lows, "maxValues": highs, "nullCount": self._nulls}
        return _json({"numRecords": self._rows, **found})


def is_ordered(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and kind not in (pa.bool_(), pa.binary(), pa.large_binary())


def _json(value: Any) -> str:
    """With decimals as numbers of all their digits, which the json module cannot write."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{_json(v)}" for k, v in value.items()) + "}"
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)


def _bound(value: Any, *, is_upper: bool) -> Any:
    if isinstance(value, str):
        if is_upper and len(value) > _PREFIX:
            return None if value[_PREFIX] == _LAST else value[:_PREFIX] + _LAST
        return value[:_PREFIX]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dt.date) and value.year < 1900:  # Readers' calendars differ there.
        return None
    if isinstance(value, dt.datetime):  # Cut to milliseconds, which readers allow for.
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(value) if isinstance(value, dt.date) else value
