"""The blocks that hold a column's vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix, list_array, matrix_of
from gce_spark._values.hashing import FOLDS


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
class FoldedVectors(Vectors):
    """Vectors that were learned from labels. A counted row gets those that never saw its fold."""

    kind: ClassVar[str] = "folded"

    out_of_fold: Matrix  # [nodes and unseen, folds, dimensions]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        if batch.folds is None:
            return super().find(batch)
        places = batch.nodes[self.columns[0]].astype(np.int64) * FOLDS + batch.folds
        return self.out_of_fold.reshape(-1, self.matrix.shape[1]), places

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        others = list_array(self.out_of_fold.reshape(len(self.matrix), -1))
        return {}, super().stored()[1].append_column("crossed", others)

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> FoldedVectors:
        others = matrix_of(rows["crossed"]).reshape(len(rows), FOLDS, -1)
        return cls(entry["name"], (entry["columns"][0],), matrix_of(rows["vector"]), others)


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
