"""The block that holds a cross's label statistics: its rates, and its count."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._features.statistics.sums import combination_codes
from gce_spark._model.block import Batch, Matrix, list_array, matrix_of, stem_of
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Ints

_DIRECT_CODES = 1 << 18  # Up to here, an array of every code's place beats a search.


@dataclass(frozen=True, eq=False)
class Statistics:
    """Both tables have a row for each combination, and then one for all other combinations."""

    kind: ClassVar[str] = "statistics"

    name: str
    columns: tuple[int, ...]
    sizes: tuple[int, ...]  # each column's nodes, and one for unseen
    codes: Ints  # of the combinations, in order
    full: Matrix  # the rates, then the count
    out_of_fold: Matrix  # for each fold the rates of the other folds, then the count

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [np.array(self.columns, np.int64), self.codes, self.full, self.out_of_fold]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        stem, rates = stem_of(self.columns, columns), self.full.shape[1] - 1
        ends = ["rate"] if rates == 1 else [f"rate_{at}" for at in range(rates)]
        return [f"{stem}_{end}" for end in (*ends, "count")]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        places = self.places(batch)
        if batch.folds is None:
            return self.full, places
        rates = self.full.shape[1] - 1
        wanted = np.column_stack(
            [np.arange(FOLDS * rates).reshape(FOLDS, -1), [FOLDS * rates] * FOLDS]
        )
        flat = places[:, None] * self.out_of_fold.shape[1] + wanted[batch.folds]
        return self.out_of_fold.take(flat), np.arange(len(places))

    @classmethod
    def for_one_row(cls, blocks: Sequence[Statistics]) -> Callable[[list[int]], Matrix]:
        """One search for all the crosses, whose codes are laid end to end."""
        spans = np.cumsum([0, *(math.prod(block.sizes) + 1 for block in blocks)])
        columns, factors = np.zeros((2, len(blocks), 3), np.int64)
        for at, block in enumerate(blocks):
            for place, column in enumerate(block.columns):
                columns[at, place], factors[at, place] = column, math.prod(block.sizes[place + 1 :])
        starts = spans[:-1]
        codes = np.concatenate(
            [np.append(b.codes + spans[at], spans[at + 1] - 1) for at, b in enumerate(blocks)]
        )
        table, others = (
            np.vstack([block.full for block in blocks]),
            codes.searchsorted(spans[1:] - 1),
        )

        def floats(nodes: list[int]) -> Matrix:
            wanted = (np.array(nodes)[columns] * factors).sum(axis=1) + starts
            places = codes.searchsorted(wanted)
            return table.take(np.where(codes[places] == wanted, places, others), axis=0).ravel()

        return floats

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        rows = {"served": list_array(self.full), "crossed": list_array(self.out_of_fold)}
        return {"sizes": list(self.sizes)}, pa.table({"code": np.append(self.codes, -1), **rows})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Statistics:
        shape = tuple(entry["columns"]), tuple(entry["sizes"])
        tables = matrix_of(rows["served"]), matrix_of(rows["crossed"])
        return cls(entry["name"], *shape, rows["code"].to_numpy()[:-1], *tables)

    def places(self, batch: Batch) -> NDArray[Any]:
        """Each row's place in the tables."""
        wanted = combination_codes([batch.nodes[at] for at in self.columns], self.sizes)
        if math.prod(self.sizes) <= _DIRECT_CODES:
            return self._direct[wanted]
        if not len(self.codes):
            return np.zeros(len(wanted), np.int64)
        places = self.codes.searchsorted(wanted)
        return np.where(self.codes.take(places, mode="clip") == wanted, places, len(self.codes))

    @cached_property
    def _direct(self) -> NDArray[np.int32]:
        places = np.full(math.prod(self.sizes), len(self.codes), np.int32)
        places[self.codes] = np.arange(len(self.codes))
        return places
