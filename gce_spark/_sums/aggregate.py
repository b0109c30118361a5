"""All that one family has summed of some rows. Aggregates add up, and can drop whole slots."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from functools import cached_property, partial
from typing import Any

import numpy as np

from gce_spark._sums.engine import Engine, Step, Work, merge_step
from gce_spark._sums.shards import Layer, Layers, Run, Sums, digest_of
from gce_spark._sums.spec import Label, Name, Spec, Timing, name_of
from gce_spark._sums.summing import FINGERPRINT_LANES, JOURNAL
from gce_spark._sums.table import Table, add_up
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import FOLDS, Hashes
from gce_spark._values.numbers import rounded
from gce_spark._values.vocabulary import Cross, Doubles, Ints

TOLERATED_PAUSE = 3  # periods without rows, such as a long weekend

_STRAY_SHARE = 0.25  # of a usual period's rows
_TINY = 20_000  # the weight of runs that are always merged
_MANY_ENTRIES = 8  # of one key, from which on it gets a summary

Summarise = Callable[[Table], Table]


@dataclass(frozen=True, eq=False)
class Aggregate:
    spec: Spec
    tables: Mapping[Name, Sums]  # the journal, and those of the spec's crosses
    batches: tuple[int, ...] = ()  # the fingerprint of each count that it is the sum of

    def of(self, cross: Cross) -> Sums:
        return self.tables[name_of(cross, self.spec.columns)]

    @cached_property
    def journal(self) -> Table:
        """An entry for each slot."""
        return add_up(self.tables[JOURNAL].apart.read())

    @property
    def totals(self) -> Doubles:
        """[slots, lanes]"""
        return self.journal.sums[:, :-FINGERPRINT_LANES]

    @property
    def rows(self) -> int:
        return int(self.totals[:, 0].sum())

    @cached_property
    def fingerprints(self) -> Hashes:
        """Of each slot's events. They are sums of hashes, and so add up as rows do."""
        limbs = self.journal.sums[:, -FINGERPRINT_LANES:].astype(np.int64).view(np.uint64)
        return (limbs << np.arange(0, 64, 16, dtype=np.uint64)).sum(axis=1, dtype=np.uint64)

    @property
    def fingerprint(self) -> int:
        return int(self.fingerprints.sum(dtype=np.uint64))

    @property
    def periods(self) -> Ints:
        """Those that have rows, if its slots are periods."""
        return self.journal.slots[self.totals[:, 0] > 0] // self.timing.width

    @property
    def timing(self) -> Timing:
        assert self.spec.timing is not None
        return self.spec.timing

    @property
    def last_usual(self) -> int:
        """The last period, but for a few rows that are dated ahead of the others, or of today."""
        periods, rows = self.periods, self.totals[:, 0][self.totals[:, 0] > 0]
        if not len(periods):
            return 0
        is_usual = rows > _STRAY_SHARE * np.median(rows)
        is_usual &= periods <= self._today + self.timing.clock.periods_in(1)
        at = int(np.flatnonzero(is_usual)[-1]) if is_usual.any() else len(periods) - 1
        while at + 1 < len(periods) and periods[at + 1] - periods[at] <= TOLERATED_PAUSE:
            at += 1
        return int(periods[at])

    @property
    def least_delay(self) -> int:
        """Labels take at least as many periods as have gone by since the last row that has one."""
        label, timing = self.spec.label, self.spec.timing
        if label is None or timing is None or timing.label_clock or timing.holds_all:
            return 0
        labelled = timing.owners(self.journal.slots[label.split(self.totals)[0][:, 0] > 0])
        if not len(labelled):
            return 0
        later = self.periods[(labelled.max() < self.periods) & (self.periods < self._today)]
        steps = np.diff(later, prepend=labelled.max())  # Those after a long pause may be strays.
        return int(steps[np.logical_and.accumulate(steps <= TOLERATED_PAUSE + 1)].sum())

    @property
    def _today(self) -> float:
        clock = self.timing.clock
        return clock.period_of(datetime.now(timezone.utc)) if clock.period else np.inf

    @property
    def lost_to(self) -> float:
        """The last slot that a format before 4 has kept only in a summary."""
        return max(sums.lost_to for sums in self.tables.values())

    def moments(self) -> tuple[Doubles, Doubles]:
        """The mean and the variance of each of the label's outcomes."""
        label = self.spec.label
        assert label is not None
        n, s = label.split(totals := self.totals.sum(axis=0))
        variance = (label.squares(totals) / n - (s / n) ** 2).clip(0)
        return (s / n if label.classes else rounded(s / n)), variance

    def means_without_each_fold(self) -> Doubles:
        """And last that of all rows: [folds and one, outcomes]."""
        label = self.spec.label
        assert label is not None
        n, s = label.split(self.totals)
        read = (self.journal.slots != fold for fold in range(FOLDS + 1))
        return rounded(np.stack([s[own].sum(axis=0) / max(n[own].sum(), 1) for own in read]))

    def differences(self, other: Aggregate) -> Ints:
        """The slots whose events are not the same in both."""
        ours, theirs = (
            set(zip(own.journal.slots.tolist(), own.fingerprints.tolist(), strict=True))
            for own in (self, other)
        )
        return np.array(sorted({slot for slot, _ in ours ^ theirs}), np.int64)

    def with_spec(self, spec: Spec) -> Aggregate:
        """One that sums the same, under no other crosses."""
        tables = {name: self.tables[name] for name in (JOURNAL, *spec.names)}
        return replace(self, spec=spec, tables=tables)

    def with_label(self, label: Label | None, engine: Engine) -> Aggregate:
        """With further classes, or the same in another order."""
        old, spec = self.spec, replace(self.spec, label=label)
        if not (label and old.label and label.classes != old.label.classes):
            return replace(self, spec=spec)
        classes = 1 + find_classes(old.label.classes or (), label.classes or ())
        places = (0, *classes.tolist(), *range(spec.first_number, spec.lanes))
        move = partial(_move_lanes, places, spec.lanes)
        layers = [(name, layer) for name, own in self.tables.items() for layer in _layers(own)]
        works = [
            Work(Layers((layer,), 0), partial(move, name == JOURNAL)) for name, layer in layers
        ]
        moved = {id(old): new for (_, old), (new,) in zip(layers, engine.run(works), strict=True)}
        tables = {
            name: Sums(
                tuple(
                    Run.of((moved.get(id(x), ()) for x in r.layers), r.is_closed) for r in own.runs
                ),
                own.lanes + spec.lanes - old.lanes,
            )
            for name, own in self.tables.items()
        }
        return replace(self, spec=spec, tables=tables)

    def emptied(self) -> Aggregate:
        return Aggregate(self.spec, {name: Sums((), s.lanes) for name, s in self.tables.items()})

    def plus(self, other: Aggregate) -> Aggregate:
        """`other` has the same lanes, and at least these crosses."""
        tables = {name: own.plus(other.tables[name].runs) for name, own in self.tables.items()}
        return Aggregate(self.spec, tables, self.batches + other.batches)

    def without(self, slots: Collection[int], engine: Engine) -> Aggregate:
        """Only the runs that hold any of them are written again."""
        held = np.intersect1d(np.array(slots, np.int64), self.journal.slots)
        if not len(held):
            return self

        def choose(own: Sums) -> list[Sequence[Run]]:
            return [[r] for r in own.runs if r.is_whole and _holds(r, held)]

        return replace(
            self._rewrite(choose, partial(_drop, tuple(held.tolist())), engine), batches=()
        )

    def compact(self, engine: Engine) -> Aggregate:
        """Merge the latest runs once they outweigh an earlier one, so that there are few."""

        def choose(own: Sums) -> list[Sequence[Run]]:
            chosen = _outweighed([run for run in own.runs if not run.is_closed], 0)
            return [chosen] * (len(chosen) > 1)

        return self._rewrite(choose, merge_step, engine)

    def close(self, slot: int, summarise: Summarise, engine: Engine) -> Aggregate:
        """Close all entries up to a slot. A closed run whose periods have changed is made anew."""

        def choose(own: Sums) -> list[Sequence[Run]]:
            due = [run for run in own.runs if not run.is_closed and run.low <= slot]
            if not due or own is self.tables[JOURNAL]:
                return []
            closed = [run for run in own.runs if run.is_closed and run.is_whole]
            first = min(run.low for run in due) // self.timing.width * self.timing.width
            due += [run for run in closed if run.high >= first]
            earlier = [run for run in closed if run.high < first]
            return [[*_outweighed(earlier, sum(run.weight for run in due)), *due]]

        def runs(found: Sequence[Layer]) -> list[Run]:
            return [Run.of(found[:3], is_closed=True), Run(found[3])]

        return self._rewrite(choose, partial(_close, slot, summarise), engine, 4, runs)

    def _rewrite(
        self,
        choose: Callable[[Sums], list[Sequence[Run]]],
        step: Step,
        engine: Engine,
        results: int = 1,
        runs: Callable[[Sequence[Layer]], list[Run]] = lambda found: [Run(found[0])],
    ) -> Aggregate:
        """Each chosen group of a cross's runs gives way to what `step` makes of it."""
        groups = [(name, group) for name, own in self.tables.items() for group in choose(own)]
        works = [
            Work(replace(self.tables[name], runs=tuple(group)).apart, step, results)
            for name, group in groups
        ]
        tables = dict(self.tables)
        for (name, group), found in zip(groups, engine.run(works), strict=True):
            kept = (run for run in tables[name].runs if not any(run is old for old in group))
            tables[name] = replace(tables[name], runs=tuple(kept)).plus(runs(found))
        return replace(self, tables=tables) if groups else self

    def identity(self) -> list[Any]:
        """What an id is a hash of. It does not depend on how the rows were cut into batches."""
        spec = self.spec.stored()
        for clock in ("clock", "label_clock"):  # The same times may be written in any form.
            ((spec["timing"] or {}).get(clock) or {}).pop("form", None)
        for name, own in self.spec.lookups.items():
            spec[f"lookup {name}"] = digest_of(add_up(own.apart.read()).to_bytes())
        return [spec, self.journal.slots.tolist(), self.fingerprints.tolist()]


