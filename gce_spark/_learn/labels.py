"""Labels and numeric columns, as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._host.messages import warn
from gce_spark._values import names
from gce_spark._values.cells import Cells, pandas_cells
from gce_spark.errors import InputError

_MOST_INTEGER_CLASSES = 20
_MOST_CLASSES = 1_000


class Labels(NamedTuple):
    values: NDArray[Any]  # class numbers, or floats
    classes: list[str]  # empty for regression

    @property
    def outputs(self) -> int:
        """One logit serves two classes."""
        return len(self.classes) if len(self.classes) > 2 else 1


def labelled_rows(frame: pd.DataFrame, label: str) -> pd.DataFrame:
    (cells,) = pandas_cells(frame, [label])
    present = np.array([key is not None for key in cells.keys], bool)[cells.codes]
    if not present.any():
        raise InputError(f"The label {label!r} is missing in every row. Check the column's name.")
    if not present.all():
        warn(f"{np.count_nonzero(~present):,} rows have no {label!r}, and are left out.")
    return frame[present].reset_index(drop=True)


def labels_of(frame: pd.DataFrame, label: str, task: str) -> Labels:
    """`auto` takes numbers for regression, unless they are a few whole ones."""
    (cells,) = pandas_cells(frame, [label])
    classes = sorted({str(cells.keys[code]) for code in np.unique(cells.codes)})
    if len(classes) < 2:
        raise InputError(f"The label {label!r} has just one class. Check the column and filter.")
    if task == "auto":
        parsed = pd.to_numeric(pd.Series(classes), errors="coerce")
        few = len(classes) <= _MOST_INTEGER_CLASSES and (parsed % 1 == 0).all()
        mostly_numbers = parsed.notna().mean() > 0.9
        task = "regression" if mostly_numbers and not few and len(classes) > 2 else "classification"
    if task == "regression":
        values = _parse(cells, label)
        if np.isnan(values).any():
            raise InputError(f"The label {label!r} is not always finite. Filter those rows out.")
        return Labels(values, [])
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"The label {label!r} has {len(classes):,} classes; the limit is {_MOST_CLASSES:,}. "
            "If it is a quantity, set task to 'regression'."
        )
    number: dict[str | None, int] = {key: at for at, key in enumerate(classes)}
    return Labels(np.array([number.get(key, -1) for key in cells.keys])[cells.codes], classes)


def numbers_of(frame: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.float64]:
    """[rows, columns], with NaN for missing and infinite cells."""
    out = np.empty((len(frame), len(columns)))
    for at, name in enumerate(columns):
        series = frame.iloc[:, names.position(name, list(frame.columns))]
        if pd.api.types.is_numeric_dtype(series):
            out[:, at] = series.to_numpy(np.float64, na_value=np.nan)
        else:
            out[:, at] = _parse(pandas_cells(frame, [name])[0], name)
    return np.where(np.isfinite(out), out, np.nan)


def _parse(cells: Cells, column: str) -> NDArray[np.float64]:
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
    return np.where(np.isfinite(parsed), parsed, np.nan)[cells.codes]
