"""Numbers as categories: each becomes the key of the interval that it falls in."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, key_of
from gce_spark._values.numbers import parsed_numbers

Edges = tuple[float, ...]


def quantile_edges(numbers: NDArray[np.float64], bins: int) -> Edges:
    """Values of the data itself, so that no bin is empty. Ties leave fewer bins."""
    finite = numbers[np.isfinite(numbers)]
    if not len(finite):
        return ()
    edges = np.unique(np.quantile(finite, np.arange(1, bins) / bins, method="lower"))
    return tuple(edges[edges < finite.max()].tolist())


def binned(keys: Sequence[Key], edges: Edges, column: str) -> list[Key]:
    """A bin holds its upper edge. The outer two are open, so every number has one."""
    ends = ["-inf", *(key_of(edge, column) for edge in edges), "inf"]
    labels = np.array([*(f"({low}, {high}]" for low, high in pairwise(ends)), None], object)
    numbers = parsed_numbers(Cells(np.arange(len(keys)), list(keys)), column)
    return labels[np.where(np.isnan(numbers), -1, np.searchsorted(edges, numbers))].tolist()
