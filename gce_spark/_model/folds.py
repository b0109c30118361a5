"""What a lookup needs in order to cross-fit: each row's fold, and a check that it is right."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
