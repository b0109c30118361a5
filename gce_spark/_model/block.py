"""A block: a lookup from one to three of a row's cells to some of its floats."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Matrix = NDArray[np.float32]


class Batch(NamedTuple):
    """Rows to encode."""

    nodes: Sequence[NDArray[np.int32]]  # for each of the model's columns, each row's node
    folds: NDArray[np.int64] | None = None  # of rows that are cross-fitted
    starts: Mapping[
        int, NDArray[np.int64]
    ] = {}  # for columns of arrays, where each row's nodes start
    timed: Matrix | None = None  # the floats that a `PastEvents` has given the rows

    @property
    def rows(self) -> int:
        return len(self.starts[0]) - 1 if 0 in self.starts else len(self.nodes[0])


class Block(Protocol):
    kind: ClassVar[str]  # lower-case letters, which name its file

    @property
    def name(self) -> str:
        """Its key in `Model.slices`, and its output column under layout `columns`."""

    @property
    def columns(self) -> tuple[int, ...]:
        """Which of the model's columns it reads."""

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the model's id is a hash of."""

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        """One for each of its floats, given the names of the model's columns."""

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any] | None]:
        """A table of floats, and each row's place in it; or the rows' own floats, and None."""

    @classmethod
    def for_one_row(cls, blocks: Sequence[Any]) -> Callable[[list[int]], Matrix] | None:
        """From one row's nodes to several blocks' floats, quickly. None if they are timed."""

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        """Its entry in the manifest, and its rows in the file of its kind."""

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Block: ...


def list_array(matrix: NDArray[Any]) -> pa.ListArray:
    """A matrix as an Arrow list for each row, without a copy."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.reshape(-1))


def matrix_of(lists: pa.ChunkedArray) -> NDArray[Any]:
    """The reverse of `list_array`, for one row or more."""
    return pc.list_flatten(lists).to_numpy().reshape(len(lists), -1)


def unit_rows(matrix: NDArray[Any]) -> NDArray[Any]:
    """Rows scaled to length 1; rows of zeros stay so."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)


def stem_of(cross: Sequence[int], columns: Sequence[str]) -> str:
    return "_x_".join(columns[at] for at in cross)
