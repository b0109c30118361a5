"""From each period's sums to what a later row sees of them.

A row of period t sees the events up to period t − 1. n and s are their count and label sum, and
n_h and s_h the same with an event of period u weighted by 2^(−(t − u)/h). p is the fit's mean.

    rate = (s + 4p) / (n + 4)         recent rate = (s_h + rate) / (n_h + 1)

Backfill and serving both take the one step `sums = sums * decay + new`, from a combination's first
period on. So no feature can depend on a later event, and since no weight ever exceeds 1, nothing
overflows however long the history.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np

from gce_spark._host.messages import warn
from gce_spark._model.block import Matrix, name_outputs
from gce_spark._model.keyed import Asked, Timed
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.table import Table, add_up, merge
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Doubles, Ints

SMOOTHING = 4
RECENCY_CAP = 1_000

_TOLERATED_LAG = 3  # periods without events, such as a long weekend
_STRAY_SHARE = 0.05  # of a usual period's rows
_NEVER = -(2**60)  # the last period of a combination that has none
_FAINTEST = 1e-250  # A number's weight fades no further, so its mean outlasts any run of nulls.
_LEAST_WEIGHT = 1e-300  # Below this, a decayed mean is too near to underflow to be trusted.
_LEAST_REST = 1e-11  # Below this, 1 minus a rate has lost too many digits.
_AT_ONCE = 8_192  # so that the formulas' arrays stay in the CPU's cache


class History(Timed):
    """A gathered table has running sums by period, and last the latest period that had rows."""

    suffix = "temporal"

    def __init__(self, aggregate: Aggregate, fitted: Mapping[str, Any]) -> None:
        super().__init__(aggregate, fitted)
        spec = self.spec
        assert spec.timing is not None
        self._timing, self._half_lives = spec.timing, spec.options["half_lives"]
        self._exponents = _exponents(self._half_lives)[:, None]
        self._rates = spec.label.rates if spec.label else 0
        self._pseudo_sums = SMOOTHING * np.array(fitted["priors"][: self._rates])[:, None, None]
        self._is_steady = fitted.get("is_steady", False)
        self.spread, self.last = 1 + len(self._half_lives), int(aggregate.periods.max(initial=0))
        self.next = 1 + (
            _last_usual(aggregate, spec.timing.clock) if self._is_steady else self.last
        )
        pauses = np.sort(np.diff(aggregate.periods))[-2:-1].tolist()  # The longest may be a stray's.
        self._patience = max(_TOLERATED_LAG, min(self._half_lives), *pauses)

    def ends(self) -> list[str]:
        recent = [f"_hl{h:g}".replace(".", "_") for h in self._half_lives]
        whats = (*name_outputs("past_rate", self._rates), "past_count")
        ends = [*(f"{what}{span}" for what in whats for span in ("", *recent)), "recency"]
        for name in self.spec.numbers:
            ends += [f"{name}_mean{span}" for span in ("", *recent)]
            ends += [f"{name}_sum{span}" for span in recent]
        return ends

    def served_period(self, periods: Any, *, warns: bool) -> Any:
        """A state that is stale is served as it last stood, since training never saw one fade."""
        clock, hidden = self._timing.clock, self._timing.delay * self._timing.holds_all
        limit = self.last + 1 + hidden + self._patience
        latest = periods if isinstance(periods, int) else periods.max(initial=self.last)
        if self.is_log or latest <= limit:
            return periods
        if warns:
            warn(
                f"The model's state is stale: it ends with {clock.show(self.last)}, and a row of "
                f"{clock.show(latest)} could see {latest - 1 - hidden - self.last:,} more "
                f"{clock.unit}s of events. Bring it up to date with update or extend."
            )
        return np.where(periods > limit, self.last + 1, periods) if self._is_steady else periods

    def gather(self, tables: Sequence[Table]) -> Table:
        lanes = self.spec.lanes
        own = add_up([table for table in tables if table.lanes == lanes] or [Table.empty(lanes)])
        table = by_period(own)
        table = table._replace(sums=np.tile(table.sums, self.spread))
        if summaries := [by_period(t) for t in tables if t.lanes > lanes and t.size]:
            table = add_up([*summaries, table])
        entries = np.arange(table.size)
        counted = np.maximum.accumulate(np.where(table.sums[:, 0] > 0, entries, -1))
        is_own = counted >= table.starts[:-1].repeat(np.diff(table.starts))
        weights = range(self.spec.first_number, lanes, 2)
        running = accumulate(table, self._half_lives, weights, is_spread=True)
        latest = np.where(is_own, table.slots[counted], _NEVER)
        flat = running.reshape(table.size, self.spread * lanes)
        return table._replace(sums=np.column_stack([flat, latest]))

    def summarise(self, own: Table) -> Table:
        """Each key's last running sums. Those of rows stay in the last period that had any."""
        table, spec = self.gather([own]), self.spec
        is_last = np.zeros(table.size, bool)
        is_last[table.starts[1:] - 1] = True
        is_counted = table.slots == table.sums[table.starts[1:] - 1, -1][table.owners]
        is_label = np.isin(np.arange(spec.lanes), range(1, spec.first_number))
        kept = np.where(np.tile(is_label, self.spread), is_last[:, None], is_counted[:, None])
        found = table._replace(slots=2 * table.slots, sums=table.sums[:, :-1] * kept)
        return found.where(is_last | is_counted)

    def floats(self, table: Table, places: Ints, asked: Asked, parameters: Doubles) -> Matrix:
        periods = np.broadcast_to(asked, len(places))
        found = np.empty((len(places), len(self.ends())), np.float32)
        for start in range(0, len(found), _AT_ONCE):
            part = slice(start, start + _AT_ONCE)
            found[part] = self._compute(*self.visible(table, places[part], periods[part]))
        return found

    def visible(self, table: Table, places: Ints, periods: Ints) -> tuple[Doubles, Any, Any]:
        """The running sums [lanes, spans, rows] that rows see, their age, and the recency."""
        at = table.latest(places, self._timing.last_seen(periods) >> 1)
        if table.size:
            sums, ages = table.sums.take(at, axis=0), periods - table.slots[at]
        else:
            sums, ages = np.zeros((len(at), table.lanes)), np.zeros(len(at), np.int64)
        sums[at < 0], ages[at < 0] = 0, 0
        recency = periods - np.where(at < 0, _NEVER, sums[:, -1])
        running = sums[:, :-1].reshape(len(at), self.spread, self.spec.lanes)
        return np.ascontiguousarray(running.T), ages, recency

    def _compute(self, then: Doubles, ages: Ints, recency: Doubles) -> Matrix:
        spec, now, found = self.spec, then * np.exp2(self._exponents * ages), []
        if label := spec.label:
            own = now[1 : 1 + label.lanes]
            n, s = (
                (own[0], own[1:2]) if label.classes is None else (own.sum(0), own[-self._rates :])
            )
            rates = _rates(n, s, self._pseudo_sums)
            found += list(
                rates if label.classes is None else np.log(rates / self._rest(rates, own))
            )
        found += [np.log1p(now[0]), np.log1p(np.minimum(recency, RECENCY_CAP))[None]]
        for at, prior in enumerate(self.fitted["priors"][self._rates :]):
            lane = spec.first_number + 2 * at
            present, means = (
                then[lane] > _LEAST_WEIGHT,
                then[lane + 1] / then[lane].clip(_LEAST_WEIGHT),
            )
            found += [np.where(present, means, np.where(present[0], means[0], prior))]
            found += [now[lane + 1, 1:]]
        return np.concatenate(found, dtype=np.float32).T

    def _rest(self, rates: Doubles, classes: Doubles) -> Doubles:
        """1 minus each rate. Where a rate is all but 1, that comes from the other classes' sums."""
        if (rest := 1 - rates).min(initial=1) >= _LEAST_REST:
            return rest
        others = np.tensordot(1 - np.eye(len(classes))[-self._rates :], classes, 1)
        pseudo_sums = (SMOOTHING - self._pseudo_sums).clip(1e-9)  # Priors have nine digits.
        return np.where(rest < _LEAST_REST, _rates(classes.sum(axis=0), others, pseudo_sums), rest)


