"""From counts to the weighted graph M, which is always sparse."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord, column_of_nodes, repeated_columns
from gce_spark._learn.training_io import Floats
from gce_spark._values.vocabulary import Ints

PARTNERS = 32
_CHUNK = 2_000_000
_WELL_SEEN = 20
_DISCOUNT = 0.75
_TIE = 1e-3  # So that a value with no surprising partner still has some.


@dataclass(frozen=True)
class Graph:
    matrix: sp.csr_matrix
    offsets: Ints
    symmetric: bool
    partners: sp.csr_matrix | None = None  # what `surprise` kept of each value's edges

    @property
    def nodes(self) -> int:
        return int(self.offsets[-1])

    @property
    def spans(self) -> list[slice]:
        """The nodes of each table column."""
        return [slice(start, stop) for start, stop in pairwise(self.offsets.tolist())]

    def centre(self, x: Floats) -> Floats:
        """P: subtract, within each table column, the mean over its nodes. Works in place."""
        for span in self.spans:
            x[span] -= x[span].mean(axis=0, dtype=np.float64).astype(x.dtype)
        return x

    @contextmanager
    def without(self, pairs: Ints) -> Iterator[None]:
        """Zero these edges, [2, n], in both directions for a while. A copy could be gigabytes."""
        if not pairs.size:
            yield
            return
        places = tuple(np.hstack([pairs, pairs[::-1]]))
        weights = np.asarray(self.matrix[places]).ravel()
        self.matrix[places] = 0
        try:
            yield
        finally:
            self.matrix[places] = weights

    def energy(self) -> float:
        """‖M‖²"""
        return _sum_of_squares(self.matrix)

    def centred_energy(self) -> float:
        """‖PMP‖², the part of ‖M‖² that centred vectors can reconstruct.

        P = I - QQᵀ, where Q holds each table column's indicator at length 1.
        """
        sizes = np.diff(self.offsets)
        values = np.repeat(sizes**-0.5, sizes).astype(self.matrix.dtype)
        q = sp.csc_matrix((values, np.arange(self.nodes), self.offsets)).tocsr()
        right = self.matrix @ q
        left = right if self.symmetric else q.T.tocsr() @ self.matrix
        return (
            self.energy()
            - _sum_of_squares(left)
            - _sum_of_squares(right)
            + _sum_of_squares(q.T @ right)
        )


def build_graph(counts: CountsRecord, normalization: str, diagonal: float) -> Graph:
    """Weigh the pair counts, with `diagonal` times each value's own count on the diagonal."""
    own, upper = _own_counts(counts), weigh_pairs(counts, normalization)
    if normalization == "surprise":
        return _of_strongest(upper + upper.T, own, diagonal, counts)
    loops = diagonal * _weigh(normalization, own, own * own / counts.units)
    matrix = (upper + sp.diags(loops.astype(np.float32))).tocsr() + upper.T
    matrix.sort_indices()
    if normalization == "lift":
        # Without this, the few values with very many partners take up every dimension.
        scale = _power(_row_sums(matrix, np.square(matrix.data)), -0.5)
        _rescale(matrix, scale, scale)
    elif normalization == "symmetric":
        scale = _power(_row_sums(matrix, matrix.data), -0.5)
        _rescale(matrix, scale, scale)
    elif normalization == "row":
        matrix = as_shares(matrix)
    return Graph(matrix, counts.offsets, symmetric=normalization != "row")


