"""A block: a lookup from one to three of a row's cells to some of its floats."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._sums.spec import Rows
from gce_spark._values.hashing import ALL_FOLDS, Hashes
from gce_spark._values.vocabulary import Cross, Ints, text_array

if TYPE_CHECKING:
    from gce_spark._model.record import ModelRecord

Matrix = NDArray[np.float32]

KEY_COLUMNS = ("value", "value_2", "value_3")


class Batch(NamedTuple):
    """Rows to encode. Of their nodes and hashes, it has those that some block reads."""

    cells: Rows
    nodes: Sequence[NDArray[np.int32]]  # for each of the model's columns
    values: Sequence[Hashes]
    frequent: Sequence[Hashes]  # the same, but that values which the user has made rare are unseen
    known: dict[int, NDArray[np.bool_]]  # which blocks fill: whether a column's value was counted
    folds: Ints | int = ALL_FOLDS
    periods: Ints | int = 0
    joined: Mapping[str, Matrix] = {}  # the floats of the blocks that Spark has joined

    @property
    def rows(self) -> int:
        return self.cells.size


class Row(NamedTuple):
    """The same for one row that is served."""

    nodes: Sequence[int]
    values: Sequence[int]
    frequent: Sequence[int]
    period: int


class ExportShape(NamedTuple):
    """The options of `export` that bear on a block's rows."""

    unit: bool
    typed: bool
    with_ids: bool


@dataclass(frozen=True, eq=False)
class Block:
    kind: ClassVar[str]  # lower-case letters, which name its file
    reads_nodes: ClassVar[bool] = False  # and otherwise the hashes of values

    name: str  # its key in `Model.slices`, and its output column under layout `columns`
    columns: Cross

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the model's id is a hash of."""
        raise NotImplementedError

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        """One for each of its floats, given the names of the model's columns."""
        raise NotImplementedError

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any] | None]:
        """A table of floats, and each row's place in it; or the rows' own floats, and None."""
        raise NotImplementedError

    @classmethod
    def for_one_row(cls, blocks: Sequence[Any]) -> Callable[[Row], Matrix]:
        """From one row to the floats of several blocks of a family, quickly."""
        raise NotImplementedError

    def stored(self) -> tuple[dict[str, Any], pa.Table | None]:
        """Its entry in the manifest, and its rows in the file of its kind."""
        raise NotImplementedError

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Block:
        raise NotImplementedError

    def export(self, model: ModelRecord, shape: ExportShape) -> Iterable[pa.Table]:
        """Its rows of the lookup table."""
        raise NotImplementedError

    def exported_lookups(self) -> list[tuple[str, Cross]]:
        """The names under which the SQL join finds those rows, and the columns to match."""
        return [(self.name, self.columns)]

    def join_formulas(self, entry: Callable[[int, int], str]) -> list[str] | None:
        """SQL for each float, if it computes them. `entry` gives that for a number of a lookup."""
        return None


def export_combinations(
    name: str, keys: Sequence[pa.Array], counts: Ints, floats: Matrix
) -> pa.Table:
    """A row for each combination, where null is the missing value, and one for all others."""
    size = len(counts)
    values = {column: pa.nulls(size + 1, pa.string()) for column in KEY_COLUMNS}
    for column, members in zip(KEY_COLUMNS, keys, strict=False):
        values[column] = pa.concat_arrays([members, text_array([None])]).cast("string")
    return pa.table(
        {
            "column": pa.repeat(name, size + 1),
            "kind": pa.concat_arrays([pa.repeat("cell", size), pa.array(["unseen"])]),
            "value": values.pop("value"),
            "count": np.append(counts, 0),
            "vector": list_array(floats),
            **values,
        }
    )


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


def name_outputs(stem: str, outputs: int) -> list[str]:
    return [stem] if outputs == 1 else [f"{stem}_{at}" for at in range(outputs)]
