"""The lines of `inspect`'s page: the most frequent values' rates over time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gce_spark._features.temporal.serving import accumulate, by_period
from gce_spark._model.record import ModelRecord
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.spec import Spec
from gce_spark._sums.table import Table, add_up
from gce_spark._values.hashing import value_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.value_names import ShownValue, ValueNames
from gce_spark._values.vocabulary import Doubles

WIDTH, HEIGHT = 480, 180
_VALUES, _PERIODS = 5, 400  # that are drawn
_ALL_ROWS = ShownValue("all rows", is_value=False)


class Line(NamedTuple):
    value: ShownValue
    points: str
    latest: str


class Chart(NamedTuple):
    column: str
    lines: list[Line]
    times: list[tuple[float, str]]  # the marks along each axis, and where they stand
    levels: list[tuple[float, str]]


def describe_lines(spec: Spec) -> str:
    assert spec.timing is not None
    if spec.label is None:
        what = "The number of recent rows"
    elif spec.label.classes is None:
        what = f"The mean of {spec.label.name}"
    else:
        what = f"The share of rows whose {spec.label.name} is {spec.label.classes[-1]}"
    return f"{what}, with a half-life of {_half_life(spec):g} {spec.timing.clock.unit}s"


def draw_charts(model: ModelRecord, aggregate: Aggregate, value_names: ValueNames) -> list[Chart]:
    spec, last = aggregate.spec, int(aggregate.periods[-1])
    assert spec.timing is not None
    first = max(int(aggregate.periods[0]), last - _PERIODS + 1)
    span, marked = max(1, last - first), np.unique(np.linspace(first, last, 3).astype(np.int64))
    times = [(WIDTH * (at - first) / span, spec.timing.clock.show(at)) for at in marked.tolist()]

    def trace(table: Table) -> tuple[Doubles, Doubles]:
        table = by_period(table, aggregate.timing)
        heights = table.sums.copy()
        accumulate(table._replace(sums=heights), [_half_life(spec)], np.ones(table.lanes, int))
        if spec.label is not None:
            n, s = spec.label.split(heights)
            heights = s[:, -1:] / np.where(n > 0, n, np.nan)
        is_drawn = ~np.isnan(heights[:, 0]) & (first <= table.slots) & (table.slots <= last)
        return WIDTH * (table.slots[is_drawn] - first) / span, heights[is_drawn, 0]

    charts = []
    for at, v in enumerate(model.vocabularies):
        traces = [(_ALL_ROWS, *trace(aggregate.journal))] * bool(spec.label)
        for key in as_list(v.values[:_VALUES]):
            table = add_up(aggregate.of((at,)).apart.fetch(value_hashes(v.name, [key])))
            traces.append((value_names.show_key(v.name, key), *trace(table)))
        if not (traces := [own for own in traces if len(own[1])]):
            continue
        levels = _round_levels(np.concatenate([heights for _, _, heights in traces]))
        low, high = levels[0], levels[-1]
        lines = [
            Line(
                shown,
                " ".join(f"{x[i]:.1f},{y[i]:.1f}" for i in (0, *range(len(x)))),
                _format_height(spec, heights[-1]),
            )
            for shown, x, heights in traces
            for y in [HEIGHT * (high - heights) / (high - low)]
        ]
        marks = [(HEIGHT * (high - at) / (high - low), _format_height(spec, at)) for at in levels]
        charts.append(Chart(v.name, lines, times, marks))
    return charts


def _round_levels(heights: Doubles) -> list[float]:
    """A few round numbers, from under the lowest height to over the highest."""
    low, high = float(heights.min()), float(heights.max())
    rough = max((high - low) / 4, 1e-3 * max(abs(low), abs(high))) or 1.0
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next((times for times in (1, 2, 5) if unit * times >= rough), 10)
    start = math.floor(low / step + 1e-9)
    return [step * at for at in range(start, max(start + 1, math.ceil(high / step - 1e-9)) + 1)]


def _format_height(spec: Spec, height: float) -> str:
    if spec.label is not None and spec.label.classes is not None:
        return f"{100 * height:.3g}%"
    return f"{height:,.0f}" if 1_000 <= abs(height) < 1e7 else f"{height:.4g}"


def _half_life(spec: Spec) -> float:
    """The middle one."""
    half_lives = spec.options["half_lives"]
    return float(half_lives[len(half_lives) // 2])
