"""A family's part of a model: its blocks, and the aggregate that `extend` adds to.

This is the half of a family that serving needs. `_features/family.py` is the half that fits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.record import Aggregate
from gce_spark._model.block import Batch, Block, Matrix, list_array
from gce_spark._model.lookup import Folds, FoldTally, PastEvents
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Cross, Ints, text_array

if TYPE_CHECKING:
    from gce_spark._model.record import ModelRecord

KEY_COLUMNS = ("value", "value_2", "value_3")


class ExportShape(NamedTuple):
    """The options of `export` that bear on a part's rows."""

    unit: bool
    typed: bool
    with_ids: bool


@dataclass(frozen=True, eq=False)
class Part:
    """Each method's default is that of a family which has nothing to add."""

    family: ClassVar[str]
    block_types: ClassVar[tuple[type[Block], ...]]
    export_kind: ClassVar[str] = "cell"  # of the rows that the SQL join matches
    uses_pairs: ClassVar[bool] = False
    cross_fits: ClassVar[bool] = False

    blocks: tuple[Any, ...]
    aggregate: Any = None

    @staticmethod
    def read_aggregate(fields: dict[str, Any], tables: dict[str, pa.Table]) -> Aggregate | None:
        """The reverse of `Aggregate.stored`, if the manifest has this family's."""
        return None

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the model's id is a hash of."""
        return [array for block in self.blocks for array in block.arrays]

    def select(self, chosen: Sequence[int], selection: ModelRecord) -> ModelRecord:
        """Add itself to a model of the `chosen` columns."""
        return selection.with_part(replace(self, blocks=self.blocks_among(chosen)))

    def blocks_among(self, chosen: Sequence[int]) -> tuple[Any, ...]:
        kept = (block for block in self.blocks if set(block.columns) <= set(chosen))
        return tuple(replace(block, columns=move_cross(block.columns, chosen)) for block in kept)

    def export(self, model: ModelRecord, options: ExportShape) -> Iterable[pa.Table]:
        """Its rows of the lookup table."""
        raise NotImplementedError

    def exported_lookups(self, block: Block) -> list[tuple[str, Cross]]:
        """The names under which the SQL join finds a block's rows, and the columns to match."""
        return [(block.name, block.columns)]

    def join_formulas(self, block: Block, entry: Callable[[int, int], str]) -> list[str] | None:
        """SQL for each float of a block that computes them. `entry` gives that for one number of
        one of its `exported_lookups`."""
        return None

    def exported_period(self) -> ExportedPeriod | None:
        """If its rows of the lookup table hold for one period alone."""
        return None

    def floats_of_values(self, model: ModelRecord, column: int) -> Matrix:
        """What each of a column's nodes gets by itself, for `diff`."""
        nodes = np.arange(len(model.vocabularies[column]), dtype=np.int32)
        block = next(block for block in self.blocks if block.columns == (column,))
        table, places = block.find(Batch([nodes] * len(model.columns)))
        return table[places]

    def method(self, model: ModelRecord) -> str:
        return self.family

    def facts(self, model: ModelRecord) -> dict[str, str]:
        """For the head of `inspect`'s text and page."""
        return {}

    def describe(self, model: ModelRecord) -> list[str]:
        """Paragraphs for the end of that text."""
        return []

    def folds(self, model: ModelRecord) -> Folds | None:
        """If it cross-fits."""
        return None

    def past(self) -> PastEvents | None:
        """If its floats depend on a row's time."""
        return None

    def check_encoding(
        self, model: ModelRecord, cross_fit: bool | None, source: dict[str, Any] | None
    ) -> None:
        """Before any row is encoded."""

    def check_encoded(self, model: ModelRecord, cross_fit: bool | None, seen: RowsSeen) -> None:
        """Once they all have been."""


@dataclass(frozen=True)
class ExportedPeriod:
    clock: Clock
    number: int
    keys: Sequence[pa.Array]  # of each column, which need not be in its vocabulary


@dataclass(frozen=True)
class RowsSeen:
    rows: int
    unseen: Sequence[float]  # each column's share or number of unseen values
    folds: FoldTally


def move_cross(cross: Cross, chosen: Sequence[int]) -> Cross:
    return tuple(map(chosen.index, cross))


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


class Registration(NamedTuple):
    """By name, so that a serving host imports no more than a family's `Part`."""

    family: str  # its subclass of `Family`, as "module:name"
    part: str  # and of `Part`


def _built_in(name: str) -> Registration:
    folder, title = f"gce_spark._features.{name}", name.capitalize()
    return Registration(f"{folder}.family:{title}Family", f"{folder}.part:{title}Part")


# The choices of `features=`, in the order of their floats. Each has a folder under `_features`.
FAMILIES = {name: _built_in(name) for name in ("vectors", "statistics", "temporal", "affinity")}


def part_types() -> dict[str, type[Part]]:
    return {name: resolve_name(entry.part) for name, entry in FAMILIES.items()}
