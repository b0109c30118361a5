"""Cells as numbers, for labels and numeric columns."""

from __future__ import annotations

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._values import names
from gce_spark._values.cells import Cells, pandas_cells
from gce_spark._values.keys import keys_of
from gce_spark.errors import InputError


def pandas_numbers(frame: pd.DataFrame, column: str) -> NDArray[np.float64]:
    series = frame.iloc[:, names.position(column, list(frame.columns))]
    if pd.api.types.is_numeric_dtype(series):
        return series.to_numpy(np.float64, na_value=np.nan)
    return parsed_numbers(pandas_cells(frame, [column])[0], column)


def parsed_numbers(cells: Cells, column: str) -> NDArray[np.float64]:
    """NaN for missing."""
    values = pa.array(cells.keys, pa.string()) if cells.raw is None else cells.raw
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)[cells.codes]
    cells = Cells(cells.codes, keys_of(values, column))
    flags = {None: np.nan, "true": 1.0, "false": 0.0}
    parsed = np.full(len(cells.keys), np.nan)
    for code in np.unique(cells.codes):
        key = cells.keys[code]
        try:
            parsed[code] = flags[key] if key in flags else float(key)
        except ValueError:
            raise InputError(
                f"Column {column!r} should be numeric, but holds {key!r}. If that means "
                "missing, name it in --null-values; otherwise clean the column."
            ) from None
    return parsed[cells.codes]


def finite_labels(labels: NDArray[np.float64], column: str) -> NDArray[np.float64]:
    if (np.abs(labels) > np.finfo(np.float32).max).any():
        raise InputError(f"The label {column!r} is not always finite. Filter those rows out.")
    return labels
