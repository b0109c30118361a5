"""Which periods have been counted, and with which rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.hashing import Hashes
from gce_spark._values.vocabulary import Ints


class Ledger(NamedTuple):
    """A line for each batch of rows that a period was given. Fingerprints add up as rows do."""

    periods: Ints
    rows: Ints
    fingerprints: Hashes

    @classmethod
    def join(cls, parts: Iterable[Ledger]) -> Ledger:
        every = cls(*map(np.concatenate, zip(*parts, strict=True)))
        return every.take(np.lexsort([every.fingerprints, every.periods]))

    @property
    def last(self) -> int:
        return int(self.periods.max())

    def take(self, which: NDArray[Any]) -> Ledger:
        return Ledger(*(part[which] for part in self))

    def without(self, periods: Ints) -> Ledger:
        return self.take(~np.isin(self.periods, periods))

    def by_period(self) -> Ledger:
        """One line for each, in order."""
        periods, at = np.unique(self.periods, return_inverse=True)
        totals = Ledger(
            periods, np.zeros(len(periods), np.int64), np.zeros(len(periods), np.uint64)
        )
        np.add.at(totals.rows, at, self.rows)
        np.add.at(totals.fingerprints, at, self.fingerprints)
        return totals

    def repeats(self, given: Ledger, *, of_batches: bool) -> Ints:
        """The periods of `given` whose rows are just those that they have here.

        With `of_batches`, all its periods if each matches an earlier batch, as a retry's do. That
        some do proves nothing: two late rows may well be alike.
        """
        lines = list(zip(*(part.tolist() for part in given.by_period()), strict=True))
        totals, batches = (
            set(zip(*(part.tolist() for part in own), strict=True))
            for own in (self.by_period(), self)
        )
        is_retry = of_batches and set(lines) <= totals | batches
        return np.array([line[0] for line in lines if is_retry or line in totals], np.int64)
