"""Where a row's temporal floats come from: a timeline, or a column that a backfill has filled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gce_spark._features.temporal.events import column_factor, combination_hashes, hash_values
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.timeline import Timeline
from gce_spark._host.messages import warn
from gce_spark._model.block import Matrix
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import Hashes, key_hashes
from gce_spark._values.keys import Key, usual_spelling
from gce_spark._values.row_format import bytes_of
from gce_spark._values.times import NO_TIME
from gce_spark.errors import InputError

_TOLERATED_LAG = 3  # periods without events, such as a long weekend


class Timed:
    given_bytes = 0

    def __init__(self, spec: TemporalSpec, timeline: Timeline, last: int | None) -> None:
        """`last` is the latest period of a model's state. A timeline of all events has none."""
        self.column = spec.clock.column
        self._spec, self._timeline, self._last = spec, timeline, last
        self._tables: dict[int, Callable[[Hashes], Matrix]] = {}
        self._factors = np.zeros((len(spec.crosses) - 1, len(spec.columns)), np.uint64)
        for row, cross in zip(self._factors, spec.crosses[1:], strict=True):
            row[list(cross)] = np.array(
                [column_factor(spec.columns[at]) for at in cross], np.uint64
            )

    def floats(self, columns: Sequence[Cells], own: Cells, *, serving: bool) -> Matrix:
        spec, last = self._spec, self._last
        if serving and last is not None:
            periods = spec.clock.periods(own)
            periods[periods == NO_TIME] = last + 1
        else:
            periods = spec.clock.known_periods(own)
        if last is not None:
            check_uncounted(spec, last, int(periods.min(initial=last + 1)))
            if serving:  # `encode` has said so already.
                warn_if_stale(spec, last, int(periods.max(initial=last)))
        values = hash_values(spec.columns, columns)
        hashes = (combination_hashes(values, cross) for cross in spec.crosses[1:])
        return np.hstack([self._timeline.features(own, periods) for own in hashes])

    def for_one_row(self, keys: Sequence[Key], time: Any) -> Matrix:
        assert self._last is not None
        if (period := self._spec.clock.period_of(time)) == NO_TIME:
            period = self._last + 1
        check_uncounted(self._spec, self._last, period)
        warn_if_stale(self._spec, self._last, period)
        hashes = self._factors @ key_hashes(list(map(usual_spelling, keys)))
        # Nearly all requests are of these two periods, so only they get a table.
        if period - self._last not in (1, 1 + self._spec.delay):
            return self._timeline.find(hashes, period).ravel()
        if period not in self._tables:
            self._tables[period] = self._timeline.tabulate(period)
        return self._tables[period](hashes).ravel()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": {}}


@dataclass(frozen=True)
class Backfilled:
    column: str
    given_bytes: int

    def floats(self, columns: Sequence[Cells], own: Cells, *, serving: bool) -> Matrix:
        return np.frombuffer(bytes_of(own.raw), "<f4").reshape(own.rows, self.given_bytes // 4)

    def for_one_row(self, keys: Sequence[Key], time: Any) -> NoReturn:
        raise TypeError("Backfilled floats come in a frame.")


def check_uncounted(spec: TemporalSpec, last: int, earliest: int) -> None:
    if earliest <= last:
        clock = spec.clock
        raise InputError(
            f"The model has counted events up to {clock.show(last)}, and some of these rows are of "
            f"{clock.show(earliest)}, so its state holds their own labels or later ones. To encode "
            "such rows, give encode or write the log of events as events= (--events)."
        )


def warn_if_stale(spec: TemporalSpec, last: int, latest: int) -> None:
    lag = latest - 1 - spec.delay - last
    if lag > _TOLERATED_LAG and lag > min(spec.half_lives):
        clock = spec.clock
        warn(
            f"The model's state is stale: it ends with {clock.show(last)}, and a row of "
            f"{clock.show(latest)} could see {lag:,} more {clock.unit}s of events. Extend the "
            "model, or the recent features fade as they never did in training."
        )
