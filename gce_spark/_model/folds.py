"""What a lookup needs in order to cross-fit: each row's fold, and a check that it is right."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from gce_spark._model.block import Batch
from gce_spark._values.cells import Cells


class FoldTally(NamedTuple):
    """Of some rows. Tallies add up, field by field."""

    misplaced: int = 0  # rows in a fold that their combination has no row in
    empty: int = 0  # such folds, over all the rows
    uncounted: int = 0  # rows of a combination that was never counted
    rows: int = 0
    unidentified: int = 0  # rows whose `fold_by` cells are all missing

    def plus(self, other: Sequence[int]) -> FoldTally:
        return FoldTally(*(int(a + b) for a, b in zip(self, other, strict=True)))


class Folds(Protocol):
    @property
    def fold_by(self) -> tuple[str, ...]: ...

    @property
    def exact_keys(self) -> bool: ...

    def tally(self, batch: Batch, fold_by: Sequence[Cells]) -> FoldTally: ...

    def refuse_misplaced(self, tally: FoldTally) -> None: ...

    def check(self, tally: FoldTally) -> None: ...
