"""What a task has seen in the rows that it encoded, for the checks and the report of a write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gce_spark._model.block import Batch
from gce_spark._model.folds import FoldTally
from gce_spark._model.lookup import Lookup
from gce_spark._values.cells import Cells


class Tally:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup, self.rows, self.folds = lookup, 0, FoldTally()
        # Each column's cells, and those of them that are missing, rare and unseen.
        self.totals = np.zeros((len(lookup.vocabularies), 4), np.int64)

    def add(self, batch: Batch, cells: Sequence[Cells]) -> None:
        self.rows += batch.rows
        self.totals += self._lookup.count_coverage(batch, cells)
        self.folds = self.folds.plus(self._lookup.tally_folds(batch, cells))

    def as_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "totals": self.totals.tolist(), "folds": self.folds}
