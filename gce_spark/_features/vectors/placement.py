"""Place new values in an existing space, from their co-occurrences.

Each column has its own axes, so a value cannot be put at the mean of its neighbours. Instead a
ridge regression learns, on the old values, how those means map to the column's vectors.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gce_spark._features.growth import Tally
from gce_spark._features.vectors.contexts import Contexts
from gce_spark._features.vectors.part import matrices_of
from gce_spark._host.messages import warn
from gce_spark._learn.training_io import Floats
from gce_spark._values.vocabulary import Ints

_CELLS_AT_ONCE = 16_000_000
_ENOUGH_EXAMPLES = 100
_PENALTIES = np.logspace(-4, 0, 9)


def place_values(
    contexts: Contexts, column: int, tally: Tally, ripe: Ints, anchor: float
) -> tuple[Ints, Floats]:
    """Those of the `ripe` values that can be placed, and the column's vectors with theirs."""
    matrix, start = matrices_of(contexts.base)[column], contexts.counts.offsets[column]
    placeable = np.flatnonzero(contexts.connected[start : start + len(tally.seen.values)])
    fresh, again = np.intersect1d(placeable, ripe), placeable[tally.known[placeable] >= 0]
    nodes = tally.known[again]
    place = _placement(contexts, column, start + again, nodes) if len(fresh) or anchor < 1 else None
    if place is None:
        fresh = fresh[:0]
    if stranded := len(ripe) - len(fresh):
        warn(
            f"{stranded:,} new values of column {tally.old.name!r} share no row with a known "
            "value, so they stay unseen. Extend with more rows, or fit anew."
        )
    if place is None:
        return fresh, matrix
    matrix = matrix.copy()
    if anchor < 1:
        matrix[nodes] = anchor * matrix[nodes] + (1 - anchor) * place(start + again)
    return fresh, np.insert(matrix, len(tally.old.values), place(start + fresh), axis=0)


def _placement(
    contexts: Contexts, column: int, rows: Ints, nodes: Ints
) -> Callable[[Ints], Floats] | None:
    """Learn from the old values in the new rows, and from the base's own if those are few."""
    base = contexts.base
    matrix = matrices_of(base)[column]
    if len(rows) < _ENOUGH_EXAMPLES:
        start = contexts.kept_start + base.offsets[column]
        absent = np.setdiff1d(np.arange(len(base.vocabularies[column].values)), nodes)
        absent = absent[contexts.connected[start + absent]]
        rows, nodes = np.append(rows, start + absent), np.append(nodes, absent)
    if not len(rows):
        return None
    step = max(1, _CELLS_AT_ONCE // contexts.width(column))
    stride = -(-len(rows) // step)
    predict = _ridge(contexts.features(rows[::stride], column), matrix[nodes[::stride]])

    def place(wanted: Ints) -> Floats:
        chunks = np.split(wanted, range(step, len(wanted), step))
        return np.vstack([predict(contexts.features(chunk, column)) for chunk in chunks])

    return place


def _ridge(features: Floats, targets: Floats) -> Callable[[Floats], Floats]:
    """Ridge regression, with the penalty that generalised cross-validation likes best."""
    centre, level = features.mean(axis=0), targets.mean(axis=0, dtype=np.float64)
    left, singular, right = np.linalg.svd(features - centre, full_matrices=False)
    projected = left.T @ (targets - level)
    explain_errors = np.square(projected).sum(axis=1)
    outside = max(0, np.square(targets - level).sum() - explain_errors.sum())
    penalties = _PENALTIES * np.square(singular).mean() + 1e-12

    def score(penalty: float) -> float:
        lost = penalty / (singular**2 + penalty)
        return (outside + lost**2 @ explain_errors) / (len(features) - (1 - lost).sum()) ** 2

    penalty = min(penalties, key=score)
    weights = right.T @ (projected * (singular / (singular**2 + penalty))[:, None])
    return lambda x: (x - centre) @ weights + level
