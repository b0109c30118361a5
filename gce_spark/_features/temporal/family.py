"""Temporal features as a family, and what it checks or reads before rows are encoded."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Extension, Family, NewRows, Request, Update
from gce_spark._features.forms import amounts_in
from gce_spark._features.temporal import charts
from gce_spark._features.temporal.aggregation import aggregate_events
from gce_spark._features.temporal.backfill import Backfill
from gce_spark._features.temporal.history import Backfilled, Timed, check_uncounted, warn_if_stale
from gce_spark._features.temporal.job import SumEvents, SurveyPeriods
from gce_spark._features.temporal.merging import extend_state, merge_states, options_of
from gce_spark._features.temporal.part import with_state
from gce_spark._features.temporal.periods import find_overlap
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.state import State
from gce_spark._features.temporal.sums import charted_hashes
from gce_spark._features.temporal.timeline import Timeline
from gce_spark._frames.frame import Frame
from gce_spark._frames.rows import is_utc
from gce_spark._host.messages import silence, warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.lookup import PastEvents
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting, TemporalOptions
from gce_spark._values import names
from gce_spark._values.classes import warn_of_lookalike_classes
from gce_spark._values.times import Clock
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

_BEFORE_ALL = -(2**60)  # As the latest period, this leaves every period open.


class TemporalFamily(Family):
    name, title = "temporal", "temporal features"
    options = (*TemporalOptions.model_fields, "groups", "max_cells")
    fixed = ("task",)
    takes_events = True

    def check(self, settings: Counting) -> None:
        if not settings.time_column:
            raise SettingsError("Temporal features need each row's time. Name it in --time-column.")
        if twice := names.repeated(settings.aggregate):
            raise SettingsError(f"Column {twice!r} is named twice in aggregate.")
        if settings.open_periods and settings.open_periods <= settings.delay:
            raise SettingsError(
                "The periods that a delay hides must stay apart. Raise open_periods above delay."
            )

    def aggregate(self, request: Request, counts: CountsRecord | None) -> CountsRecord:
        counts = counts or request.count_values()
        return counts.with_aggregate(self.name, aggregate_events(request, counts))

    def merge(
        self,
        parts: Sequence[CountsRecord],
        vocabularies: Sequence[Vocabulary],
        max_cells: int | None,
    ) -> State:
        states, columns = [p.aggregates[self.name] for p in parts], [v.name for v in vocabularies]
        return merge_states(states, columns, charted_hashes(vocabularies), max_cells)

    def warn_about(self, counts: CountsRecord) -> None:
        state: State = counts.aggregates[self.name]
        warn_of_lookalike_classes(str(state.spec.label), state.spec.classes or ())
        _warn_of_pruning(state, 0)

    def fingerprint(self, counts: CountsRecord) -> str:
        return b"".join(map(np.ndarray.tobytes, counts.aggregates[self.name].ledger)).hex()

    def warn_of_overlap(self, parts: Sequence[CountsRecord]) -> None:
        states = [part.aggregates[self.name] for part in parts]
        lines = [line for state in states for line in zip(*state.ledger, strict=True)]
        if len(set(lines)) < len(lines):
            warn("Two of the counts have the same rows in one period. Those count double.")

    def check_counts(self, counts: CountsRecord) -> None:
        _priors(counts.aggregates[self.name])

    def finalize(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        state: State = inputs.counts.aggregates[self.name]
        return with_state(model, replace(state, spec=replace(state.spec, priors=_priors(state))))

    def settings_of(self, model: ModelRecord) -> dict[str, Any]:
        return options_of(self._state(model).spec)

    def can_count(self, model: ModelRecord, rows: NewRows) -> bool:
        return False  # Its rates follow the label by themselves, so `drift` has none to judge.

    def takes(self, model: ModelRecord, rows: NewRows, given: ForExtend) -> bool:
        if not isinstance(rows, CountsRecord):
            names.resolve(self._state(model).spec.event_columns, rows.columns)
        elif self.name not in rows.aggregates:
            raise SettingsError("These counts have no periods. Count with --features temporal.")
        if "refresh" in given.model_fields_set and not model.cross_fits:
            raise SettingsError("refresh is for statistics. For periods, use --on-overlap.")
        return True

    def asked_to_extend(self, given: ForExtend) -> str | None:
        return next(iter(given.model_fields_set & {"on_overlap", "max_gap"}), None)

    def has_counted(self, model: ModelRecord, counts: CountsRecord, settings: ForExtend) -> bool:
        """Several counts may make up one period that is to be replaced, and then all are needed."""
        if settings.on_overlap == "replace" or self.name not in counts.aggregates:
            return False
        given = counts.aggregates[self.name].ledger
        repeated = self._state(model).ledger.repeats(given, of_batches=True)
        return not len(given.without(repeated).periods)

    def overlaps(self, model: ModelRecord, counts: CountsRecord, settings: ForExtend) -> bool:
        given = counts.aggregates[self.name].ledger
        return any(map(len, find_overlap(self._state(model), given, settings.on_overlap)))

    def extend(self, extension: Extension) -> Update:
        held, new = self._state(extension.base), extension.counts.aggregates[self.name]
        charted = charted_hashes(extension.base.vocabularies)
        state = extend_state(held, new, charted, extension.settings)
        _warn_of_pruning(state, extension.base.info["temporal"]["dropped_share"])
        return Update(lambda model: with_state(model, state), state is not held)

    def prepare_rows(
        self, model: ModelRecord, frame: Frame, kept: Sequence[str], events: Frame | None
    ) -> tuple[ModelRecord, Frame]:
        if events is None:
            check_later(self._state(model), frame)
            return model, frame
        history, frame = read_past(self._state(model).spec, model, frame, kept, events)
        part: Any = model.parts[self.name]
        backfilling = model.with_part(replace(part, from_events=history))
        vars(backfilling)["id"] = model.id  # Spares hashing it all again.
        return backfilling, frame

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        return "_features/temporal/section.html", {
            "charts": charts.draw_charts(model, self._state(model), value_names),
            "meaning": charts.describe_lines(self._state(model)),
            "width": charts.WIDTH,
            "height": charts.HEIGHT,
        }

    def _state(self, model: ModelRecord) -> State:
        return model.parts[self.name].aggregate


def _priors(state: State) -> tuple[float, ...]:
    """The means of all events, which a combination without a past falls back on."""
    spec, means = state.spec, []
    totals = state.sums.keep(state.sums.combinations.crosses == 0).totals()[:, 0]
    if spec.label is not None:
        n, s = spec.split_label(totals)
        if not n:
            raise InputError(
                f"The label {spec.label!r} is missing in every row. Check the column's name."
            )
        if spec.classes is not None and len(spec.classes) < 2:
            raise InputError(
                f"The label {spec.label!r} is constant. Check the column and the filter."
            )
        means += list(s / n)
    for name, (n, s) in zip(
        spec.numbers, totals[1 + spec.label_slots :].reshape(-1, 2), strict=True
    ):
        if not n:
            raise InputError(f"Column {name!r} is missing in every row. Take it out of aggregate.")
        means.append(s / n)
    return tuple(float(f"{mean:.9g}") for mean in means)  # The last bits depend on the sums' order.


def _warn_of_pruning(state: State, before: float) -> None:
    if round(share := state.dropped_share, 9) > before:
        warn(
            "To stay within max_cells, the combinations with the least recent weight were "
            f"dropped. They hold up to {share:.1%} of a group's rows, and are served as never "
            "seen, though a backfill sees them. Raise max_cells to keep more."
        )


def check_later(state: State, frame: Frame) -> None:
    """On Spark this reads the times now, so that the refusal is plain and comes before any work."""
    spec, last = state.spec, state.ledger.last
    names.resolve([spec.clock.column], frame.columns)
    if not frame.is_stream:
        with silence():
            periods = frame.run(SurveyPeriods(TemporalSpec(spec.clock))).ledger.periods
        check_uncounted(spec, last, int(periods.min(initial=last + 1)))
        warn_if_stale(spec, last, int(periods.max(initial=last)))


def read_past(
    spec: TemporalSpec, model: ModelRecord, frame: Frame, kept: Sequence[str], events: Frame
) -> tuple[PastEvents, Frame]:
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
