"""What the page shows of each cross: the combinations with the highest and the lowest rates."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from gce_spark._features.labels import label_of
from gce_spark._model.keyed import Keyed, members_of
from gce_spark._model.record import ModelRecord
from gce_spark._sums.spec import Label
from gce_spark._sums.table import Table, concatenate
from gce_spark._values.hashing import ALL_FOLDS
from gce_spark._values.value_names import ShownValue, ValueNames
from gce_spark._values.vocabulary import Ints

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
    groups: Any = dict(model.info)["statistics"]["groups"]  # type: ignore[index]
    views = [
        CrossView(
            info["columns"],
            info["cells"],
            float(np.median(info["smoothing"])),
            info["signal"],
            _find_extremes(model, block, value_names),
        )
        for block, info in zip(model.parts["statistics"].blocks, groups, strict=True)
    ]
    return sorted(views, key=lambda view: -view.signal)


def describe_rate(label: Label, output: int) -> str:
    if label.classes is None:
        return f"mean of {label.name}"
    return f"share of rows whose {label.name} is {label.classes[output + (label.lanes == 2)]}"


def format_rate(label: Label, rate: float) -> str:
    if label.classes is None:
        return f"{rate:,.0f}" if abs(rate) >= 1_000 else f"{rate:.4g}"
    return f"{rate:.1%}" if rate >= 0.01 or not rate else f"{100 * rate:.2g}%"


def _find_extremes(model: ModelRecord, block: Keyed, value_names: ValueNames) -> list[Extremes]:
    """By the smoothed rate, or else both ends would be combinations of one row."""
    aggregate = model.aggregates["statistics"]
    label, mean = label_of(aggregate), aggregate.moments()[0]
    outputs = np.argsort(-mean, kind="stable")[:MOST_CLASSES].tolist()
    values = [model.values_of(at, frequent=True) for at in block.columns]

    def find_values(table: Table) -> list[Ints]:
        members = members_of(table, block.columns, model.columns)
        return [own.index.get_indexer(hashes) for own, hashes in zip(values, members, strict=True)]

    def find_ends(table: Table, output: int) -> tuple[Ints, Ints]:
        n = label.split(table.totals())[0][:, 0]
        listed = np.flatnonzero((n > 0) & (np.min(find_values(table), axis=0) >= 0))
        rates = block.answer(table, listed, ALL_FOLDS)[:, output]
        order = listed[np.lexsort(-np.array([n[listed], rates]))]
        high = min(_LISTED, (len(order) + 1) // 2)
        return order[:high], order[high:][::-1][:_LISTED]

    table = concatenate(
        [
            own.take(np.unique(np.hstack([end for at in outputs for end in find_ends(own, at)])))
            for own in map(block.formula.gather, block.sums.apart.scan())
        ]
    )
    (n, s), places = label.split(table.totals()), find_values(table)
    served = block.answer(table, np.arange(len(table.keys)), ALL_FOLDS).astype(float)

    def rate(place: int, output: int) -> Rate:
        keys = (own.keys[at[place]].as_py() for own, at in zip(values, places, strict=True))
        smoothed = served[place, output]
        return Rate(
            list(map(value_names.show_key, (model.columns[at] for at in block.columns), keys)),
            format_rate(label, smoothed if label.classes is None else expit(smoothed)),
            format_rate(label, s[place, output] / n[place, 0]),
            int(n[place, 0]),
        )

    return [
        Extremes(
            describe_rate(label, output),
            format_rate(label, mean[output]),
            *([rate(place, output) for place in end] for end in find_ends(table, output)),
        )
        for output in outputs
    ]
