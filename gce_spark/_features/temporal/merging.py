"""Add up the states of several counts, or add one to a model's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gce_spark._features import labels
from gce_spark._features.temporal.events import new_class_error
from gce_spark._features.temporal.periods import check_gaps, find_overlap
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.state import State, add_states
from gce_spark._options.calls import ForExtend
from gce_spark._values.classes import find_classes, list_classes
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import InputError


def merge_states(
    parts: Sequence[State], columns: Sequence[str], charted: Sequence[int], max_cells: int | None
) -> State:
    """With the crosses that all parts have, and the classes that any has."""
    first = replace(parts[0].spec, columns=tuple(columns))
    for part in parts:
        _check_alike(first, part.spec)
    shared = set.intersection(*(_named_crosses(part.spec) for part in parts))
    if any(len(part.spec.crosses) > len(shared) for part in parts):
        labels.warn_of_lost_crosses()
    classes = list_classes({name for part in parts for name in part.spec.classes or ()})
    spec = replace(
        first,
        crosses=tuple(
            c for c in first.crosses if frozenset(columns[at].lower() for at in c) in shared
        ),
        classes=None if first.classes is None else classes,
        max_cells=max_cells or max(part.spec.max_cells for part in parts),
    )
    return add_states(spec, parts, charted)


def extend_state(held: State, new: State, charted: Sequence[int], settings: ForExtend) -> State:
    """The held state itself, if it has all these periods already."""
    spec = held.spec
    _check_alike(spec, new.spec)
    if not _named_crosses(spec) <= _named_crosses(new.spec):
        groups = ",".join(
            "*".join(spec.columns[at] for at in c) for c in spec.crosses if len(c) > 1
        )
        raise InputError(
            f"The counts lack one of the model's groups. Count with --groups {groups}."
        )
    for at in np.flatnonzero(find_classes(new.spec.classes or (), spec.classes or ()) < 0):
        raise new_class_error(spec, (new.spec.classes or ())[at])
    check_gaps(spec.clock, held.ledger, new.ledger, settings.max_gap)
    repeated, replaced = find_overlap(held, new.ledger, settings.on_overlap)
    if not len(new.ledger.without(repeated).periods):
        return held
    summed = np.setdiff1d(repeated, np.array(new.left_out, np.int64))
    if (summed <= new.ledger.last - spec.open_periods).any():
        raise InputError(
            f"The model has counted {spec.clock.show(summed[0])} already, and these counts hold it "
            "in one sum with later periods. Count only the new periods, or extend with the rows."
        )
    return add_states(spec, [_without(held, replaced), _without(new, repeated)], charted)


def _without(state: State, periods: Ints) -> State:
    open_ = state.sums.open.take(~np.isin(state.sums.open.periods, periods))
    return replace(
        state, sums=state.sums._replace(open=open_), ledger=state.ledger.without(periods)
    )


def _named_crosses(spec: TemporalSpec) -> set[frozenset[str]]:
    return {frozenset(spec.columns[at].lower() for at in cross) for cross in spec.crosses}


def _check_alike(a: TemporalSpec, b: TemporalSpec) -> None:
    ours, theirs = _described(a), _described(b)
    for key in (key for key in ours if str(ours[key]).lower() != str(theirs[key]).lower()):
        raise InputError(
            f"Temporal sums cannot be added up: {key} is {ours[key]!r}, against {theirs[key]!r}. "
            f"Count every part with the same {key}."
        )


def _described(spec: TemporalSpec) -> dict[str, object]:
    task = "regression" if spec.classes is None else "classification"
    return options_of(spec) | {
        "period": spec.clock.period or "a number",
        "task": task,
        "max_cells": None,
    }


def options_of(spec: TemporalSpec) -> dict[str, object]:
    return {
        "time_column": spec.clock.column,
        "period": spec.clock.period or "day",
        "time_zone": spec.clock.zone,
        "label": spec.label,
        "aggregate": list(spec.numbers),
        "half_lives": list(spec.half_lives),
        "delay": spec.delay,
        "open_periods": spec.open_periods,
        "max_cells": spec.max_cells,
    }
