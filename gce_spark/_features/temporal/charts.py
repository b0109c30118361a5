"""The lines of `inspect`'s page: the most frequent values' rates over time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gce_spark._features.temporal.events import hash_keys
from gce_spark._features.temporal.state import State
from gce_spark._features.temporal.sums import CHARTED_VALUES, charted_hashes
from gce_spark._model.record import ModelRecord
from gce_spark._values.keys import as_list

WIDTH, HEIGHT = 480, 180


class Line(NamedTuple):
    value: str | None  # None for all rows
    points: str
    latest: float


class Chart(NamedTuple):
    column: str
    lines: list[Line]
    times: tuple[str, str]
    bounds: tuple[float, float]


def describe_lines(state: State) -> str:
    spec = state.spec
    if spec.label is None:
        what = "The number of recent rows"
    elif spec.classes is None:
        what = f"The mean of {spec.label}"
    else:
        what = f"The share of rows whose {spec.label} is {spec.classes[-1]}"
    return f"{what}, with a half-life of {spec.half_lives[_span(state) - 1]:g} {spec.clock.unit}s"


def draw_charts(model: ModelRecord, state: State) -> list[Chart]:
    spec, charted = state.spec, np.array(charted_hashes(model.vocabularies), np.uint64)
    own = state.sums.keep(np.isin(state.sums.combinations.hashes, charted))
    hashes, periods, running = own.running(spec)
    sums, heights = running[:, _span(state)].T, running[:, _span(state), 0]
    if spec.label is not None:
        n, s = spec.split_label(sums)
        heights = s[-1] / np.where(n > 0, n, np.nan)
    first = max(int(periods.min()), int(state.sums.open.periods.min()))
    is_drawn, span = ~np.isnan(heights) & (periods >= first), max(1, state.ledger.last - first)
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
        low, high = (
            float(f(heights[np.concatenate(list(places.values()))])) for f in (np.min, np.max)
        )
        x, y = WIDTH * (periods - first) / span, HEIGHT * (high - heights) / (high - low or 1)
        lines = [
            Line(
                key and key[:60],
                " ".join(f"{x[i]:.1f},{y[i]:.1f}" for i in (at[0], *at)),
                heights[at[-1]],
            )
            for key, at in places.items()
        ]
        charts.append(
            Chart(
                v.name,
                lines,
                (spec.clock.show(first), spec.clock.show(state.ledger.last)),
                (low, high),
            )
        )
    return charts


def _span(state: State) -> int:
    """The place of the middle half-life among the running sums."""
    return 1 + len(state.spec.half_lives) // 2