def weigh_pairs(counts: CountsRecord, normalization: str) -> sp.csr_matrix:
    """Every pair's weight, above the diagonal, before any scaling by degree."""
    own, pairs = _own_counts(counts), counts.pairs
    columns, repeats = column_of_nodes(counts), repeated_columns(counts)
    size = len(own)
    weights, second = np.empty(pairs.size, np.float32), np.empty(pairs.size, np.int32)
    for start in range(0, pairs.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        part = pairs.take(chunk)
        second[chunk] = part.second
        expected = own[part.first] * own[second[chunk]] / counts.units
        weights[chunk] = _weigh(normalization, part.counts / counts.scale, expected)
        for a, b in repeats:  # They would be each value's strongest edges, and say nothing.
            weights[chunk][(columns[part.first] == a) & (columns[part.second] == b)] = 0
    starts = np.searchsorted(pairs.codes, np.arange(size + 1) << 32)
    return sp.csr_matrix((weights, second, starts), shape=(size, size))


def smoothing_weights(counts: CountsRecord) -> sp.csr_matrix:
    """max(0, log(c/e))·log(1 + c): every pair that is more frequent than chance."""
    upper = weigh_pairs(counts, "smoothing")
    return upper + upper.T


def strongest_edges(matrix: sp.csr_matrix, most: int = PARTNERS) -> sp.csr_matrix:
    """Each row's heaviest entries off the diagonal."""
    own = np.repeat(np.arange(matrix.shape[0], dtype=matrix.indices.dtype), np.diff(matrix.indptr))
    weights, bounds = np.where(matrix.indices == own, 0, matrix.data), matrix.indptr.tolist()
    for row in np.flatnonzero(np.diff(matrix.indptr) > most).tolist():
        part = weights[bounds[row] : bounds[row + 1]]
        part[part.argpartition(-most)[:-most]] = 0
    kept = np.flatnonzero(weights)
    return sp.csr_matrix(
        (weights[kept], matrix.indices[kept], kept.searchsorted(bounds)), matrix.shape
    )


def as_shares(matrix: sp.csr_matrix) -> sp.csr_matrix:
    """With each row adding up to 1."""
    shares = matrix.copy()
    _rescale(
        shares, _power(_row_sums(matrix, matrix.data), -1), np.ones(matrix.shape[1], np.float32)
    )
    return shares


def _own_counts(counts: CountsRecord) -> Floats:
    return counts.node_counts.clip(1e-9).astype(np.float64)


def _of_strongest(
    surprise: sp.csr_matrix, own: Floats, diagonal: float, counts: CountsRecord
) -> Graph:
    """Most of a basket is chance, so only each value's most surprising partners are kept."""
    kept = strongest_edges(surprise)
    both = kept.maximum(kept.T).sqrt()
    matrix = (both + sp.diags((diagonal * np.sqrt(np.log1p(own))).astype(np.float32))).tocsr()
    # Rare values make small cliques, which would each take up a dimension.
    degrees, seen = (
        _row_sums(matrix, matrix.data),
        np.concatenate([v.counts for v in counts.vocabularies]),
    )
    scale = (_power(degrees + degrees.mean(), -0.5) * seen / (seen + _WELL_SEEN)).astype(np.float32)
    _rescale(matrix, scale, scale)
    return Graph(matrix, counts.offsets, symmetric=True, partners=kept.power(2))


def _weigh(normalization: str, seen: NDArray[Any], expected: Floats) -> Floats:
    if normalization == "lift":  # How surprising a pair is, times how well it is attested.
        return np.log1p(seen / expected) * np.sqrt(np.log1p(seen))
    if normalization == "surprise":  # Half the G statistic, of a count less what one meeting tells.
        more = np.maximum(seen * (1 - _DISCOUNT / np.maximum(seen, 1)), expected)
        return more * np.log(more / expected) - (more - expected) + _TIE * np.minimum(seen, 1)
    if normalization == "smoothing":  # Not an option: see `smoothing_weights`.
        return np.log(np.maximum(seen / expected, 1)) * np.log1p(seen)
    if normalization == "log":
        return np.log1p(seen)
    if normalization == "ppmi":
        return np.maximum(np.log(seen / expected), 0)
    return seen


def _row_sums(matrix: sp.csr_matrix, data: Floats) -> Floats:
    pattern = sp.csr_matrix((data, matrix.indices, matrix.indptr), shape=matrix.shape)
    return pattern @ np.ones(matrix.shape[1], np.float32)


def _power(values: Floats, exponent: float) -> Floats:
    return np.where(values > 0, values, np.inf).astype(np.float32) ** np.float32(exponent)


def _rescale(matrix: sp.csr_matrix, rows: Floats, columns: Floats) -> None:
    factors = np.repeat(rows, np.diff(matrix.indptr))
    factors *= columns[matrix.indices]
    matrix.data *= factors


def _sum_of_squares(matrix: sp.csr_matrix) -> float:
    return float(np.square(matrix.data).sum(dtype=np.float64))
