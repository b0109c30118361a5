"""Columns that merely repeat another, as a code does its name."""

from __future__ import annotations

from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord

_FEWEST_VALUES = 5
_EXCEPTIONS = 0.02  # the share of values that may have a second partner


def column_of_nodes(counts: CountsRecord) -> NDArray[np.int32]:
    return np.repeat(np.arange(len(counts.columns), dtype=np.int32), np.diff(counts.offsets))


def repeated_columns(counts: CountsRecord) -> list[tuple[int, int]]:
    """Pairs of columns whose values match one to one. None if there is no other column."""
    sizes, found = np.diff(counts.offsets), []
    if (
        len(sizes) < 3
        or not counts.has_pairs
        or (counts.basket_spec and counts.basket_spec.group_by)
    ):
        return []
    for a, b in combinations(range(len(sizes)), 2):
        fewer, more = sorted((sizes[a], sizes[b]))
        if fewer >= _FEWEST_VALUES and more <= (most := fewer * (1 + _EXCEPTIONS)):
            # Each node's pairs with the other column lie side by side.
            nodes = np.arange(counts.offsets[a], counts.offsets[a + 1]) << 32
            low, high = (
                counts.pairs.codes.searchsorted(nodes | end) for end in counts.offsets[b : b + 2]
            )
            if more <= (high - low).sum() <= most:
                found.append((a, b))
    return found
