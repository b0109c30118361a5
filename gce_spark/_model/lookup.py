"""The one lookup behind `Model.lookup` and both Spark encoders."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gce_spark._host.messages import warn
from gce_spark._model.block import Batch, Block, Matrix
from gce_spark._values import names
from gce_spark._values.cells import Cells, cell, optional_cell
from gce_spark._values.hashing import folds_of, row_hashes
from gce_spark._values.keys import Key, key_of
from gce_spark._values.numbers import assign_bins
from gce_spark._values.row_ids import ROW_ID, Numbering
from gce_spark._values.vocabulary import Columnar, Ints, Vocabulary

_CACHE_BYTES = 1 << 19  # Output is filled in blocks that stay in the CPU's cache.


@dataclass(frozen=True, eq=False)
class Lookup(Columnar):
    """All of a model that encoding needs, and so all that is sent to executors."""

    blocks: tuple[Block, ...]
    folds: Folds | None = None  # in a lookup that cross-fits
    past: PastEvents | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def slices(self) -> dict[str, slice]:
        widths = (len(block.feature_names(self.columns)) for block in self.blocks)
        spans = zip(self.blocks, pairwise(accumulate(widths, initial=0)), strict=True)
        return {block.name: slice(*span) for block, span in spans}

    @cached_property
    def is_flat(self) -> bool:
        return not self.bags

    @cached_property
    def width(self) -> int:
        return max(part.stop for part in self.slices.values())

    def feature_names(self, columns: Sequence[str] | None = None) -> list[str]:
        columns = columns or self.columns
        return names.distinct(n for block in self.blocks for n in block.feature_names(columns))

    @property
    def input_columns(self) -> list[str]:
        """The model's columns, then any that decide the folds, and then the history's."""
        timed = [self.past.column] if self.past else []
        return [*self.columns, *(self.folds.fold_by if self.folds else ()), *timed]

    @cached_property
    def raw(self) -> list[int]:
        """The positions of those that need no keys."""
        return [len(self.input_columns) - 1] if self.past else []

    def batch(self, cells: Sequence[Cells], *, serving: bool = False) -> Batch:
        """From the cells of `input_columns`."""
        columns, folds, timed = cells[: len(self.vocabularies)], None, None
        nodes = [v.nodes(own) for v, own in zip(self.vocabularies, columns, strict=True)]
        starts = {at: own.starts for at, own in enumerate(columns) if own.starts is not None}
        if self.folds:
            deciding = self._fold_by(cells) or self._as_counted(columns)
            folds = folds_of(row_hashes(deciding, exact_keys=self.folds.exact_keys))
        if self.past:
            timed = self.past.floats(self._as_counted(columns), cells[-1], serving=serving)
        return Batch(nodes, folds, starts, timed)

    def count_coverage(self, batch: Batch, cells: Sequence[Cells]) -> Ints:
        """For each column its cells, and those of them that are missing, rare and unseen."""
        columns = zip(self.vocabularies, cells, batch.nodes, strict=False)
        return np.array([[len(nodes), *coverage(v, own, nodes)] for v, own, nodes in columns])

    def tally_folds(self, batch: Batch, cells: Sequence[Cells]) -> FoldTally:
        return self.folds.tally(batch, self._fold_by(cells)) if self.folds else FoldTally()

    def _fold_by(self, cells: Sequence[Cells]) -> Sequence[Cells]:
        return cells[len(self.vocabularies) : len(cells) - len(self.raw)]

    def _as_counted(self, columns: Sequence[Cells]) -> list[Cells]:
        """A number that is binned goes by its bin."""
        return [
            cells
            if v.edges is None
            else cells._replace(keys=assign_bins(cells.keys, v.edges, v.name))
            for v, cells in zip(self.vocabularies, columns, strict=True)
        ]

    def encode(self, cells: Sequence[Cells]) -> Matrix:
        return self.floats(self.batch(cells))

    def floats(self, batch: Batch) -> Matrix:
        found = [block.find(batch) for block in self.blocks]
        out = np.empty((batch.rows, self.width), np.float32)
        step = max(256, _CACHE_BYTES // (4 * self.width))
        for start in range(0, len(out), step):
            rows = slice(start, start + step)
            for (table, chosen), part in zip(found, self.slices.values(), strict=True):
                out[rows, part] = (
                    table[rows] if chosen is None else table.take(chosen[rows], axis=0)
                )
        return out

    def encode_one(self, row: Mapping[str, Any]) -> Matrix:
        keys = [key_of(cell(row, v.name), v.name) for v in self.vocabularies]
        nodes = [v.node(key) for v, key in zip(self.vocabularies, keys, strict=True)]
        found = [
            floats(nodes) if floats else self._timed(keys, row) for floats in self._for_one_row
        ]
        return np.concatenate(found)[np.newaxis]

    def _timed(self, keys: list[Key], row: Mapping[str, Any]) -> Matrix:
        assert self.past is not None
        counted = [
            key if v.edges is None else assign_bins([key], v.edges, v.name)[0]
            for v, key in zip(self.vocabularies, keys, strict=True)
        ]
        return self.past.for_one_row(counted, optional_cell(row, self.past.column))

    @cached_property
    def _for_one_row(self) -> list[Callable[[list[int]], Matrix] | None]:
        runs = (list(blocks) for _, blocks in groupby(self.blocks, type))
        return [blocks[0].for_one_row(blocks) for blocks in runs]


def coverage(vocabulary: Vocabulary, cells: Cells, nodes: NDArray[np.int32]) -> Ints:
    """How many of the cells, whose nodes these are, are missing, rare and unseen."""
    missing: Any = 0
    if None in cells.keys:
        missing = np.count_nonzero(np.array([key is None for key in cells.keys])[cells.codes])
    rare = np.count_nonzero(nodes == vocabulary.rare) if vocabulary.has_rare else 0
    nodeless = np.count_nonzero(nodes == len(vocabulary))
    return np.array([missing, rare, nodeless - missing * (not vocabulary.has_missing)], np.int64)


def warn_wholly_unseen(vocabulary: Vocabulary) -> None:
    example = f", such as {vocabulary.values[0].as_py()[:60]!r}" if len(vocabulary.values) else ""
    warn(
        f"Every value of column {vocabulary.name!r} is unseen. If they are new values, as a month "
        "or a batch number brings, extend the model or leave the column out. Otherwise their "
        f"spelling or type differs from that of the model's values{example}."
    )


class FoldTally(NamedTuple):
    """Of some rows. Tallies add up, field by field."""

    misplaced: int = 0  # rows in a fold that their combination has no row in
    empty: int = 0  # such folds, over all the rows
    uncounted: int = 0  # rows of a combination that was never counted
    rows: int = 0
    unidentified: int = 0  # rows whose `fold_by` cells are all missing

    def plus(self, other: Sequence[int]) -> FoldTally:
        return FoldTally(*(int(a + b) for a, b in zip(self, other, strict=True)))


class Novelty(NamedTuple):
    """Of the cross in which most counted rows were alone."""

    rows: int  # that were counted
    share: float  # of them that were alone in their combination
    exposed: float  # and that had so few others in it that their own labels would show
    count_new: Callable[[Sequence[NDArray[np.int32]]], int]  # from each column's nodes
    is_exact: bool  # False if counted combinations were dropped, and so look new


@dataclass(frozen=True, eq=False, kw_only=True)
class Folds:
    fold_by: tuple[str, ...] = (ROW_ID,)  # If there are none, the row's categories decide.
    exact_keys: bool = False
    numbering: Numbering | None = None  # if the rows had no ids of their own
    # Each part of a batch is numbered from 0. Were many rows equal, then all those of one label
    # would share a fold across small parts, and their floats would tell that label.
    smallest_part: int = 0
    novelty: Novelty | None = None

    def tally(self, batch: Batch, fold_by: Sequence[Cells]) -> FoldTally:
        return FoldTally()

    def refuse_misplaced(self, tally: FoldTally) -> None:
        """While rows are encoded."""

    def check(self, tally: FoldTally) -> None:
        """Once they all have been."""


class PastEvents(Protocol):
    @property
    def column(self) -> str:
        """The time, or else the column that holds the floats already."""

    @property
    def given_bytes(self) -> int:
        """In each cell of such a column, or else 0."""

    def floats(self, columns: Sequence[Cells], own: Cells, *, serving: bool) -> Matrix:
        """`own` are its column's raw cells. Only in `serving` may they be missing."""

    def for_one_row(self, keys: Sequence[Key], time: Any) -> Matrix: ...
