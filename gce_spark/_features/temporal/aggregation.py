"""From a frame of events to a state: settle what is to be summed, and sum it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gce_spark._counts.record import CountsRecord, changed_between_passes
from gce_spark._features import labels
from gce_spark._features.family import Request
from gce_spark._features.temporal.crosses import choose_crosses
from gce_spark._features.temporal.job import SumEvents, SurveyPeriods
from gce_spark._features.temporal.ledger import Ledger
from gce_spark._features.temporal.periods import check_gaps, find_overlap
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.state import State, build_state
from gce_spark._features.temporal.sums import charted_hashes
from gce_spark._host.messages import warn
from gce_spark._options.calls import ForExtend
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.times import Clock, holds_numbers, warn_of_time_units

_OPEN_PERIODS = 7


def aggregate_events(request: Request, counts: CountsRecord) -> State:
    frame, settings, like = request.frame, request.settings, request.like
    if like and isinstance(settings, ForExtend):
        held: State = like.parts["temporal"].aggregate
        spec = held.spec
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
    head = frame.head(list(dict.fromkeys([time, *filter(None, [label])])), labels.HEAD_ROWS)
    is_numeric = holds_numbers(pandas_cells(head, [time])[0].present_keys())
    spec = TemporalSpec(
        Clock(time, None) if is_numeric else Clock(time, settings.period, settings.time_zone),
        tuple(request.columns),
        label=label,
        numbers=tuple(numbers),
        half_lives=tuple(sorted(set(settings.half_lives))),
        delay=settings.delay,
        open_periods=settings.open_periods or max(_OPEN_PERIODS, settings.delay + 1),
        max_cells=settings.max_cells,
    )
    if label:
        seen = pandas_cells(head, [label])[0].present_keys()
        spec = replace(spec, classes=labels.classes_of(seen, (), label, settings.task))
    survey = frame.run(SurveyPeriods(spec))
    if label and spec.classes is not None:
        spec = replace(spec, classes=labels.classes_of(survey.labels, (), label, settings.task))
        if spec.classes is None:  # The first rows held only a few whole numbers.
            survey = frame.run(SurveyPeriods(spec))
    check_gaps(spec.clock, None, survey.ledger, settings.max_gap)
    if is_numeric:
        warn_of_time_units(time, float(survey.ledger.last), max(spec.half_lives))
        if (settings.period, settings.time_zone) != ("day", "UTC"):
            warn(
                f"The time {time!r} holds numbers, each of which is a period, so period and "
                "time_zone change nothing. If they count from 1970, make them timestamps."
            )
    crosses = labels.named_crosses(settings.groups, request.columns)
    if crosses is None:
        labels.announce_crosses(crosses := choose_crosses(request, spec), request.columns)
    return replace(spec, crosses=labels.all_crosses(len(spec.columns), crosses)), survey.ledger
