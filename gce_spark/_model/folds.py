"""What a lookup needs in order to cross-fit: each row's fold, and a check that it is right."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gce_spark._model.block import Batch
from gce_spark._values.cells import Cells
from gce_spark._values.row_ids import ROW_ID, Numbering


class FoldTally(NamedTuple):
    """Of some rows. Tallies add up, field by field."""

    misplaced: int = 0  # rows in a fold that their combination has no row in
    empty: int = 0  # such folds, over all the rows
    uncounted: int = 0  # rows of a combination that was never counted
    rows: int = 0
    unidentified: int = 0  # rows whose `fold_by` cells are all missing

    def plus(self, other: Sequence[int]) -> FoldTally:
        return FoldTally(*(int(a + b) for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False, kw_only=True)
class Folds:
    fold_by: tuple[str, ...] = (ROW_ID,)  # If there are none, the row's categories decide.
    exact_keys: bool = False
    numbering: Numbering | None = None  # if the rows had no ids of their own
    # Each part of a batch is numbered from 0. Were many rows equal, then all those of one label
    # would share a fold across small parts, and their floats would tell that label.
    smallest_part: int = 0

    def tally(self, batch: Batch, fold_by: Sequence[Cells]) -> FoldTally:
        return FoldTally()

    def refuse_misplaced(self, tally: FoldTally) -> None:
        """While rows are encoded."""

    def check(self, tally: FoldTally) -> None:
        """Once they all have been."""
