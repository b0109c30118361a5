"""Place new values in an existing space, from their co-occurrences.

Each column has its own axes, so a value cannot be put at the mean of its neighbours. Instead a
ridge regression learns, on the old values, how those means map to the column's vectors.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from gce_spark._counts.pairs import concatenated
from gce_spark._counts.record import CountsRecord
from gce_spark._host.messages import warn
from gce_spark._learn.lesson import Floats
from gce_spark._model.record import ModelRecord
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Ints, Vocabulary

_CELLS_AT_ONCE = 16_000_000
_ENOUGH_EXAMPLES = 100
_PENALTIES = np.logspace(-4, 0, 9)


def place_values(
    base: ModelRecord, counts: CountsRecord, anchor: float
) -> list[tuple[Vocabulary, Floats]]:
    """Each column's vocabulary and vectors. `counts` has the base's columns, in its order."""
    contexts = _Contexts(base, counts)
    return [_extend_column(contexts, at, anchor) for at in range(len(base.columns))]


class _Contexts:
    """What each value co-occurs with, in terms of the base's nodes.

    Rows are the nodes of `counts`, then the base's nodes with the edges that it has kept.
    """

    def __init__(self, base: ModelRecord, counts: CountsRecord) -> None:
        self.base, self.counts = base, counts
        self.known = [  # For each node of `counts`, its node in the base's column, or -1.
            np.append(np.where(found < old.rare, found, -1), [-1] * new.has_rare).astype(np.int64)
            for old, new in zip(base.vocabularies, counts.vocabularies, strict=True)
            for found in [old.find(as_list(new.keys[: new.rare]))]
        ]
        in_base = np.concatenate(
            [np.where(k < 0, -1, k + base.offsets[at]) for at, k in enumerate(self.known)]
        )
        edges = concatenated([counts.pairs, counts.pairs.flipped()])
        edges = edges.take(in_base[edges.second] >= 0)
        self.kept_start = len(in_base)
        rows = np.append(edges.first, self.kept_start + base.edges.first)
        columns = np.append(in_base[edges.second], base.edges.second)
        weights = np.log1p(
            np.append(edges.counts / counts.scale, base.edges.counts), dtype=np.float32
        )
        self.within = counts.company is not None and (
            bool(counts.company.group_by) or bool(counts.bags)
        )
        shape = (self.kept_start + base.offsets[-1], base.offsets[-1])
        self.matrix = sp.csr_matrix((weights, (rows, columns)), shape=shape)
        self.connected = np.diff(self.matrix.indptr) > 0
        shares = [v.counts / v.counts.sum() for v in (*counts.vocabularies, *base.vocabularies)]
        self.log_share = np.log(np.concatenate(shares))

    def features(self, rows: Ints, column: int) -> Floats:
        """Frequency, and the weighted mean neighbour in each of the other columns."""
        edges, offsets = self.matrix[rows].tocsc(), self.base.offsets
        parts = [0.1 * self.log_share[rows, None]]
        for at, vectors in enumerate(self.base.matrices):
            if at != column or self.within:
                part = edges[:, offsets[at] : offsets[at + 1]]
                parts.append(part @ vectors[:-1] / np.asarray(part.sum(axis=1)).clip(1e-9))
        return np.hstack(parts)


def _extend_column(contexts: _Contexts, column: int, anchor: float) -> tuple[Vocabulary, Floats]:
    base, known = contexts.base, contexts.known[column]
    old, matrix = base.vocabularies[column], base.matrices[column]
    seen = contexts.counts.vocabularies[column]
    start = contexts.counts.offsets[column]
    values = np.arange(len(seen.values))
    placeable = values[contexts.connected[start + values]]
    fresh, again = placeable[known[placeable] < 0], placeable[known[placeable] >= 0]
    place = _placement(contexts, column, again) if len(fresh) or anchor < 1 else None
    if place is None:
        fresh = fresh[:0]
    stranded = np.count_nonzero(known[values] < 0) - len(fresh)
    if stranded:
        warn(
            f"{stranded:,} new values of column {old.name!r} share no row with a known value, "
            "so they stay unseen. Extend with more rows, or fit anew."
        )
    if place is None:
        return old, matrix
    matrix = matrix.copy()
    if anchor < 1:
        matrix[known[again]] = anchor * matrix[known[again]] + (1 - anchor) * place(start + again)
    grown = old.with_values(seen.values.take(fresh), seen.counts[fresh])
    return grown, np.insert(matrix, len(old.values), place(start + fresh), axis=0)


def _placement(contexts: _Contexts, column: int, again: Ints) -> Callable[[Ints], Floats] | None:
    """Learn from the old values in the new rows, and from the base's own if those are few."""
    base = contexts.base
    matrix = base.matrices[column]
    rows, nodes = contexts.counts.offsets[column] + again, contexts.known[column][again]
    if len(rows) < _ENOUGH_EXAMPLES:
        start = contexts.kept_start + base.offsets[column]
        absent = np.setdiff1d(np.arange(len(base.vocabularies[column].values)), nodes)
        absent = absent[contexts.connected[start + absent]]
        rows, nodes = np.append(rows, start + absent), np.append(nodes, absent)
    if not len(rows):
        return None
    step = max(1, _CELLS_AT_ONCE // base.lookup.width)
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
    explained = np.square(projected).sum(axis=1)
    outside = max(0, np.square(targets - level).sum() - explained.sum())
    penalties = _PENALTIES * np.square(singular).mean() + 1e-12

    def score(penalty: float) -> float:
        lost = penalty / (singular**2 + penalty)
        return (outside + lost**2 @ explained) / (len(features) - (1 - lost).sum()) ** 2

    penalty = min(penalties, key=score)
    weights = right.T @ (projected * (singular / (singular**2 + penalty))[:, None])
    return lambda x: (x - centre) @ weights + level
