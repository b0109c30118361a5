"""Choose the crosses whose rates explain most of a label."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gce_spark._values.vocabulary import Cross, Doubles

NARROW = 10  # Up to this many columns, all pairs can be counted.
MOST_CHOSEN = 20  # in one search


class Search:
    """Greedy forward least squares: next comes the cross that explains most of what is left."""

    def __init__(
        self, rates: Callable[[Cross], Doubles], labels: Doubles, given: list[Cross]
    ) -> None:
        """`labels` are centred [rows, outputs], and `rates` gives a cross's, outputs end to end."""
        self._rates, self._labels, self._taken = rates, labels, given

    def best(self, candidates: Sequence[Cross], *, only_significant: bool = True) -> list[Cross]:
        known = len(self._taken)
        groups = [*self._taken, *candidates]
        features = np.empty((len(groups) + 1, self._labels.size), np.float32)
        for at, cross in enumerate(groups):
            features[at] = self._rates(cross)
        features[-1] = self._labels.T.ravel()
        gram = (features @ features.T).astype(np.float64)
        least = 1e-4 * gram.diagonal() + 1e-12  # What is left below this is rounding.

        def explain(at: int) -> None:
            if gram[at, at] > least[at]:
                gram[...] -= np.outer(gram[at], gram[at] / gram[at, at])

        for at in range(known):
            explain(at)
        chosen: list[int] = []
        while len(chosen) < min(MOST_CHOSEN, len(candidates)):
            # A rate that only helps with its sign turned is an artefact of the folds.
            gains = gram[-1].clip(0) ** 2 / gram.diagonal().clip(least) * (gram.diagonal() > least)
            gains[[*range(known), *chosen, -1]] = -1
            at = int(gains.argmax())
            chance = 2 * math.log(len(candidates) + 1) * gram[-1, -1] / features.shape[1]
            if only_significant and gains[at] <= chance:
                break
            chosen.append(at)
            explain(at)
        found = sorted(groups[at] for at in chosen)
        self._taken = [*self._taken, *found]
        return found
