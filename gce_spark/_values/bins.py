"""Numbers as categories: each becomes the key of the interval that it falls in."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, key_of
from gce_spark._values.numbers import parsed_numbers

Edges = tuple[float, ...]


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
def float32_twins(edges: Edges) -> dict[float, float]:
    """A float32 arrives by its shortest digits, or widened to a double. Both are on its edge.

    This leads from such a number to the edge, where it would otherwise pass into the next bin.
    """
    twins = {}
    for edge in edges:
        with np.errstate(over="ignore"):
            narrow = np.float32(edge)
        spellings = float(narrow), float(str(key_of(narrow, "")))
        if edge == min(spellings) != max(spellings) and max(spellings) not in edges:
            twins[max(spellings)] = edge
    return twins


def assign_bins(keys: Sequence[Key], edges: Edges, column: str) -> list[Key]:
    """A bin holds its upper edge. The outer two are open, so every number has one."""
    ends = ["-inf", *(key_of(edge, column) for edge in edges), "inf"]
    labels = np.array([*(f"({low}, {high}]" for low, high in pairwise(ends)), None], object)
    numbers = parsed_numbers(Cells(np.arange(len(keys)), list(keys)), column)
    if twins := float32_twins(edges):
        for at in np.flatnonzero(np.isin(numbers, list(twins))):
            numbers[at] = twins[numbers[at]]
    return labels[np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))].tolist()
