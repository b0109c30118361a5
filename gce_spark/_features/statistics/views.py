"""What the page shows of each cross: the combinations with the highest and the lowest rates."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from gce_spark._features.statistics.rates import by_output, moments
from gce_spark._features.statistics.sums import LabelSums, TargetSpec
from gce_spark._model.record import ModelRecord
from gce_spark._values.value_names import ShownValue, ValueNames

_LISTED = 5
MOST_CLASSES = 5


class Rate(NamedTuple):
    values: list[ShownValue]
    smoothed: str
    observed: str
    rows: int  # that have a label


class Extremes(NamedTuple):
    meaning: str
    overall: str
    highest: list[Rate]
    lowest: list[Rate]


class CrossView(NamedTuple):
    columns: list[str]
    combinations: int
    smoothing: float
    signal: float
    extremes: list[Extremes]


def view_crosses(model: ModelRecord, value_names: ValueNames) -> list[CrossView]:
    """The strongest first."""
    views = [
        CrossView(
            info["columns"],
            info["cells"],
            float(np.median(info["smoothing"])),
            info["signal"],
            _find_extremes(model, at, value_names),
        )
        for at, info in enumerate(model.info["statistics"]["groups"])
    ]
    return sorted(views, key=lambda view: -view.signal)


def describe_rate(spec: TargetSpec, output: int) -> str:
    if spec.classes is None:
        return f"mean of {spec.label}"
    return f"share of rows whose {spec.label} is {spec.classes[output + (spec.slots == 2)]}"


def format_rate(spec: TargetSpec, rate: float) -> str:
    if spec.classes is None:
        return f"{rate:,.0f}" if abs(rate) >= 1_000 else f"{rate:.4g}"
    return f"{rate:.1%}" if rate >= 0.01 or not rate else f"{100 * rate:.2g}%"


def _find_extremes(model: ModelRecord, at: int, value_names: ValueNames) -> list[Extremes]:
    """By the smoothed rate, or else both ends would be combinations of one row."""
    part = model.parts["statistics"]
    sums: LabelSums = part.aggregate
    spec, combinations, mean = sums.target_spec, sums.groups[at + 1], moments(sums)[0]
    vocabularies = [model.vocabularies[column] for column in spec.groups[at + 1]]
    n, s = (by_fold.sum(axis=1) for by_fold in by_output(combinations, sums)[:2])
    served, labelled = part.blocks[at].full, np.flatnonzero(n)

    def rate(place: int, output: int) -> Rate:
        smoothed = float(served[place, output])
        return Rate(
            list(map(value_names.show, vocabularies, combinations.nodes[place].tolist())),
            format_rate(spec, smoothed if spec.classes is None else expit(smoothed)),
            format_rate(spec, s[place, output] / n[place]),
            int(n[place]),
        )

    found = []
    for output in np.argsort(-mean, kind="stable")[:MOST_CLASSES].tolist():
        order = labelled[np.argsort(-served[labelled, output], kind="stable")]
        high = min(_LISTED, (len(order) + 1) // 2)
        ends = order[:high], order[high:][::-1][:_LISTED]
        highest, lowest = ([rate(place, output) for place in end] for end in ends)
        overall = format_rate(spec, mean[output])
        found.append(Extremes(describe_rate(spec, output), overall, highest, lowest))
    return found
