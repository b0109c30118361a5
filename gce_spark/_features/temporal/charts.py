"""The lines of `inspect`'s page: the most frequent values' rates over time."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gce_spark._features.temporal.events import hash_keys
from gce_spark._features.temporal.state import State
from gce_spark._features.temporal.sums import CHARTED_VALUES, charted_hashes
from gce_spark._model.record import ModelRecord
from gce_spark._values.keys import as_list
from gce_spark._values.value_names import ShownValue, ValueNames
from gce_spark._values.vocabulary import Doubles

WIDTH, HEIGHT = 480, 180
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


def describe_lines(state: State) -> str:
    spec = state.spec
    if spec.label is None:
        what = "The number of recent rows"
    elif spec.classes is None:
        what = f"The mean of {spec.label}"
    else:
        what = f"The share of rows whose {spec.label} is {spec.classes[-1]}"
    return f"{what}, with a half-life of {spec.half_lives[_span(state) - 1]:g} {spec.clock.unit}s"


def draw_charts(model: ModelRecord, state: State, value_names: ValueNames) -> list[Chart]:
    spec, charted = state.spec, np.array(charted_hashes(model.vocabularies), np.uint64)
    own = state.sums.keep(np.isin(state.sums.combinations.hashes, charted))
    hashes, periods, running = own.running(spec)
    sums, heights = running[:, _span(state)].T, running[:, _span(state), 0]
    if spec.label is not None:
        n, s = spec.split_label(sums)
        heights = s[-1] / np.where(n > 0, n, np.nan)
    first = max(int(periods.min()), int(state.sums.open.periods.min()))
    is_drawn, span = ~np.isnan(heights) & (periods >= first), max(1, state.ledger.last - first)
    marked = np.unique(np.linspace(first, state.ledger.last, 3).astype(np.int64)).tolist()
    times = [(WIDTH * (period - first) / span, spec.clock.show(period)) for period in marked]
    charts = []
    for v in model.vocabularies:
        keys = as_list(v.values[:CHARTED_VALUES])
        wanted = [(None, np.uint64(0))] * bool(spec.label) + list(
            zip(keys, hash_keys(v.name, keys), strict=True)
        )
        places = {
            key: at for key, h in wanted if len(at := np.flatnonzero(is_drawn & (hashes == h)))
        }
        if not places:
            continue
        levels = _round_levels(heights[np.concatenate(list(places.values()))])
        low, high = levels[0], levels[-1]
        x, y = WIDTH * (periods - first) / span, HEIGHT * (high - heights) / (high - low)
        lines = [
            Line(
                _ALL_ROWS if key is None else value_names.show_key(v.name, key),
                " ".join(f"{x[i]:.1f},{y[i]:.1f}" for i in (at[0], *at)),
                _format_height(state, heights[at[-1]]),
            )
            for key, at in places.items()
        ]
        marks = [(HEIGHT * (high - at) / (high - low), _format_height(state, at)) for at in levels]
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


def _format_height(state: State, height: float) -> str:
    if state.spec.label is not None and state.spec.classes is not None:
        return f"{100 * height:.3g}%"
    return f"{height:,.0f}" if 1_000 <= abs(height) < 1e7 else f"{height:.4g}"


def _span(state: State) -> int:
    """The place of the middle half-life among the running sums."""
    return 1 + len(state.spec.half_lives) // 2
