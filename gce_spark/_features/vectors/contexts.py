"""What each value of the new rows occurs with, in terms of a model's nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._counts.duplicate_columns import column_of_nodes
from gce_spark._counts.pairs import Pairs, concatenate
from gce_spark._counts.record import CountsRecord
from gce_spark._features.growth import Tally
from gce_spark._features.vectors.part import matrices_of
from gce_spark._learn.training_io import Floats
from gce_spark._model.record import ModelRecord
from gce_spark._values.vocabulary import Ints

_INFORMANTS = 32  # So that the cost grows with the columns, and not with their square.
_JUDGED_PAIRS = 1_000_000
_PAIRS_AT_ONCE = 1 << 16


class Contexts:
    """Rows are the nodes of `counts`, then the base's nodes with the edges that it has kept."""

    def __init__(self, base: ModelRecord, counts: CountsRecord, tallies: Sequence[Tally]) -> None:
        self.base, self.counts, self.informs = base, counts, _informants(counts)
        self.kept_start = int(counts.offsets[-1])
        in_base = np.concatenate(
            [np.where(t.known < 0, -1, t.known + base.offsets[at]) for at, t in enumerate(tallies)]
        )
        now = _informative_pairs(counts, self.informs)
        now = now.take(in_base[now.second] >= 0)
        earlier = [t.earlier_edges() for t in tallies]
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
