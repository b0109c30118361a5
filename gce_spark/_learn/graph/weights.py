"""From counts to the weighted graph M, which is always sparse."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord
from gce_spark._learn.lesson import Floats
from gce_spark._values.vocabulary import Ints

_CHUNK = 2_000_000


@dataclass(frozen=True)
class Graph:
    matrix: sp.csr_matrix
    offsets: Ints
    symmetric: bool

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

    def energy(self) -> float:
        """‖M‖²"""
        return _squared(self.matrix)

    def centred_energy(self) -> float:
        """‖PMP‖², the part of ‖M‖² that centred vectors can reconstruct.

        P = I - QQᵀ, where Q holds each table column's indicator at length 1.
        """
        sizes = np.diff(self.offsets)
        values = np.repeat(sizes**-0.5, sizes).astype(self.matrix.dtype)
        q = sp.csc_matrix((values, np.arange(self.nodes), self.offsets)).tocsr()
        right = self.matrix @ q
        left = right if self.symmetric else q.T.tocsr() @ self.matrix
        return self.energy() - _squared(left) - _squared(right) + _squared(q.T @ right)


def build_graph(counts: CountsRecord, normalization: str, diagonal: float) -> Graph:
    """Weigh the pair counts, with `diagonal` times each value's own count on the diagonal."""
    own, pairs = counts.node_counts.astype(np.float64), counts.pairs
    size = len(own)
    weights, second = np.empty(pairs.size, np.float32), np.empty(pairs.size, np.int32)
    for start in range(0, pairs.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        part = pairs.take(chunk)
        second[chunk] = part.second
        expected = own[part.first] * own[second[chunk]] / counts.rows
        weights[chunk] = _weigh(normalization, part.counts, expected)
    starts = np.searchsorted(pairs.codes, np.arange(size + 1) << 32)
    upper = sp.csr_matrix((weights, second, starts), shape=(size, size))
    loops = diagonal * _weigh(normalization, own, own * own / counts.rows)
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
        _rescale(matrix, _power(_row_sums(matrix, matrix.data), -1), np.ones(size, np.float32))
    return Graph(matrix, counts.offsets, symmetric=normalization != "row")


def _weigh(normalization: str, seen: NDArray[Any], expected: Floats) -> Floats:
    if normalization == "lift":  # How surprising a pair is, times how well it is attested.
        return np.log1p(seen / expected) * np.sqrt(np.log1p(seen))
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


def _squared(matrix: sp.csr_matrix) -> float:
    return float(np.square(matrix.data).sum(dtype=np.float64))
