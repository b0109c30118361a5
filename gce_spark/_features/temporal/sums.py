"""The sums of many combinations: the latest periods apart, and all before them in one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._features.temporal.events import hash_keys
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.timeline import Entries, accumulate
from gce_spark._values.hashing import Hashes
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Vocabulary

# A few values' periods stay apart for longer, so that `inspect` can draw them.
CHARTED_VALUES, CHARTED_PERIODS = 5, 400


class Combinations(NamedTuple):
    hashes: Hashes
    crosses: NDArray[np.int32]  # each one's place among the spec's
    members: Hashes  # [combinations, 3]: the hashes of its values, and then zeros

    def take(self, which: NDArray[Any]) -> Combinations:
        return Combinations(*(part[which] for part in self))


class Sums(NamedTuple):
    combinations: Combinations
    closed: Entries  # running sums, at most one entry for each combination
    open: Entries  # the own sums of later periods

    @classmethod
    def join(cls, parts: Sequence[Sums]) -> Sums:
        """`close` adds up what several have."""
        combinations, closed, open_ = zip(*parts, strict=True)
        every = Combinations(*map(np.concatenate, zip(*combinations, strict=True)))
        first = np.unique(every.hashes, return_index=True)[1]
        return cls(every.take(first), Entries.join(closed), Entries.join(open_))

    @classmethod
    def empty(cls, spec: TemporalSpec) -> Sums:
        hashes = np.zeros((0, 3), np.uint64)
        none = Combinations(hashes[:, 0], np.zeros(0, np.int32), hashes)
        return cls(
            none, Entries.empty(1 + len(spec.half_lives), spec.slots), Entries.empty(spec.slots)
        )

    def running(self, spec: TemporalSpec) -> Entries:
        return accumulate(spec, self.open, self.closed)

    def totals(self) -> NDArray[np.float64]:
        """Each combination's sums over all time: [slots, combinations]."""
        hashes = self.combinations.hashes
        at = pd.Index(hashes).get_indexer(np.append(self.closed.hashes, self.open.hashes))
        sums = np.concatenate([self.closed.sums[:, 0], self.open.sums])
        return np.array([np.bincount(at, slot, len(hashes)) for slot in sums.T])

    def close(self, spec: TemporalSpec, last: int, charted: Sequence[int]) -> Sums:
        """Leave apart only the periods that are open when `last` is the latest."""
        is_charted = np.isin(self.open.hashes, np.array(charted, np.uint64))
        kept = np.where(is_charted, max(CHARTED_PERIODS, spec.open_periods), spec.open_periods)
        is_open = self.open.periods > last - kept
        running = accumulate(spec, self.open.take(~is_open), self.closed)
        closed, open_ = running.take(running.are_last()), self.open.take(is_open).add_up()
        is_used = _among(self.combinations.hashes, np.append(closed.hashes, open_.hashes))
        return Sums(self.combinations.take(is_used), closed, open_)

    def prune(self, spec: TemporalSpec, last: int, budget: int) -> Sums:
        """Keep all events' own sums, and the `budget` combinations of most decayed weight."""
        hashes, crosses, _ = self.combinations
        if len(hashes) <= budget:
            return self
        longest, index = max(spec.half_lives), pd.Index(hashes)
        weights, closed, open_ = np.full(len(hashes), -np.inf), self.closed, self.open
        recent = closed.sums[:, 1 + spec.half_lives.index(longest), 0]
        for entries, rows in ((closed, recent), (open_, open_.sums[:, 0])):
            logs = np.log2(rows) + (entries.periods - last) / longest
            np.logaddexp2.at(weights, index.get_indexer(entries.hashes), logs)
        # A value weighs at least as much as its pairs, and wins a tie, so their keys are kept.
        keys: list[Any] = [hashes, crosses, -weights.round(9), crosses > 0]
        order = np.lexsort(keys)
        return self.keep(np.sort(order[: budget + np.count_nonzero(crosses == 0)]))

    def keep(self, which: NDArray[Any]) -> Sums:
        kept = self.combinations.take(which)
        closed, open_ = (e.take(_among(e.hashes, kept.hashes)) for e in (self.closed, self.open))
        return Sums(kept, closed, open_)


def charted_hashes(vocabularies: Sequence[Vocabulary]) -> tuple[int, ...]:
    """Of all events together, and of each column's most frequent values."""
    found = (hash_keys(v.name, as_list(v.values[:CHARTED_VALUES])) for v in vocabularies)
    return (0, *(value for hashes in found for value in hashes.tolist()))


def _among(hashes: Hashes, others: Hashes) -> NDArray[np.bool_]:
    return np.asarray(pd.Index(hashes).isin(others))
