"""Affinity's blocks. Each holds a fit without each fold, and last the fit of all rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix, list_array, matrix_of, stem_of
from gce_spark._values.hashing import FOLDS

ALL_FOLDS, FITS = FOLDS, FOLDS + 1
_PRODUCTS_AT_ONCE = 1 << 17


def _fits_of(batch: Batch) -> NDArray[np.int64]:
    return np.full(batch.rows, ALL_FOLDS) if batch.folds is None else batch.folds


def _name_outputs(stem: str, outputs: int) -> list[str]:
    return [stem] if outputs == 1 else [f"{stem}_{at}" for at in range(outputs)]


@dataclass(frozen=True, eq=False)
class Effects:
    """How far each of a column's values moves the label from its mean."""

    kind: ClassVar[str] = "effects"

    name: str
    columns: tuple[int, ...]
    table: Matrix  # [nodes and unseen, fits, outputs]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [self.table]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        return _name_outputs(f"{columns[self.columns[0]]}_effect", self.table.shape[2])

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        places = batch.nodes[self.columns[0]].astype(np.int64) * FITS + _fits_of(batch)
        return self.table.reshape(-1, self.table.shape[2]), places

    @classmethod
    def for_one_row(cls, blocks: Sequence[Effects]) -> Callable[[list[int]], Matrix]:
        tables = [(block.table[:, ALL_FOLDS], block.columns[0]) for block in blocks]
        return lambda nodes: np.concatenate([table[nodes[at]] for table, at in tables])

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        return {}, pa.table({"effects": list_array(self.table.reshape(len(self.table), -1))})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Effects:
        table = matrix_of(rows["effects"]).reshape(len(rows), FITS, -1)
        return cls(entry["name"], tuple(entry["columns"]), table)


class Side(NamedTuple):
    """One column of a pair. A rare or unseen value has zeros."""

    vectors: Matrix  # [nodes and unseen, dimensions], of length 1
    # [nodes and unseen, fits, outputs, a bias and then the other side's dimensions]
    weights: Matrix


@dataclass(frozen=True, eq=False)
class Affinity:
    """A pair's floats are computed from its two values, so an unseen combination has them too."""

    kind: ClassVar[str] = "affinity"

    name: str
    columns: tuple[int, ...]
    sides: tuple[Side, Side]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [np.array(self.columns, np.int64), *self.sides[0], *self.sides[1]]

    @property
    def outputs(self) -> int:
        return self.sides[0].weights.shape[2]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        there, back = stem_of(self.columns, columns), stem_of(self.columns[::-1], columns)
        stems = f"{there}_bias", f"{there}_affinity", f"{back}_affinity"
        return [name for stem in stems for name in _name_outputs(stem, self.outputs)]

    def find(self, batch: Batch) -> tuple[Matrix, None]:
        (a, b), fits = (batch.nodes[at] for at in self.columns), _fits_of(batch)
        found = np.empty((batch.rows, 3 * self.outputs), np.float32)
        step = max(1, _PRODUCTS_AT_ONCE // self.sides[0].weights[0, 0].size)
        for start in range(0, batch.rows, step):
            rows = slice(start, start + step)
            found[rows] = self.compute(a[rows], b[rows], fits[rows])
        return found, None

    @classmethod
    def for_one_row(cls, blocks: Sequence[Affinity]) -> Callable[[list[int]], Matrix]:
        return lambda nodes: np.concatenate(
            [b.compute(nodes[b.columns[0]], nodes[b.columns[1]], ALL_FOLDS) for b in blocks]
        )

    def compute(self, a: Any, b: Any, fits: Any) -> Matrix:
        """The floats of arrays of nodes, or of one row's."""
        first, second = self.sides
        u, v = first.weights[a, fits], second.weights[b, fits]
        parts = u[..., 0] + v[..., 0], _dot(u, second.vectors[b]), _dot(v, first.vectors[a])
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def served_rows(self, side: int) -> Matrix:
        """For each node and unseen: its vector, and then each output's weights."""
        vectors, weights = self.sides[side]
        return np.hstack([vectors, weights[:, ALL_FOLDS].reshape(len(vectors), -1)])

    def formulas(self, entry: Callable[[int, int], str]) -> list[str]:
        """`compute` as SQL, given that for an entry of a side's `served_rows`."""
        dims = [side.vectors.shape[1] for side in self.sides]

        def weight(side: int, output: int, at: int) -> str:
            return entry(side, dims[side] + output * (1 + dims[1 - side]) + at)

        def dot(side: int, output: int) -> str:
            terms = range(dims[1 - side])
            return " + ".join(
                f"{weight(side, output, 1 + d)} * {entry(1 - side, d)}" for d in terms
            )

        outputs = range(self.outputs)
        biases = [f"{weight(0, output, 0)} + {weight(1, output, 0)}" for output in outputs]
        return biases + [dot(side, output) for side in (0, 1) for output in outputs]

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        parts = (
            pa.table({"vector": list_array(z), "weights": list_array(w.reshape(len(w), -1))})
            for z, w in self.sides
        )
        entry = {"sizes": [len(side.vectors) for side in self.sides], "outputs": self.outputs}
        return entry, pa.concat_tables(parts)

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Affinity:
        first, second = (
            Side(
                matrix_of(part["vector"]),
                matrix_of(part["weights"]).reshape(len(part), FITS, entry["outputs"], -1),
            )
            for part in (rows[: entry["sizes"][0]], rows[entry["sizes"][0] :])
        )
        return cls(entry["name"], tuple(entry["columns"]), (first, second))


def _dot(weights: Matrix, vectors: Matrix) -> NDArray[np.float64]:
    """Exact products, added from left to right: the same bits for one row, many rows and SQL."""
    products = np.multiply(weights[..., 1:], vectors[..., None, :], dtype=np.float64)
    return np.add.accumulate(products, axis=-1)[..., -1]
