"""Before rows are encoded: check that the model's state may serve them, or read their events."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from gce_spark._features.forms import amounts_in
from gce_spark._features.temporal.backfill import Backfill
from gce_spark._features.temporal.history import Backfilled, Timed, check_uncounted, warn_if_stale
from gce_spark._features.temporal.job import SumEvents, SurveyPeriods
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.state import State
from gce_spark._features.temporal.timeline import Timeline
from gce_spark._frames.frame import Frame
from gce_spark._frames.mismatches import is_utc
from gce_spark._host.progress import silence
from gce_spark._model.history import History
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.times import Clock
from gce_spark.errors import InputError, SettingsError

_BEFORE_ALL = -(2**60)  # As the latest period, this leaves every period open.


def check_later(state: State, frame: Frame) -> None:
    """On Spark this reads the times now, so that the refusal is plain and comes before any work."""
    spec, last = state.spec, state.ledger.last
    names.resolve([spec.clock.column], frame.columns)
    if not frame.is_stream:
        with silence():
            periods = frame.run(SurveyPeriods(TemporalSpec(spec.clock))).ledger.periods
        check_uncounted(spec, last, int(periods.min(initial=last + 1)))
        warn_if_stale(spec, last, int(periods.max(initial=last)))


def read_history(
    spec: TemporalSpec, model: ModelRecord, frame: Frame, kept: Sequence[str], events: Frame
) -> tuple[History, Frame]:
    """Two Spark frames are joined on the executors. Otherwise the events' sums come here."""
    if frame.is_stream:
        raise SettingsError("A stream cannot be backfilled. Pass events inside foreachBatch.")
    names.resolve([*spec.columns, spec.clock.column], frame.columns)
    try:
        names.resolve(spec.event_columns, events.columns)
    except InputError as error:
        raise InputError(f"In the events: {error}") from None
    edges = {v.name: v.edges for v in model.vocabularies if v.edges is not None}
    _check_zones(spec.clock, frame, events)
    with silence():
        found = amounts_in(events, spec.numbers, spec.label, like=model)
    decimals = {**model.info.get("decimals", {}), **found}
    job, name = Backfill(spec, edges, decimals), "history" + "_" * max(map(len, frame.columns))
    if joined := frame.join_floats(events, job, kept, name):
        return Backfilled(name, job.row_bytes), joined
    events = events.with_decimals(decimals)
    if edges:
        binned = names.resolve(edges, events.columns)
        events = events.with_bins(dict(zip(binned, edges.values(), strict=True)))
    summing = SumEvents(spec, _BEFORE_ALL, sys.maxsize)
    sums = events.run(summing, events.rows * len(spec.crosses)).sums
    return Timed(spec, Timeline(spec, sums.running(spec)), None), frame


def _check_zones(clock: Clock, rows: Frame, events: Frame) -> None:
    """Local times that are taken for UTC would let a row see its own label among the events."""
    if not (clock.period and clock.zone == "UTC"):
        return
    zones = [frame.zone(clock.column) for frame in (rows, events)]
    if zones.count(None) == 1 and not is_utc(zone := str(zones[0] or zones[1])):
        zoned, naive = ("rows", "events") if zones[0] else ("events", "rows")
        raise InputError(
            f"The time {clock.column!r} is shown in the zone {zone} in the {zoned}, and has no "
            f"zone in the {naive}, where it would count as UTC. Give it a zone in both, as with "
            "pandas' tz_localize. Or, if those are local times, fit with time_zone set to theirs."
        )
