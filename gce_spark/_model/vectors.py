"""The block that holds a column's vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import TrainingError


@dataclass(frozen=True, eq=False)
class Vectors:
    kind: ClassVar[str] = "vectors"

    name: str
    column: int
    matrix: Matrix  # a row for each node, then the vector for unseen values

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}_{at}" for at in range(self.matrix.shape[1])]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [self.matrix]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        return self.matrix, batch.nodes[self.column]

    def find_one(self, nodes: Sequence[int]) -> Matrix:
        return self.matrix[nodes[self.column]]


def vector_blocks(
    vocabularies: Sequence[Vocabulary], matrices: Sequence[NDArray[Any]]
) -> tuple[Vectors, ...]:
    """A block for each column, read-only and in float32."""
    blocks = []
    for at, (vocabulary, given) in enumerate(zip(vocabularies, matrices, strict=True)):
        matrix = np.ascontiguousarray(given, np.float32)
        if not np.isfinite(matrix).all():
            raise TrainingError("Training gave vectors that are not finite. Lower learning_rate.")
        matrix.flags.writeable = False
        blocks.append(Vectors(vocabulary.name, at, matrix))
    return tuple(blocks)


def unit_rows(matrix: NDArray[Any]) -> NDArray[Any]:
    """Rows scaled to length 1; rows of zeros stay so."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)


def list_array(matrix: NDArray[np.float32]) -> pa.ListArray:
    """A matrix as an Arrow list for each row, without a copy."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.reshape(-1))
