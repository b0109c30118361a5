"""From a frame of events to a state: choose the clock and the crosses, and sum by them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from zoneinfo import available_timezones

import numpy as np

from gce_spark._counts.record import CountsRecord, changed_between_passes
from gce_spark._features import labels
from gce_spark._features.family import Request
from gce_spark._features.forms import settle_time
from gce_spark._features.labels import MOST_CHOSEN, NARROW, Search
from gce_spark._features.temporal.events import Events, combination_hashes, hash_values, timeline_of
from gce_spark._features.temporal.job import SumEvents, SurveyPeriods
from gce_spark._features.temporal.ledger import Ledger
from gce_spark._features.temporal.periods import check_gaps, find_overlap
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.state import State, build_state
from gce_spark._features.temporal.sums import charted_hashes
from gce_spark._frames.frame import Frame
from gce_spark._frames.rows import is_utc
from gce_spark._host.messages import warn
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells, raw_cells
from gce_spark._values.numbers import check_precision
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Cross, Doubles

_OPEN_PERIODS = 7

_SAMPLE_ROWS = 200_000
_FEW = 3  # Up to this many columns, every pair is kept.
_MOST_SEARCHED = 12  # columns


def aggregate_events(request: Request, counts: CountsRecord) -> State:
    frame, settings, like = request.frame, request.settings, request.like
    if like and isinstance(settings, ForExtend):
        held: State = like.parts["temporal"].aggregate
        spec = held.spec
        if (clock := spec.clock).period:
            form = settle_time(frame, clock.column, settings.day_first, clock.form)
            spec = replace(spec, clock=replace(clock, form=form))
        ledger = frame.run(SurveyPeriods(spec)).ledger
        check_gaps(spec.clock, held.ledger, ledger, settings.max_gap)
        left_out = tuple(find_overlap(held, ledger, settings.on_overlap).repeated.tolist())
        last, charted = max(ledger.last, held.ledger.last), charted_hashes(like.vocabularies)
    else:
        spec, ledger = _settle(request)
        left_out, last, charted = (), ledger.last, charted_hashes(counts.vocabularies)
    summed = ledger.without(np.array(left_out, np.int64))
    job = SumEvents(spec, last, spec.budget, charted, left_out)
    sums, keys, rows = frame.run(job, int(summed.rows.sum()) * len(spec.crosses))
    if {rows, int(ledger.rows.sum())} != {counts.rows}:
        raise changed_between_passes()
    return replace(build_state(spec, sums, keys, ledger), left_out=left_out)


def _settle(request: Request) -> tuple[TemporalSpec, Ledger]:
    frame, settings = request.frame, request.settings
    time, *numbers = names.resolve([str(settings.time_column), *settings.aggregate], frame.columns)
    label = names.resolve([settings.label], frame.columns)[0] if settings.label else None
    spec = TemporalSpec(
        _clock(frame, time, settings),
        tuple(request.columns),
        label=label,
        numbers=tuple(numbers),
        half_lives=tuple(sorted(set(settings.half_lives))),
        delay=settings.delay,
        open_periods=settings.open_periods or max(_OPEN_PERIODS, settings.delay + 1),
        max_cells=settings.max_cells,
    )
    if label:
        seen = pandas_cells(frame.head([label], labels.HEAD_ROWS), [label])[0].present_keys()
        spec = replace(spec, classes=labels.classes_of(seen, (), label, settings.task))
    survey = frame.run(SurveyPeriods(spec))
    if label and spec.classes is not None:
        spec = replace(spec, classes=labels.classes_of(survey.labels, (), label, settings.task))
        if spec.classes is None:  # The first rows held only a few whole numbers.
            survey = frame.run(SurveyPeriods(spec))
    check_gaps(spec.clock, None, survey.ledger, settings.max_gap)
    if label and spec.classes is None and len(survey.labels) > 1:
        low, high = sorted(map(float, survey.labels))
        check_precision(label, (low + high) / 2, (high - low) / 4)
    crosses = labels.named_crosses(settings.groups, request.columns)
    if crosses is None:
        labels.announce_crosses(crosses := choose_crosses(request, spec), request.columns)
    return replace(spec, crosses=labels.all_crosses(len(spec.columns), crosses)), survey.ledger


def _clock(frame: Frame, time: str, settings: Counting) -> Clock:
    """Unless `time_zone` is given, a column that has a zone of its own keeps it."""
    form, zone = settle_time(frame, time, settings.day_first), settings.time_zone
    if form == "number":
        if (settings.period, zone) != ("day", "UTC"):
            warn(
                f"The time {time!r} holds numbers, each of which is a period, so period and "
                "time_zone change nothing."
            )
        return Clock(time, None)
    own = None if "time_zone" in settings.model_fields_set else frame.zone(time)
    is_named = own and not is_utc(own) and not frame.zones([time]) and own in available_timezones()
    return Clock(time, settings.period, str(own) if is_named else zone, form)


def choose_crosses(request: Request, spec: TemporalSpec) -> Sequence[Cross]:
    """Without a label, or among counts that may be added up, nothing tells pairs apart."""
    width = len(spec.columns)
    pairs = list(combinations(range(width), 2))
    unjudged = pairs if width <= NARROW else []
    if width <= _FEW or spec.label is None or not request.is_whole:
        return unjudged
    wanted = list(dict.fromkeys([*spec.columns, spec.clock.column, spec.label]))
    drawn = request.frame.sample(wanted, _SAMPLE_ROWS, 0)
    periods = spec.clock.known_periods(raw_cells(drawn[spec.clock.column], spec.clock.column))
    if np.ptp(periods) <= spec.delay:
        return unjudged
    values = hash_values(spec.columns, pandas_cells(drawn, spec.columns))
    targets = labels.search_targets(pandas_cells(drawn, [spec.label])[0], spec.label, spec.classes)
    order = np.lexsort([*targets.T, *values, periods])  # The choice must not depend on the rows'.
    values, periods, targets = values[:, order], periods[order], targets[order]
    centred = replace(spec, classes=None, numbers=(), priors=(0.0,))

    @cache
    def rates(cross: Cross) -> Doubles:
        """The mean of a row's rates. Like all its features, they come from earlier rows alone."""
        hashes, ones, found = combination_hashes(values, cross), np.ones(len(periods)), []
        for target in targets.T:
            events = Events(values, periods, np.array([ones, ones, target]))
            timeline = timeline_of(centred, events, cross)
            found.append(
                timeline.features(hashes, periods)[:, : 1 + len(spec.half_lives)].mean(axis=1)
            )
        return np.concatenate(found)

    strength = [rates((at,)) @ targets.T.ravel() for at in range(width)]
    columns = sorted(np.argsort(strength, kind="stable")[-_MOST_SEARCHED:].tolist())
    search = Search(rates, targets, [(at,) for at in columns])
    chosen = search.best(list(combinations(columns, 2)))
    grown = [tuple(sorted({*pair, at})) for pair in chosen for at in columns if at not in pair]
    return [*chosen, *search.best(sorted(set(grown))[: 2 * MOST_CHOSEN])]
