"""Statistics as a family: the label, summed by fold."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._counts.record import CountsRecord
from gce_spark._features import labels
from gce_spark._features.family import Description, Extension, Family, Findings, Request
from gce_spark._features.statistics.crosses import choose_crosses, sample_of
from gce_spark._features.statistics.drift import compare_labels
from gce_spark._features.statistics.serving import Rates, measure, smoothing
from gce_spark._features.statistics.views import MOST_CLASSES, view_crosses
from gce_spark._host.messages import say, warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.keyed import keyed_blocks
from gce_spark._model.record import ModelRecord, Part
from gce_spark._options.groups import Counting, Drifting
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import Engine, Work
from gce_spark._sums.spec import Spec
from gce_spark._sums.table import Table, add_up
from gce_spark._values.numbers import rounded
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Cross, Doubles
from gce_spark.errors import SettingsError

SEE_THE_FUTURE = (
    "Statistics see the future: a row's rates hold the labels of later rows too, which flatters a "
    "model that is to predict forward in time. For that, use --features temporal, which a label "
    "and a time_column give by default."
)
SIGNAL = (
    "Signal is the share of the label's variance that a group's cross-fitted rate explains alone."
)

_SUMMED_ROWS = 100_000  # Counts may be added up later, so theirs take the triples of this many.


class StatisticsFamily(Family):
    name, title = "statistics", "label statistics"
    options = ("fold_by", "groups")
    by_fold = True

    def check(self, settings: Counting) -> None:
        if not settings.label:
            raise SettingsError("Statistics are of a label. Name the column to predict in --label.")
        if settings.time_column and not settings.is_timed:
            raise SettingsError(f"{SEE_THE_FUTURE} If the time is of no account, drop time_column.")

    def plan(self, request: Request) -> Spec | None:
        columns, rows = request.columns, request.frame.rows
        warn_about_folds(request)
        named = labels.named_crosses(request.settings.groups, columns)
        if (crosses := named) is None:
            crosses = list(combinations(range(len(columns)), 2))
            if len(columns) > 2:
                most = rows if request.is_whole else max(rows, _SUMMED_ROWS)
                crosses = choose_crosses(sample_of(request), most)
            labels.announce_crosses(crosses, columns)
        crosses, options = labels.all_crosses(len(columns), crosses), {"is_chosen": named is None}
        return Spec(columns, crosses, request.label, folding=request.folding, options=options)

    def fit(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        aggregate = _without_sparse_triples(model.aggregates[self.name])
        return self._with_rates(model.with_aggregate(self.name, aggregate), inputs.engine)

    def extend(self, model: ModelRecord, extension: Extension) -> ModelRecord:
        return self._with_rates(model, extension.engine)

    def check_drift(self, model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Findings:
        """Families that sum by fold have the same rows, so the first speaks for all."""
        own = model.aggregates[self.name]
        if self.name not in counts.aggregates or own is not model.folded[0]:
            return Findings()
        return compare_labels(own, counts.aggregates[self.name], limits.max_label_shift)

    def describe(self, info: Any) -> Description:
        groups = sorted(info[self.name]["groups"], key=lambda group: -group["signal"])
        table = pd.DataFrame(
            {
                "group": " * ".join(group["columns"]),
                "cells": group["cells"],
                "smoothing": f"{np.median(group['smoothing']):.1f}",
                "signal": f"{group['signal']:.1%}",
            }
            for group in groups
        )
        strongest = ", ".join(f"{'*'.join(g['columns'])} {g['signal']:.1%}" for g in groups[:3])
        cells = sum(group["cells"] for group in groups)
        return Description(
            labels.label_fact(info[self.name]),
            [f"{table.to_string(index=False)}\n{SIGNAL}"],
            f"{len(groups)} groups, {cells:,} cells; most signal in {strongest}",
        )

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        return "_features/statistics/section.html", {
            "crosses": view_crosses(model, value_names),
            "classes": len(labels.label_of(model.aggregates[self.name]).classes or ()),
            "most_classes": MOST_CLASSES,
        }

    def _with_rates(self, model: ModelRecord, engine: Engine) -> ModelRecord:
        aggregate = model.aggregates[self.name]
        crosses, (mean, variance) = aggregate.spec.crosses, aggregate.moments()
        step = partial(measure, labels.label_of(aggregate), mean.tolist())
        measured = engine.collect([Work(aggregate.of(cross).apart, step) for cross in crosses])
        groups, parameters = [], {}
        for cross, tables in zip(crosses, measured, strict=True):
            cells, *spread = add_up(tables).sums[0]
            m = rounded(smoothing(np.array(spread), variance))
            parameters[cross] = m.tolist()
            groups.append(
                {
                    "columns": [model.columns[at] for at in cross],
                    "cells": int(cells),
                    "smoothing": m.round(2).tolist(),
                    "signal": round(_signal(aggregate, cross, m), 5),
                }
            )
        formula = Rates(aggregate, {"mean": mean.tolist()})
        info = labels.describe_target(aggregate) | {"mean": mean.tolist(), "groups": groups}
        part = Part(keyed_blocks(formula, aggregate, parameters), formula)
        return model.with_part(self.name, part, {self.name: info})


def warn_about_folds(request: Request) -> None:
    """Of the first family that sums by fold."""
    folding, columns = request.folding, request.columns
    if request.planned or folding is None:
        return
    times = [name for name, kind in request.frame.kinds().items() if kind == "time"]
    if times and not request.settings.time_column:
        say(f"The table has a time, {times[0]!r}. {SEE_THE_FUTURE}")
    if len(columns) == 1 and folding.fold_by == columns:
        warn(
            f"The folds are a hash of {columns[0]!r} itself, so its cross-fitted rate is the "
            "same in every row. Name an id of the row in --id-column."
        )


def _without_sparse_triples(aggregate: Aggregate) -> Aggregate:
    """Those that were chosen for the user, and have more possible combinations than rows."""
    spec = aggregate.spec
    if not spec.options["is_chosen"] or all(len(cross) < 3 for cross in spec.crosses):
        return aggregate
    sizes = [aggregate.of((at,)).apart.count_keys() for at in range(len(spec.columns))]
    crosses = tuple(
        cross
        for cross in spec.crosses
        if len(cross) < 3 or math.prod(sizes[at] for at in cross) <= aggregate.rows
    )
    return aggregate.with_spec(replace(spec, crosses=crosses))


def _signal(aggregate: Aggregate, cross: Cross, m: Doubles) -> float:
    """By how much the cross-fitted rates lower the squared error of the mean, on a sample."""
    label, (mean, variance) = labels.label_of(aggregate), aggregate.moments()
    tables, share = aggregate.of(cross).apart.sample()
    table: Table = add_up(tables)
    n, s = label.split(table.sums)
    other_n, other_s = label.split(table.totals().take(table.owners, axis=0) - table.sums)
    rates = (other_s + m * mean) / (other_n + m)
    gain = share * ((rates - mean) * (2 * s - n * (rates + mean))).sum()
    return float(gain / (label.split(aggregate.totals)[0].sum() * variance.sum()))
