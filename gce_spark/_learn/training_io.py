"""What every method is given, what it gives back, and how that is shaped into columns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord
from gce_spark._host.messages import Update
from gce_spark._options.calls import ForFit
from gce_spark._sums.engine import Engine, InProcess
from gce_spark._values.cells import pandas_cells
from gce_spark._values.row_ids import Numbering
from gce_spark._values.vocabulary import Ints, Vocabulary

Floats = NDArray[np.floating[Any]]

_FREQUENCY_SCALE = 0.1  # Small, so that it leaves cosine neighbours alone.


class Start(NamedTuple):
    """The model whose vectors a method begins with."""

    id: str
    vectors_of: Callable[[str], tuple[Vocabulary, Floats]]


@dataclass(frozen=True)
class TrainingInput:
    counts: CountsRecord
    settings: ForFit
    update: Update = lambda done, total: None
    rows: pd.DataFrame = None  # those that were counted, for a method that learns from rows
    folds: Ints | None = None  # of those rows, for a method that learns from their labels
    numbering: Numbering | None = None  # which gave them those
    start: Start | None = None
    engine: Engine = field(default_factory=InProcess)
    parts: Sequence[CountsRecord] = ()  # that the counts are the sum of, if they were given so


@dataclass(frozen=True)
class TrainingResult:
    matrices: Sequence[Floats]  # for each column: a row for each node, then the fallback
    record: dict[str, Any] = field(default_factory=dict)
    super_nodes: NDArray[np.int32] | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # to record beside the usual ones
    out_of_fold: Sequence[Sequence[Floats]] = ()  # for each fold, the matrices without its labels


def nodes_of(rows: pd.DataFrame, vocabularies: Sequence[Vocabulary]) -> NDArray[np.int32]:
    """[rows, columns], numbered within each column."""
    nodes = np.empty((len(rows), len(vocabularies)), np.int32)
    for at, cells in enumerate(pandas_cells(rows, [v.name for v in vocabularies])):
        nodes[:, at] = vocabularies[at].nodes(cells)
    return nodes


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