def by_period(table: Table) -> Table:
    """With periods for slots, so that a label joins the rows of the period that it came in."""
    found = table._replace(slots=table.slots >> 1)
    return merge([found]) if (table.slots & 1).any() else found


def accumulate(
    table: Table,
    half_lives: Sequence[float],
    weights: Sequence[int] = (),
    *,
    is_spread: bool = False,
) -> Doubles:
    """The running sums after each entry: [entries, 1 + half-lives, lanes].

    `weights` are the lanes that count a number's cells, each of which is followed by their sum.
    """
    exponents, periods = _exponents(half_lives), table.slots
    sums = table.sums if is_spread else np.tile(table.sums, len(exponents))
    sums = sums.reshape(table.size, len(exponents), sums.shape[1] // len(exponents))
    at, ends = table.starts[:-1] + 1, table.starts[1:]
    while (goes_on := at < ends).any():  # Every key's next entry at once.
        at, ends = at[goes_on], ends[goes_on]
        before = sums.take(at - 1, axis=0)
        faded = before * np.exp2((periods[at] - periods[at - 1])[:, None] * exponents)[:, :, None]
        for lane in weights:
            if (is_faint := (faded[..., lane] < _FAINTEST) & (before[..., lane] > 0)).any():
                pair = before[is_faint, lane : lane + 2]
                faded[is_faint, lane : lane + 2] = pair / pair[:, :1] * _FAINTEST
        sums[at] += faded
        at += 1
    return sums


def _rates(n: Doubles, s: Doubles, pseudo_sums: Doubles) -> Doubles:
    """[rates, 1 + half-lives, combinations]"""
    rate = (s[:, :1] + pseudo_sums) / (n[:1] + SMOOTHING)
    rates = (s + rate) / (n + 1)
    rates[:, :1] = rate
    return rates


def _exponents(half_lives: Sequence[float]) -> Doubles:
    """A period multiplies a sum by 2 to these: first that over all time, then each half-life's."""
    return np.array([0.0, *(-1 / h for h in half_lives)])


def _last_usual(aggregate: Aggregate, clock: Clock) -> int:
    """The last period, but for a few rows that are dated ahead of the others, or of today."""
    periods, rows = aggregate.periods, aggregate.totals[:, 0][aggregate.totals[:, 0] > 0]
    if not len(periods):
        return 0
    is_usual = rows > _STRAY_SHARE * np.median(rows)
    if clock.period:
        is_usual &= periods <= clock.period_of(datetime.now(timezone.utc)) + clock.periods_in(1)
    at = int(np.flatnonzero(is_usual)[-1]) if is_usual.any() else len(periods) - 1
    while at + 1 < len(periods) and periods[at + 1] - periods[at] <= _TOLERATED_LAG:
        at += 1
    return int(periods[at])