def _layers(sums: Sums) -> list[Layer]:
    return [layer for run in sums.runs for layer in run.layers if layer]


def _holds(run: Run, slots: Ints) -> bool:
    return bool(((run.low <= slots) & (slots <= run.high)).any())


def _outweighed(runs: Sequence[Run], more: int) -> list[Run]:
    """From the first run on that those after it, with `more`, outweigh twice."""
    for at, run in enumerate(runs):
        later = sum(other.weight for other in runs[at + 1 :]) + more
        if 2 * run.weight <= later or run.weight + later <= _TINY:
            return list(runs[at:])
    return []


def _drop(slots: Sequence[int], tables: list[Table]) -> list[Table]:
    table = add_up(tables)
    return [table.where(~np.isin(table.slots, slots))]


def _close(slot: int, summarise: Summarise, tables: list[Table]) -> list[Table]:
    """The old entries of keys that have few, those of the others, their summary, and the rest."""
    table = add_up(tables)
    old = table.where(table.slots <= slot)
    sizes = np.diff(old.starts)
    is_many = (sizes >= _MANY_ENTRIES).repeat(sizes)
    many = old.where(is_many)
    summary = summarise(many) if many.size else many
    return [old.where(~is_many), many, summary, table.where(table.slots > slot)]


def _move_lanes(
    places: Sequence[int], lanes: int, is_journal: bool, tables: list[Table]
) -> list[Table]:
    """A summary has the lanes several times over."""
    table = add_up(tables)
    own, rest = np.hsplit(table.sums, [len(places) if is_journal else table.lanes])
    own = own.reshape(table.size, own.shape[1] // len(places), len(places))
    moved = np.zeros((*own.shape[:2], lanes))
    for was, place in enumerate(places):
        moved[..., place] += own[..., was]
    return [table._replace(sums=np.hstack([moved.reshape(table.size, own.shape[1] * lanes), rest]))]
