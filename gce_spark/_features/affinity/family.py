"""Affinity as a family. It sums a label by fold as statistics do, and shares their checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from gce_spark._counts.record import CountsRecord, changed_between_passes
from gce_spark._features import labels
from gce_spark._features.affinity.fitting import extend_affinity, fit_affinity, leading_family
from gce_spark._features.affinity.job import SumPairs, assign_pair_nodes
from gce_spark._features.affinity.part import GAIN, gains, why_no_pair
from gce_spark._features.affinity.sums import AffinitySums, add_pairs, join_sums
from gce_spark._features.family import Extension, Findings, NewRows, Request, Update, values_alone
from gce_spark._features.statistics.family import StatisticsFamily
from gce_spark._features.statistics.job import SumLabels
from gce_spark._features.statistics.kernel import NEW_CLASS, assign_nodes
from gce_spark._features.statistics.sums import TargetSpec, add_sums
from gce_spark._host.messages import say, warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting, Drifting
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Cross, Vocabulary
from gce_spark.errors import InputError, SettingsError

_MOST_PAIRED = 9  # columns
_SAMPLE_ROWS = 20_000
_AFFORDABLE_SUMS, _AFFORDABLE_VALUES = 4_000_000, 300_000
_NO_BUDGET = 10**12  # of combinations, so that no value's sums are dropped


class AffinityFamily(StatisticsFamily):
    """Beside statistics, it leaves to them what both would say of the label."""

    name, title = "affinity", "affinity features"
    options = ("fold_by", "affinity_pairs", "max_affinity_sums")
    needs_every_value = True

    def check(self, settings: Counting) -> None:
        if not settings.label:
            raise SettingsError("Affinity needs a label. Name the column to predict in --label.")
        super().check(settings)

    def aggregate(self, request: Request, counts: CountsRecord | None) -> CountsRecord:
        like = request.like.parts[self.name].aggregate if request.like else None
        given = counts.vocabularies if counts else None
        pairs = list(like.pairs) if like else list_candidates(request, given)
        if counts and not (pairs or like or request.settings.names_features):
            return counts
        vocabularies, sums = sum_pairs_of_rows(request, pairs, given, like)
        counts = counts or values_alone(vocabularies, request.frame.rows)
        return counts.with_aggregate(self.name, sums)

    def merge(
        self,
        parts: Sequence[CountsRecord],
        vocabularies: Sequence[Vocabulary],
        max_cells: int | None,
    ) -> AffinitySums:
        own = [(part.aggregates[self.name], part.vocabularies) for part in parts]
        labels = add_sums(own, vocabularies)
        pairs = add_pairs(own, vocabularies, labels.target_spec.classes)
        if any(len(sums.pairs) > len(pairs) and not sums.is_optional for sums, _ in own):
            warn(
                "The counts have different pairs for affinity, and only those that all have are "
                "kept. Name the same --affinity-pairs when counting each part."
            )
        is_named = any(sums.is_named for sums, _ in own)
        return replace(own[0][0].with_labels(labels, pairs), is_named=is_named)

    def warn_about(self, counts: CountsRecord) -> None:
        if "statistics" not in counts.aggregates:
            super().warn_about(counts)

    def warn_of_overlap(self, parts: Sequence[CountsRecord]) -> None:
        if not all("statistics" in part.aggregates for part in parts):
            super().warn_of_overlap(parts)

    def check_counts(self, counts: CountsRecord) -> None:
        super().check_counts(counts)
        sums: AffinitySums = counts.aggregates[self.name]
        if not (sums.has_entries or sums.is_optional):
            raise InputError(
                "Affinity has no pair of values to learn from. Lower min_count if it has made a "
                "column's values rare, and count every part with the same --affinity-pairs."
            )

    def finalize(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        return fit_affinity(model, inputs)

    def settings_of(self, model: ModelRecord) -> dict[str, Any]:
        sums: AffinitySums = model.parts[self.name].aggregate
        pairs = [[model.columns[at] for at in pair] for pair in sums.pairs]
        return {
            "label": sums.target_spec.label,
            "fold_by": list(sums.target_spec.fold_by),
            "affinity_pairs": pairs if sums.is_named else None,
            "max_affinity_sums": sums.max_sums,
        }

    def can_count(self, model: ModelRecord, rows: NewRows) -> bool:
        return leading_family(model) == self.name and super().can_count(model, rows)

    def takes(self, model: ModelRecord, rows: NewRows, given: ForExtend) -> bool:
        if isinstance(rows, CountsRecord) and given.refresh != "keep":
            labelled, own = {"statistics", self.name} & {*rows.aggregates}, {leading_family(model)}
            if labelled and not labelled >= own | {self.name}:
                raise SettingsError(
                    "These counts lack some of the model's label sums. Count with --features "
                    f"{','.join(model.parts)}."
                )
        if leading_family(model) == self.name:
            return super().takes(model, rows, given)
        return given.refresh != "keep" and super().can_count(model, rows)

    def has_counted(
        self, model: ModelRecord, counts: CountsRecord, settings: ForExtend
    ) -> bool | None:
        is_leading = leading_family(model) == self.name
        return super().has_counted(model, counts, settings) if is_leading else None

    def extend(self, extension: Extension) -> Update:
        return extend_affinity(extension)

    def check_drift(self, model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Findings:
        is_leading = leading_family(model) == self.name
        return super().check_drift(model, counts, limits) if is_leading else Findings()

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        pairs = gains(model).to_dict("records")
        variables = {"affinity": pairs, "affinity_note": GAIN if pairs else why_no_pair(model)}
        return "_features/affinity/section.html", variables


def sum_pairs_of_rows(
    request: Request,
    pairs: Sequence[Cross],
    vocabularies: Sequence[Vocabulary] | None,
    like: AffinitySums | None,
) -> tuple[list[Vocabulary], AffinitySums]:
    """`like` gives the task."""
    frame, columns, settings = request.frame, request.columns, request.settings
    label, *fold_by = names.resolve([str(settings.label), *settings.fold_by], frame.columns)
    task, known = settings.task, (like.target_spec.classes or ()) if like else ()
    if like:
        task = "regression" if like.target_spec.classes is None else "classification"
    (cells,) = pandas_cells(frame.head([label], labels.HEAD_ROWS), [label])
    seen, groups = set(cells.present_keys()), labels.all_crosses(len(columns), pairs)
    while True:  # Again if the first rows lacked a class.
        classes = labels.classes_of(seen, known, label, task)
        spec = TargetSpec(label, classes, tuple(fold_by), groups, _NO_BUDGET)
        job = SumPairs(SumLabels(columns, spec, request.id_columns), settings.max_affinity_sums)
        found = request.with_ids.run(job, min(frame.rows * max(len(pairs), 1), job.max_sums))
        new = {str(k) for keys in found.values.keys if keys.column == NEW_CLASS for k in keys.keys}
        if not new:
            break
        seen |= new
    of_values = replace(spec, groups=groups[: len(columns) + 1])
    counted, sums = assign_nodes(found.values, columns, of_values, settings.limits, vocabularies)
    if {found.rows, int(counted[0].counts.sum())} != {frame.rows}:
        raise changed_between_passes()
    entries = assign_pair_nodes(found.entries, spec, counted)
    sums = replace(sums, numbering=request.numbering)
    is_named, is_optional = bool(settings.affinity_pairs), not settings.names_features
    return counted, join_sums(sums, entries, is_named, job.max_sums, is_optional and not is_named)


def list_candidates(request: Request, vocabularies: Sequence[Vocabulary] | None) -> list[Cross]:
    """The named pairs, or else all pairs of the columns that have most values."""
    columns, named = request.columns, request.settings.affinity_pairs
    if named:
        found = {tuple(sorted({names.position(name, columns) for name in pair})) for pair in named}
        if any(len(pair) != 2 for pair in found):
            raise SettingsError("Each of affinity_pairs is two different columns, as user*item.")
        return sorted(found)
    if vocabularies and not request.settings.names_features:
        return _affordable_pairs(request, list(map(len, vocabularies)))
    paired = list(range(len(columns)))
    if len(columns) > _MOST_PAIRED:
        drawn = pandas_cells(request.frame.sample(columns, _SAMPLE_ROWS, 0), columns)
        sizes = np.array([len(np.unique(cells.codes)) for cells in drawn])
        paired = sorted(np.argsort(-sizes, kind="stable")[:_MOST_PAIRED].tolist())
        shown = ", ".join(columns[at] for at in paired)
        say(f"Affinity tries the pairs of the columns with most values: {shown}")
    return list(combinations(paired, 2))


def _affordable_pairs(request: Request, sizes: Sequence[int]) -> list[Cross]:
    """Affinity that nobody asked for must be cheap. The pairs with most combinations come first."""
    frame, label = request.frame, str(request.settings.label)
    (cells,) = pandas_cells(frame.sample([label], _SAMPLE_ROWS, 0), [label])
    classes = labels.classes_of(cells.present_keys(), (), label, request.settings.task) or ()
    outputs = len(classes) if len(classes) > 2 else 1
    paired = sorted(np.argsort(np.negative(sizes), kind="stable")[:_MOST_PAIRED].tolist())
    pairs = sorted(combinations(paired, 2), key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    slots = FOLDS * max(len(classes), 1)
    costs = np.cumsum([min(frame.rows, slots * sizes[a] * sizes[b]) * outputs for a, b in pairs])
    budget = min(_AFFORDABLE_SUMS, request.settings.max_affinity_sums)
    found = (
        [] if sum(sizes) > _AFFORDABLE_VALUES else pairs[: costs.searchsorted(budget, side="right")]
    )
    if pairs and not found:
        say("Affinity is not tried on so large a table. For that, ask for it in features.")
    return sorted(found)
