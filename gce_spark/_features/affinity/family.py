"""Affinity as a family. It sums a label by fold as statistics do, and shares their checks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gce_spark._counts.record import CountsRecord
from gce_spark._features.affinity.aggregation import list_candidates, sum_pairs_of_rows
from gce_spark._features.affinity.fitting import extend_affinity, fit_affinity, leading_family
from gce_spark._features.affinity.part import GAIN, gains, why_no_pair
from gce_spark._features.affinity.sums import AffinitySums, add_pairs
from gce_spark._features.family import Extension, Findings, NewRows, Request, Update, values_alone
from gce_spark._features.statistics.family import StatisticsFamily
from gce_spark._features.statistics.sums import add_sums
from gce_spark._host.messages import warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Counting, Drifting
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError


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
