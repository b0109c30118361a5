"""The blocks that hold a column's vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix, list_array, matrix_of
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import TrainingError


@dataclass(frozen=True, eq=False)
class Vectors:
    kind: ClassVar[str] = "vectors"

    name: str
    columns: tuple[int]
    matrix: Matrix  # a row for each node, then the vector for unseen values

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [self.matrix]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        return [f"{columns[self.columns[0]]}_{at}" for at in range(self.matrix.shape[1])]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        return self.matrix, batch.nodes[self.columns[0]]

    @classmethod
    def for_one_row(cls, blocks: Sequence[Vectors]) -> Callable[[list[int]], Matrix]:
        tables = [(block.matrix, block.columns[0]) for block in blocks]
        return lambda nodes: np.concatenate([matrix[nodes[at]] for matrix, at in tables])

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        return {}, pa.table({"vector": list_array(self.matrix)})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Vectors:
        return cls(entry["name"], (entry["columns"][0],), matrix_of(rows["vector"]))


@dataclass(frozen=True, eq=False)
class Bags(Vectors):
    """The vectors of a column of arrays. A row gets the mean of its elements'."""

    kind: ClassVar[str] = "bags"

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        nodes = batch.nodes[self.columns[0]]
        starts = batch.starts.get(self.columns[0])
        if starts is None:  # A lone value is a bag of one.
            return self.matrix, nodes
        sizes = np.diff(starts)
        totals = np.zeros((len(sizes), self.matrix.shape[1]))
        # One element of every bag at a time, so that no sum depends on the rows around it.
        longer = np.arange(len(sizes))
        for at in range(sizes.max(initial=0)):
            longer = longer[sizes[longer] > at]
            totals[longer] += self.matrix[nodes[starts[longer] + at]]
        return (totals / sizes[:, None]).astype(np.float32), np.arange(len(sizes))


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
        blocks.append((Bags if vocabulary.is_bag else Vectors)(vocabulary.name, (at,), matrix))
    return tuple(blocks)


def unit_rows(matrix: NDArray[Any]) -> NDArray[Any]:
    """Rows scaled to length 1; rows of zeros stay so."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)
