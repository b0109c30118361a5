"""Cells as numbers, for labels and numeric columns, and amounts as people write them.

A column of amounts has one decimal mark. Once that is known, `plain_amount` rewrites each cell as
a program would have printed it, and all other code reads only such plain numbers.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._host.messages import warn
from gce_spark._values import names
from gce_spark._values.cells import Cells, pandas_cells
from gce_spark._values.keys import Key, key_of, keys_of
from gce_spark.errors import InputError

Decimals = Mapping[str, str]  # "point" or "comma", by the column's name in lower case

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n"})

_CURRENCY = "(?:[A-Z]{0,2}[$]|[€£¥₹₩₽₺₪])"
_AMOUNTS = {
    decimal: re.compile(
        rf"(?P<open>\()?(?P<sign>[-+]?)(?:{_CURRENCY}\s?(?P<late_sign>-?))?"
        rf"(?P<whole>\d+|[1-9]\d{{0,2}}(?:[{group}]\d\d)*(?:[{group}'’\s]\d{{3}})+|(?=[{mark}]\d))"  # noqa: RUF001
        rf"(?:[{mark}](?P<rest>\d*))?(?P<power>[eE][-+]?\d+)?(?:\s?{_CURRENCY})?(?(open)\))"
    )
    for decimal, mark, group in (("point", ".", ","), ("comma", ",", "."))
}
_FEWEST_STEPS = 10  # of float32, in a label's standard deviation

Edges = tuple[float, ...]


def is_missing(text: str) -> bool:
    """Among numbers or times."""
    return text.strip().lower() in MISSING


def marks_of(text: str) -> frozenset[str]:
    """The decimal marks under which this is an amount. `1,234` has both."""
    return frozenset(mark for mark, amount in _AMOUNTS.items() if amount.fullmatch(text.strip()))


def proven_marks(texts: Iterable[str]) -> set[str]:
    """Those that some text cannot do without."""
    return {mark for marks in map(marks_of, texts) if len(marks) == 1 for mark in marks}


def looks_like_amounts(texts: Collection[str]) -> bool:
    """Whether nearly all of a column's distinct texts are numbers, in whichever form."""
    present = [text for text in texts if not is_missing(text)]
    return sum(bool(marks_of(text)) for text in present) > 0.9 * len(present)


def plain_amount(cell: Any, decimal: str) -> Any:
    """Text such as `$1,234.50` as `1234.50`, and `NA` as None. Any other cell stays as it is."""
    if not isinstance(cell, str):
        return cell
    if found := _AMOUNTS[decimal].fullmatch(cell.strip()):
        sign = "-" if found["open"] else found["late_sign"] or found["sign"]
        rest = "" if found["rest"] is None else f".{found['rest']}"
        return sign + re.sub(r"\D", "", found["whole"]) + rest + (found["power"] or "")
    return None if is_missing(cell) else cell


def plain_amounts(cells: pd.Series, decimal: str) -> pd.Series:
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    codes, distinct = pd.factorize(cells)
    plain = np.array([*(plain_amount(cell, decimal) for cell in distinct), None], object)
    is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    return pd.Series(plain[codes], cells.index, "category" if is_categorical else object)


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
    flags = {"true": 1.0, "false": 0.0}
    parsed = np.full(len(cells.keys), np.nan)
    for code in np.unique(cells.codes):
        if (key := cells.keys[code]) is None or is_missing(key):
            continue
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


def rounded(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Without their last bits, which depend on the order in which floats were added."""
    return values.astype(np.float32).astype(np.float64)


def check_precision(label: str, mean: float, deviation: float) -> None:
    """Labels and features are float32, which may round a label's whole spread away."""
    step = float(np.spacing(np.float32(abs(mean))))
    message = (
        f"The label {label!r} is constant or varies too little for its size: features are float32, "
        f"which near {mean:.6g} has steps of {step:g}. If it varies, subtract an offset."
    )
    if deviation <= 1e-7 * abs(mean):
        raise InputError(message)
    if deviation < _FEWEST_STEPS * step:
        warn(message)


# Numbers as categories: each becomes the key of the interval that it falls in.


def quantile_edges(numbers: NDArray[np.float64], bins: int) -> Edges:
    """Values of the data itself, so that no bin is empty. Ties leave fewer bins.

    A value that fills a whole bin or more is set apart from the values below it too.
    """
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return ()
    quantiles = np.quantile(finite, np.arange(1, bins + 1) / bins, method="lower")
    values, (edges, repeats) = np.unique(finite), np.unique(quantiles, return_counts=True)
    below = values.searchsorted(edges[repeats > 1]) - 1
    return tuple(np.union1d(edges[:-1], values[below[below >= 0]]).tolist())


@lru_cache(maxsize=1_024)
def float32_equivalents(edges: Edges) -> dict[float, float]:
    """A float32 arrives by its shortest digits, or widened to a double. Both are on its edge.

    This leads from such a number to the edge, where it would otherwise pass into the next bin.
    """
    equivalents = {}
    for edge in edges:
        with np.errstate(over="ignore"):
            narrow = np.float32(edge)
        spellings = float(narrow), float(str(key_of(narrow, "")))
        if edge == min(spellings) != max(spellings) and max(spellings) not in edges:
            equivalents[max(spellings)] = edge
    return equivalents


def assign_bins(keys: Sequence[Key], edges: Edges, column: str) -> list[Key]:
    """A bin holds its upper edge. The outer two are open, so every number has one."""
    ends = ["-inf", *(key_of(edge, column) for edge in edges), "inf"]
    labels = np.array([*(f"({low}, {high}]" for low, high in pairwise(ends)), None], object)
    numbers = parsed_numbers(Cells(np.arange(len(keys)), list(keys)), column)
    if equivalents := float32_equivalents(edges):
        for at in np.flatnonzero(np.isin(numbers, list(equivalents))):
            numbers[at] = equivalents[numbers[at]]
    return labels[np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))].tolist()
