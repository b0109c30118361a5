"""From label sums and unit vectors z to affinity's weights, by ridge regression.

A combination (a, b) has n rows whose labels add up to s, and p is the mean label.

    α, β    minimise Σ (y − p − α_a − β_b)² + λ‖α‖² + λ‖β‖², by three rounds of backfitting
    r_ab    = s − n (p + α_a + β_b)
    u_a     = (Σ_b n z_b z_bᵀ + λI)⁻¹ Σ_b r_ab z_b, and v_b likewise

A row's features are α_a + β_b, u_a·z_b and v_b·z_a. A fit without a fold reads none of that fold's
labels, not even for p.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._features.affinity.serving import PENALTY
from gce_spark._model.block import Matrix
from gce_spark._values.vocabulary import Doubles, Ints

Nodes = Ints | slice

_ROUNDS = 3
_SOLVED_AT_ONCE = 4_096


class PairSums(NamedTuple):
    """An entry for each combination and fold that has rows, in the order of its nodes."""

    first: Ints  # nodes
    second: Ints
    folds: Ints
    seen: Doubles  # rows, with a label or without
    rows: Doubles  # that have one
    outcomes: Doubles  # [entries, outputs]

    def take(self, which: NDArray[Any]) -> PairSums:
        places = np.flatnonzero(which) if which.dtype == bool else which
        return PairSums._make(part[places] for part in self)

    def centred(self, means: Doubles) -> Doubles:
        """Each entry's s − np: [outputs, entries]."""
        return self.outcomes.T - self.rows * means[:, None]


def fit_weights(
    entries: PairSums,
    means: Doubles,
    vectors: tuple[Matrix, Matrix],
    fit: int,
    only: tuple[Nodes, Nodes] = (slice(None), slice(None)),
) -> tuple[Matrix, Matrix]:
    """Each side's bias and weights, [nodes and unseen, outputs, 1 + the other's dimensions].

    `means` are those of this fit. The weights of nodes outside `only` are left unsolved.
    """
    entries = entries.take((entries.folds != fit) & (entries.rows > 0))
    first, second = (z.astype(np.float64) for z in vectors)
    counts = as_matrix(entries, entries.rows, (len(first), len(second)))
    outputs = len(means)
    u = np.zeros((len(first), outputs, 1 + second.shape[1]))
    v = np.zeros((len(second), outputs, 1 + first.shape[1]))
    for output, labels in enumerate(entries.centred(means)):
        residuals = sp.csr_matrix((labels, counts.indices, counts.indptr), counts.shape)
        alpha, beta = _backfit(counts, residuals)
        residuals.data -= counts.data * (alpha[entries.first] + beta[entries.second])
        u[:, output, 0], u[:, output, 1:] = alpha, residuals @ second
        v[:, output, 0], v[:, output, 1:] = beta, residuals.T @ first
    _solve(counts, second, u[:, :, 1:], only[0])
    _solve(counts.T.tocsr(), first, v[:, :, 1:], only[1])
    return u.astype(np.float32), v.astype(np.float32)


def as_matrix(entries: PairSums, values: NDArray[Any], shape: tuple[int, int]) -> sp.csr_matrix:
    """A combination may stand in it several times, which products add up."""
    starts = np.searchsorted(entries.first, np.arange(shape[0] + 1))
    return sp.csr_matrix((values.astype(np.float64), entries.second, starts), shape)


def _backfit(counts: sp.csr_matrix, labels: sp.csr_matrix) -> tuple[Doubles, Doubles]:
    across, down = np.ones(counts.shape[1]), np.ones(counts.shape[0])
    n_first, n_second = counts @ across, counts.T @ down
    s_first, s_second = labels @ across, labels.T @ down
    beta = np.zeros(counts.shape[1])
    for _ in range(_ROUNDS):
        alpha = (s_first - counts @ beta) / (n_first + PENALTY)
        beta = (s_second - counts.T @ alpha) / (n_second + PENALTY)
    return alpha, beta


def _solve(counts: sp.csr_matrix, vectors: Doubles, sides: Doubles, only: Nodes) -> None:
    """Turn each row's right-hand `sides` into its solutions, in place."""
    dims, partners = vectors.shape[1], np.zeros(len(sides), int)
    partners[only] = np.diff(counts.indptr)[only]
    # Most rare values have one partner, and then the solution is a multiple of its vector.
    lone = np.flatnonzero(partners == 1)
    places = counts.indptr[lone]
    lengths = np.square(vectors).sum(axis=1)[counts.indices[places]]
    sides[lone] /= (counts.data[places] * lengths + PENALTY)[:, None, None]

    left, right = np.triu_indices(dims)
    products, square = np.empty((len(vectors), len(left))), np.empty((dims, dims), np.intp)
    square[left, right] = square[right, left] = np.arange(len(left))
    for start in range(0, len(vectors), _SOLVED_AT_ONCE):
        part = vectors[start : start + _SOLVED_AT_ONCE]
        np.multiply(part.take(left, 1), part.take(right, 1), products[start : start + len(part)])
    others = np.flatnonzero(partners > 1)
    for start in range(0, len(others), _SOLVED_AT_ONCE):
        rows = others[start : start + _SOLVED_AT_ONCE]
        grams = counts[rows] @ products
        grams[:, left == right] += PENALTY
        solved = np.linalg.solve(grams.take(square, axis=1), sides[rows].transpose(0, 2, 1))
        sides[rows] = solved.transpose(0, 2, 1)
