"""From one table of node vectors to each column's output matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gce_spark._learn.training_io import Floats
from gce_spark._values.vocabulary import Ints, Vocabulary

_FREQUENCY_SCALE = 0.1  # Small, so that it leaves cosine neighbours alone.


def width_of(vocabulary: Vocabulary, dim: int) -> int:
    """k nodes span at most k - 1 directions; a constant column gets one zero."""
    return max(1, min(dim, len(vocabulary) - 1))


def principal(vectors: Floats, width: int) -> Floats:
    """Centred principal components, half whitened, at total variance 1."""
    centred = vectors - vectors.mean(axis=0, dtype=np.float64)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    variances, axes = variances[::-1][:width], axes[:, ::-1][:, :width]
    real = variances > max(1e-10 * variances[0], 1e-30)
    matrix = np.zeros((len(vectors), width))
    if real.any():
        matrix[:, np.flatnonzero(real)] = centred @ (axes[:, real] * variances[real] ** -0.25)
        matrix /= np.sqrt(np.sqrt(variances[real]).sum())
        # Signs are arbitrary, so fix them: each component's largest entry is positive.
        matrix *= np.sign(matrix[np.abs(matrix).argmax(axis=0), np.arange(width)])
    return matrix


def graph_vectors(vectors: Floats, vocabulary: Vocabulary, dim: int) -> Floats:
    """A column with more values than dimensions spends its last one on their frequency.

    The graph's weights have divided frequency out, yet it is often a good predictor.
    """
    width = width_of(vocabulary, dim)
    if not (len(vocabulary) - 1 > dim > 1 and np.ptp(vocabulary.counts)):
        return principal(vectors, width)
    logs = np.log(vocabulary.counts)
    frequency = _FREQUENCY_SCALE * (logs - logs.mean()) / logs.std()
    return np.column_stack([principal(vectors, width - 1), frequency])


def with_fallback(matrix: Floats, vocabulary: Vocabulary) -> Floats:
    """Append the vector for unseen values: the rare node's, else a mean that favours the rare."""
    fallback = matrix[-1] if vocabulary.has_rare else _rare_mean(matrix, vocabulary.counts)
    return np.vstack([matrix, fallback]).astype(np.float32)


def pad_matrix(matrix: NDArray[Any], dim: int) -> NDArray[Any]:
    return np.pad(matrix, [(0, 0), (0, max(0, dim - matrix.shape[1]))])


def _rare_mean(matrix: Floats, counts: Ints) -> Floats:
    return np.average(matrix, axis=0, weights=1 / counts)
