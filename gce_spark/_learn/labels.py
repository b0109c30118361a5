"""Labels and numeric columns, as arrays."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._host.messages import warn
from gce_spark._values.cells import pandas_cells
from gce_spark._values.classes import find_classes, list_classes, warn_of_lookalike_classes
from gce_spark._values.numbers import finite_labels, pandas_numbers, parsed_numbers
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


def is_regression(values: Collection[str], task: str) -> bool:
    """`auto` takes numbers for regression, unless they are a few whole ones."""
    if task != "auto":
        return task == "regression"
    parsed = pd.to_numeric(pd.Series(list(values), dtype=object), errors="coerce")
    few = len(values) <= _MOST_INTEGER_CLASSES and (parsed % 1 == 0).all()
    return bool(len(values) > 2 and parsed.notna().mean() > 0.9 and not few)


def labels_of(frame: pd.DataFrame, label: str, task: str) -> Labels:
    (cells,) = pandas_cells(frame, [label])
    classes = list(list_classes(str(cells.keys[code]) for code in np.unique(cells.codes)))
    if len(classes) < 2:
        raise InputError(f"The label {label!r} has just one class. Check the column and filter.")
    if is_regression(classes, task):
        return Labels(finite_labels(parsed_numbers(cells, label), label), [])
    if len(classes) > _MOST_CLASSES:
        raise InputError(
            f"The label {label!r} has {len(classes):,} classes; the limit is {_MOST_CLASSES:,}. "
            "If it is a quantity, set task to 'regression'."
        )
    warn_of_lookalike_classes(label, classes)
    return Labels(find_classes(cells.keys, classes)[cells.codes], classes)


def numbers_of(frame: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.float64]:
    """[rows, columns], with NaN for missing and infinite cells."""
    out = np.empty((len(frame), len(columns)))
    for at, name in enumerate(columns):
        out[:, at] = pandas_numbers(frame, name)
    return np.where(np.isfinite(out), out, np.nan)
