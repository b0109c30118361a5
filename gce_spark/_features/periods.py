"""Where the rows that are to be encoded get their past: from the model, or from a log of events."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gce_spark._features.forms import amounts_in
from gce_spark._features.labels import new_class_error
from gce_spark._features.planning import sum_rows
from gce_spark._features.repeats import without_slots
from gce_spark._frames.frame import Frame
from gce_spark._frames.rows import is_utc
from gce_spark._host.messages import silence
from gce_spark._model.keyed import Keyed, Timed, with_room
from gce_spark._model.lookup import Periods
from gce_spark._model.record import ModelRecord
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.shards import Sums
from gce_spark._sums.spec import Spec, Timing
from gce_spark._sums.summing import SumRows
from gce_spark._values import names
from gce_spark._values.times import Clock
from gce_spark.errors import InputError, SettingsError


def with_past(
    model: ModelRecord,
    frame: Frame,
    kept: Sequence[str],
    events: Frame | None,
    periods: Periods | None = None,
) -> tuple[ModelRecord, Frame]:
    """What is to be encoded in place of these. `periods` are the rows', if they are known.

    On Spark this reads the times now, so that a refusal is plain and comes before any work.
    """
    formula, clock = model.lookup.timed, model.lookup.clock
    if events is not None and not formula:
        raise SettingsError("events is for temporal features, and this model has none. Drop it.")
    if not (formula and clock):
        return frame.bring_sums(model, kept)
    names.resolve([clock.column], frame.columns)
    if frame.is_stream:
        if events is not None:
            raise SettingsError("A stream cannot be backfilled. Pass events inside foreachBatch.")
        return frame.bring_sums(model, kept)
    is_known, log = periods is not None, None
    periods = periods or survey_periods(frame, clock, formula.next)
    if events is not None:
        _check_zones(clock, frame, events.zone(clock.column), "the events")
        model, log = _with_events(model, frame, events)
    elif periods.first <= formula.last and not is_known and "time_shown_in" in model.info:
        _check_zones(clock, frame, model.info["time_shown_in"], "the rows that were counted")
    lookup = model.lookup
    assert lookup.timed is not None
    lookup.timed.served_period(np.array([periods.last]), warns=True)
    for block in lookup.keyed:
        block.layers(periods.first)  # Refuses rows of periods that are no longer apart.
    if periods.first < min(periods.last, lookup.timed.next):
        model = model.looking_up(replace(lookup, blocks=with_room(lookup.blocks, backfills=True)))
    return frame.bring_sums(model, kept, periods, log)


def survey_periods(frame: Frame, clock: Clock, otherwise: int) -> Periods:
    spec = Spec((), (), timing=Timing(clock))
    with silence():
        (found,) = sum_rows(frame, {"": spec}, is_checked=False).values()
    periods = found.periods.tolist() or [otherwise]
    return Periods(periods[0], periods[-1], found.rows)


def _with_events(
    model: ModelRecord, frame: Frame, events: Frame
) -> tuple[ModelRecord, tuple[Frame, SumRows] | None]:
    """The events take the place of the model's own, from their first period on."""
    formula = model.lookup.timed
    name = next(name for name, part in model.parts.items() if part.formula is formula)
    held, spec = model.aggregates[name], model.aggregates[name].spec
    try:
        names.resolve([column for column, _ in spec.inputs], events.columns)
    except InputError as error:
        raise InputError(f"In the events: {error}") from None
    with silence():
        found = amounts_in(events, spec.numbers, spec.label and spec.label.name, like=model)
    events = events.with_decimals({**model.info.get("decimals", {}), **found})
    if edges := {v.name: v.edges for v in model.vocabularies if v.edges is not None}:
        binned = names.resolve(edges, events.columns)
        events = events.with_bins(dict(zip(binned, edges.values(), strict=True)))
    job = SumRows((spec,))
    is_joined = frame.can_join(events, job)
    surveyed = replace(spec, crosses=()) if is_joined else spec
    (new,) = sum_rows(events, {name: surveyed}, is_checked=False).values()
    if new.spec.label != spec.label:
        raise new_class_error(spec, new.spec)
    if len(held.differences(new)) or held.lost_to > -np.inf:
        held = _earlier(held, new, frame, model.origin and model.origin.path)
        unsummed = dict.fromkeys(spec.names, Sums((), spec.lanes))
        held = held.plus(Aggregate(spec, {**unsummed, **new.tables}))
    else:
        is_joined = False
    assert formula is not None
    backfilling: Timed = type(formula)(held, formula.fitted)
    backfilling.is_log = True
    blocks = (
        replace(b, formula=backfilling, sums=held.of(b.columns))
        if isinstance(b, Keyed) and b.formula is formula
        else b
        for b in model.lookup.blocks
    )
    lookup = replace(model.lookup, blocks=with_room(list(blocks), backfills=False))
    return model.looking_up(lookup), (events, job) if is_joined else None


def _earlier(held: Aggregate, new: Aggregate, frame: Frame, folder: str | None) -> Aggregate:
    """What the model has from before the events begin. Labels that were due later come with it."""
    slots, start = held.journal.slots, int(new.periods[0]) if len(new.periods) else 0
    if not len(new.periods) or start <= held.periods[0]:
        return held.emptied()
    later = slots[held.timing.owners(slots) >= start]
    return without_slots(held, later, frame.engine(folder))


def _check_zones(clock: Clock, rows: Frame, other: str | None, of: str) -> None:
    """Local times that are taken for UTC would let a row see its own label among the events."""
    if not (clock.period and clock.zone == "UTC"):
        return
    zones = [rows.zone(clock.column), other]
    if zones.count(None) == 1 and not is_utc(zone := str(zones[0] or zones[1])):
        zoned, naive = ("the rows", of) if zones[0] else (of, "the rows")
        raise InputError(
            f"The time {clock.column!r} is shown in the zone {zone} in {zoned}, and has no "
            f"zone in {naive}, where it would count as UTC. Give it a zone in both, as with "
            "pandas' tz_localize. Or, if those are local times, fit with time_zone set to theirs."
        )
