"""Statistics as a family."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import (
    Extension,
    Family,
    Findings,
    NewRows,
    Request,
    Update,
    has_column,
    values_alone,
)
from gce_spark._features.labels import warn_of_lost_crosses
from gce_spark._features.statistics.aggregation import sum_labels
from gce_spark._features.statistics.drift import compare_labels
from gce_spark._features.statistics.extension import (
    extend_statistics,
    fingerprint_labels,
    overlaps,
    recognize_labels,
    with_statistics,
)
from gce_spark._features.statistics.rates import check_usable, drop_sparse_triples
from gce_spark._features.statistics.sums import LabelSums, TargetSpec, add_sums, with_sorted_classes
from gce_spark._features.statistics.views import MOST_CLASSES, view_crosses
from gce_spark._host.messages import say, warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting, Drifting
from gce_spark._values.classes import warn_of_lookalike_classes
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

SEE_THE_FUTURE = (
    "Statistics see the future: a row's rates hold the labels of later rows too, which flatters a "
    "model that is to predict forward in time. For that, use --features temporal, which a label "
    "and a time_column give by default."
)


class StatisticsFamily(Family):
    name, title = "statistics", "label statistics"
    options = ("fold_by", "groups", "max_cells")
    fixed = ("task",)

    def check(self, settings: Counting) -> None:
        if not settings.label:
            raise SettingsError("Statistics are of a label. Name the column to predict in --label.")
        if settings.label.lower() in map(str.lower, settings.fold_by):
            raise SettingsError("The label must not decide the folds. Take it out of --fold-by.")
        if settings.time_column and not settings.is_timed:
            raise SettingsError(f"{SEE_THE_FUTURE} If the time is of no account, drop time_column.")

    def aggregate(self, request: Request, counts: CountsRecord | None) -> CountsRecord:
        if not (request.like or request.settings.time_column):
            times = [name for name, kind in request.frame.kinds().items() if kind == "time"]
            if times:
                say(f"The table has a time, {times[0]!r}. {SEE_THE_FUTURE}")
        like = self._spec(request.like) if request.like else None
        vocabularies, sums = sum_labels(request, counts.vocabularies if counts else None, like)
        counts = counts or values_alone(vocabularies, request.frame.rows)
        return counts.with_aggregate(self.name, sums)

    def merge(
        self,
        parts: Sequence[CountsRecord],
        vocabularies: Sequence[Vocabulary],
        max_cells: int | None,
    ) -> LabelSums:
        labelled = [(part.aggregates[self.name], part.vocabularies) for part in parts]
        total = add_sums(labelled, vocabularies, max_cells)
        if any(len(sums.groups) > len(total.groups) for sums, _ in labelled):
            warn_of_lost_crosses()
        return total

    def warn_about(self, counts: CountsRecord) -> None:
        sums, columns = counts.aggregates[self.name], counts.columns
        target_spec = sums.target_spec
        warn_of_lookalike_classes(target_spec.label, target_spec.classes or ())
        if sums.floor > 1:
            warn(
                f"To stay within max_cells, cells of under {sums.floor:,} rows were dropped, and "
                f"get the overall rate. {sums.cells:,} are left. Raise max_cells to keep more."
            )
        deciding = set(map(str.lower, target_spec.fold_by or columns))
        if len(columns) == 1 and deciding == {columns[0].lower()} and not sums.numbering:
            warn(
                f"The folds are a hash of {columns[0]!r} itself, so its cross-fitted rate is the "
                "same in every row. Name an id of the row in --fold-by."
            )

    def fingerprint(self, counts: CountsRecord) -> str:
        return fingerprint_labels(counts, self.name)

    def warn_of_overlap(self, parts: Sequence[CountsRecord]) -> None:
        if any(
            overlaps(*both) for both in combinations((p.aggregates[self.name] for p in parts), 2)
        ):
            warn("Two of the counts have rows in common, going by fold_by. Those count double.")

    def check_counts(self, counts: CountsRecord) -> None:
        check_usable(counts.aggregates[self.name])

    def finalize(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        counts, source = inputs.counts, model.info["source"]
        sums = drop_sparse_triples(counts.aggregates[self.name], counts.vocabularies)
        absorbed = list(map(fingerprint_labels, inputs.parts or [counts]))
        sources = source if isinstance(source, list) else [source]
        return with_statistics(model, with_sorted_classes(sums), sources, absorbed)

    def settings_of(self, model: ModelRecord) -> dict[str, Any]:
        spec = self._spec(model)
        return {"label": spec.label, "fold_by": list(spec.fold_by), "max_cells": spec.max_cells}

    def can_count(self, model: ModelRecord, rows: NewRows) -> bool:
        if isinstance(rows, CountsRecord):
            return self.name in rows.aggregates
        return has_column(rows, self._spec(model).label)

    def takes(self, model: ModelRecord, rows: NewRows, given: ForExtend) -> bool:
        if given.refresh == "keep" or self.can_count(model, rows):
            return given.refresh != "keep"
        lacking = f"There is no label {self._spec(model).label!r} in these rows or counts"
        if "refresh" in given.model_fields_set:
            raise InputError(f"{lacking}. Add it, with nulls where it is not known.")
        warn(f"{lacking}, so the statistics stay as they are.")
        return False

    def asked_to_extend(self, given: ForExtend) -> str | None:
        return "refresh" if given.refresh == "replace" else None

    def has_counted(
        self, model: ModelRecord, counts: CountsRecord, settings: ForExtend
    ) -> bool | None:
        if settings.refresh == "replace":  # Which takes all the counts.
            return False
        if settings.refresh == "keep" or self.name not in counts.aggregates:
            return None
        return recognize_labels(model, counts, self.name).is_counted

    def extend(self, extension: Extension) -> Update:
        return extend_statistics(extension)

    def check_drift(self, model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Findings:
        if self.name not in counts.aggregates:
            return Findings()
        return compare_labels(model, counts, limits.max_label_shift, self.name)

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        return "_features/statistics/section.html", {
            "crosses": view_crosses(model, value_names),
            "classes": len(self._spec(model).classes or ()),
            "most_classes": MOST_CLASSES,
        }

    def _spec(self, model: ModelRecord) -> TargetSpec:
        return model.parts[self.name].aggregate.target_spec
