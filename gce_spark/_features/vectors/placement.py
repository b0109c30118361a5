"""Place new values in an existing space, from their co-occurrences.

Each column has its own axes, so a value cannot be put at the mean of its neighbours. Instead a
ridge regression learns, on the old values, how those means map to the column's vectors.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._counts.pairs import Pairs, concatenate
from gce_spark._counts.record import CountsRecord, column_of_nodes
from gce_spark._features.vectors.growth import ColumnGrowth
from gce_spark._features.vectors.serving import matrices_of
from gce_spark._host.messages import warn
from gce_spark._learn.training_io import Floats
from gce_spark._model.record import ModelRecord
from gce_spark._values.vocabulary import Ints

_INFORMANTS = 32  # So that the cost grows with the columns, and not with their square.
_JUDGED_PAIRS = 1_000_000
_PAIRS_AT_ONCE = 1 << 16

_CELLS_AT_ONCE = 16_000_000
_ENOUGH_EXAMPLES = 100
_PENALTIES = np.logspace(-4, 0, 9)


class Contexts:
    """Rows are the nodes of `counts`, then the base's nodes with the edges that it has kept."""

    def __init__(
        self, base: ModelRecord, counts: CountsRecord, growths: Sequence[ColumnGrowth]
    ) -> None:
        self.base, self.counts, self.informs = base, counts, _informants(counts)
        self.kept_start = int(counts.offsets[-1])
        in_base = np.concatenate(
            [np.where(t.known < 0, -1, t.known + base.offsets[at]) for at, t in enumerate(growths)]
        )
        now = _informative_pairs(counts, self.informs)
        now = now.take(in_base[now.second] >= 0)
        earlier = [t.earlier_edges() for t in growths]
        rows = [now.first, *(e.first + counts.offsets[at] for at, e in enumerate(earlier))]
        rows.append(self.kept_start + base.edges.first)
        others = concatenate([*earlier, base.edges])
        self.met = sp.csr_matrix(
            (
                np.append(now.counts / counts.scale, others.counts),
                (np.concatenate(rows), np.append(in_base[now.second], others.second)),
            ),
            shape=(self.kept_start + base.offsets[-1], base.offsets[-1]),
        )
        self.connected = np.diff(self.met.indptr) > 0
        shares = [v.counts / v.counts.sum() for v in (*counts.vocabularies, *base.vocabularies)]
        self.log_share = np.log(np.concatenate(shares))

    def width(self, column: int) -> int:
        return 1 + sum(matrix.shape[1] for _, matrix in self._informants(column))

    def features(self, rows: Ints, column: int) -> Floats:
        """Frequency, and the weighted mean neighbour in each column that informs this one."""
        edges, offsets = self.met[rows].log1p().astype(np.float32).tocsc(), self.base.offsets
        parts = [0.1 * self.log_share[rows, None]]
        for at, vectors in self._informants(column):
            part = edges[:, offsets[at] : offsets[at + 1]]
            parts.append(part @ vectors[:-1] / np.asarray(part.sum(axis=1)).clip(1e-9))
        return np.hstack(parts)

    def edges(self, column: int) -> Pairs:
        """From the column's values in the new rows, in whole occurrences."""
        found = self.met[slice(*self.counts.offsets[column : column + 2])].tocoo()
        return Pairs.of(found.row, found.col, np.ceil(found.data))

    def _informants(self, column: int) -> list[tuple[int, Floats]]:
        matrices = matrices_of(self.base)
        return [(at, matrices[at]) for at in np.flatnonzero(self.informs[column]).tolist()]


def _informants(counts: CountsRecord) -> NDArray[np.bool_]:
    """[a, b]: whether column b helps to place a's values. In a wide table, the most related do."""
    size, basket_spec = len(counts.columns), counts.basket_spec
    informs = np.ones((size, size), bool)
    np.fill_diagonal(informs, basket_spec is not None and bool(basket_spec.group_by or counts.bags))
    if size <= _INFORMANTS + 1:
        return informs
    stride = 1 + counts.pairs.size // _JUDGED_PAIRS
    pairs, columns = counts.pairs.take(slice(None, None, stride)), column_of_nodes(counts)
    first, second, own = pairs.first, pairs.second, counts.node_counts.clip(1e-9)
    seen, expected = pairs.counts / counts.scale, own[first] / counts.units * own[second]
    deviance = seen * np.log(seen / expected) - (seen - expected) - 0.5  # Chance gives the half.
    related = np.bincount(columns[first] * size + columns[second], deviance, size * size)
    related = np.where(
        informs, related.reshape(size, size) + related.reshape(size, size).T, -np.inf
    )
    np.put_along_axis(informs, np.argsort(-related, kind="stable")[:, _INFORMANTS:], False, axis=1)
    return informs


def _informative_pairs(counts: CountsRecord, informs: NDArray[np.bool_]) -> Pairs:
    """The pairs, from either end, whose second column informs the first."""
    columns, size, parts = column_of_nodes(counts), len(informs), []
    forward, backward = informs.ravel(), informs.T.ravel()
    for start in range(0, counts.pairs.size, _PAIRS_AT_ONCE):
        pairs = counts.pairs.take(slice(start, start + _PAIRS_AT_ONCE))
        both = columns[pairs.first] * size + columns[pairs.second]
        parts += [pairs.take(forward[both]), pairs.take(backward[both]).flip()]
    return concatenate(parts)


def place_values(
    contexts: Contexts, column: int, growth: ColumnGrowth, frequent: Ints, anchor: float
) -> tuple[Ints, Floats]:
    """Those of the `frequent` values that can be placed, and the column's vectors with theirs."""
    matrix, start = matrices_of(contexts.base)[column], contexts.counts.offsets[column]
    placeable = np.flatnonzero(contexts.connected[start : start + len(growth.seen.values)])
    fresh, again = np.intersect1d(placeable, frequent), placeable[growth.known[placeable] >= 0]
    nodes = growth.known[again]
    place = _placement(contexts, column, start + again, nodes) if len(fresh) or anchor < 1 else None
    if place is None:
        fresh = fresh[:0]
    if stranded := len(frequent) - len(fresh):
        warn(
            f"{stranded:,} new values of column {growth.old.name!r} share no row with a known "
            "value, so they stay unseen. Extend with more rows, or fit anew."
        )
    if place is None:
        return fresh, matrix
    matrix = matrix.copy()
    if anchor < 1:
        matrix[nodes] = anchor * matrix[nodes] + (1 - anchor) * place(start + again)
    return fresh, np.insert(matrix, len(growth.old.values), place(start + fresh), axis=0)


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
