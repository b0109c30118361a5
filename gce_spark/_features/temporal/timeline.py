"""Each combination's running sums, period by period, and what a later row sees of them.

Training, backfill and serving all take the one step `sums = sums * decay + new`, from a
combination's first period on. So they agree, and no feature can depend on a later event. No weight
ever exceeds 1, so nothing overflows however long the history.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._counts.pairs import run_starts
from gce_spark._features.temporal.spec import Formulas, TemporalSpec, decay_exponents
from gce_spark._model.block import Matrix
from gce_spark._values.hashing import Hashes
from gce_spark._values.vocabulary import Doubles, Ints

_NEVER = -(2**60)  # the last period of a combination that has none
_UNKNOWN = 2**64 - 1  # a hash that comes after every combination's
_FAINTEST = 1e-250  # A number's weight fades no further, so its mean outlasts any run of nulls.
_AT_ONCE = 8_192  # so that the formulas' arrays stay in the CPU's cache


class Entries(NamedTuple):
    hashes: Hashes  # of the combinations
    periods: Ints
    sums: Doubles  # a period's own [entries, slots], or running [entries, 1 + half-lives, slots]

    @classmethod
    def empty(cls, *shape: int) -> Entries:
        return cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros((0, *shape)))

    @classmethod
    def join(cls, parts: Iterable[Entries]) -> Entries:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, which: NDArray[Any]) -> Entries:
        places = np.flatnonzero(which) if which.dtype == bool else which
        return Entries(self.hashes[places], self.periods[places], self.sums.take(places, axis=0))

    def add_up(self) -> Entries:
        """Each combination and period once, in that order."""
        ranks, periods = pd.factorize(self.periods, sort=True)
        keys = np.unique(self.hashes, return_inverse=True)[1] * len(periods) + ranks
        order = np.argsort(keys)
        ordered, starts = self.take(order), run_starts(keys[order])
        if len(starts) == len(order):
            return ordered
        sums = np.add.reduceat(ordered.sums, starts)
        return Entries(ordered.hashes[starts], ordered.periods[starts], sums)

    def are_last(self) -> NDArray[np.bool_]:
        """Of ordered entries: whether each is its combination's latest."""
        return np.append(self.hashes[1:] != self.hashes[:-1], True)[: len(self.hashes)]


def accumulate(spec: TemporalSpec, own: Entries, earlier: Entries | None = None) -> Entries:
    """The running sums after each period. `earlier` ones count as entries of their last period."""
    own, exponents = own.add_up(), decay_exponents(spec)
    entries = own._replace(sums=own.sums[:, None].repeat(len(exponents), axis=1))
    if earlier is not None and len(earlier.hashes):
        entries = Entries.join([earlier, entries]).add_up()
    goes_on, (_, periods, sums) = ~entries.are_last(), entries
    at = run_starts(entries.hashes)
    while len(at := at[goes_on[at]] + 1):  # Every combination's next entry at once.
        decay = np.exp2((periods[at] - periods[at - 1])[:, None] * exponents)
        before = sums.take(at - 1, axis=0)
        faded = before * decay[:, :, None]
        for slot in range(1 + spec.label_slots, spec.slots, 2):  # of a number's weight and its sum
            if (is_faint := (faded[..., slot] < _FAINTEST) & (before[..., slot] > 0)).any():
                pair = before[is_faint, slot : slot + 2]
                faded[is_faint, slot : slot + 2] = pair / pair[:, :1] * _FAINTEST
        sums[at] += faded
    return entries


class Timeline:
    def __init__(self, spec: TemporalSpec, running: Entries) -> None:
        """`running` is what `accumulate` gave, or the part of it that rows may ask for."""
        self.formulas, self._delay = Formulas(spec), spec.delay
        starts = run_starts(running.hashes)
        ranks, self._periods = pd.factorize(running.periods, sort=True)
        self._combinations = running.hashes[starts]
        numbers = np.arange(len(starts)).repeat(np.diff(starts, append=len(ranks)))
        self._keys = numbers * len(self._periods) + ranks
        nothing = np.zeros((1, *running.sums.shape[1:]))
        never = Entries(np.zeros(1, np.uint64), np.array([_NEVER]), nothing)
        self._entries = Entries.join([running, never])

    def features(self, hashes: Hashes, periods: Ints) -> Matrix:
        """For each combination, what a row of its period sees: [combinations, a cross's width]."""
        found = np.empty((len(hashes), self.formulas.width), np.float32)
        for start in range(0, len(found), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            found[part] = self.find(hashes[part], periods[part])
        return found

    def find(self, hashes: Hashes, periods: Ints | int) -> Matrix:
        """The same for a few."""
        return self.formulas(*self.visible(hashes, periods))

    def tabulate(self, period: int) -> Callable[[Hashes], Matrix]:
        """`find` for rows of one period, from a table of every combination's features."""
        known = np.append(self._combinations, np.uint64(_UNKNOWN))
        table = self.features(known, np.full(len(known), period))

        def find(hashes: Hashes) -> Matrix:
            at = known.searchsorted(hashes)
            at[known[at] != hashes] = -1
            return table.take(at, axis=0)

        return find

    def visible(self, hashes: Hashes, periods: Ints | int) -> tuple[Doubles, Ints]:
        """The latest running sums that each row may see, and their age."""
        held = self._entries
        ranks = self._periods.searchsorted(periods - self._delay)
        firsts = self._combinations.searchsorted(hashes) * len(self._periods)
        at = self._keys.searchsorted(firsts + ranks) - 1
        at[held.hashes[at] != hashes] = -1
        return held.sums.take(at, axis=0), periods - held.periods[at]
