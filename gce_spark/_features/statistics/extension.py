"""Add new rows' labels to a model's statistics, or put them in their place."""

from __future__ import annotations

from gce_spark._counts.info import Source
from gce_spark._features.family import REMEMBERED_STEPS, Extension, Update
from gce_spark._features.statistics.cross_fitting import sources_of
from gce_spark._features.statistics.part import StatisticsPart
from gce_spark._features.statistics.rates import check_usable, statistics_of
from gce_spark._features.statistics.repeats import fingerprint_labels, overlaps, recognize_labels
from gce_spark._features.statistics.sums import LabelSums, add_sums
from gce_spark._host.messages import warn
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark.errors import InputError, SettingsError


def with_statistics(
    model: ModelRecord, sums: LabelSums, sources: list[Source], absorbed: list[str]
) -> ModelRecord:
    blocks, info = statistics_of(sums, model.vocabularies, sources)
    part = StatisticsPart(tuple(blocks), sums)
    return model.with_part(part, {"absorbed": absorbed, "statistics": info})


def extend_statistics(extension: Extension) -> Update:
    refresh = choose_refresh(extension, "statistics")

    def apply(model: ModelRecord) -> ModelRecord:
        return with_statistics(model, *refresh_sums(model, extension, refresh, "statistics"))

    return Update(apply, refresh != "keep")


def choose_refresh(extension: Extension, family: str) -> str:
    """What was asked for, unless it has been done already, as when a task is retried."""
    base, counts, settings = extension.base, extension.counts, extension.settings
    if family not in counts.aggregates:
        return "keep"
    repeat = recognize_labels(base, counts, family)
    if repeat.is_counted if settings.refresh == "add" else repeat.is_all:
        return "keep"
    if settings.refresh != "add":
        return settings.refresh
    fix = "Give only the new rows, or pass --refresh replace with all of them, or --refresh keep."
    if extension.may_overlap and "refresh" not in settings.model_fields_set:
        why = "Some periods come again" if settings.remember else "remember is off"
        raise SettingsError(
            f"{why}, so these rows may overlap earlier ones, whose labels would count "
            f"twice. {fix} If none overlap, pass --refresh add."
        )
    if overlaps(base.parts[family].aggregate, counts.aggregates[family]):
        warn(
            f"Going by fold_by, some of these rows were counted before, and now count twice. {fix}"
        )
    return "add"


def refresh_sums(
    model: ModelRecord, extension: Extension, refresh: str, family: str
) -> tuple[LabelSums, list[Source], list[str]]:
    """A family's sums in the grown model, with the sources and fingerprints of their rows."""
    base, counts = extension.base, extension.counts
    held: LabelSums = base.parts[family].aggregate
    parts = [(held, base.vocabularies)]
    sources, absorbed = sources_of(base, family), base.info.get("absorbed", [])
    if refresh == "replace":  # Empty sums stand in for the old, to keep their classes and groups.
        parts = [(held.empty_like(), base.vocabularies)]
        sources, absorbed = [], []
    if refresh != "keep":
        parts.append((counts.aggregates[family], counts.vocabularies))
        sources = [*sources, counts.info["source"]]
        absorbed = [*absorbed, *(fingerprint_labels(part, family) for part in extension.batches)]
    sums = add_sums(parts, model.vocabularies)
    old, new = held.target_spec, sums.target_spec
    if (new.classes, new.groups) != (old.classes, old.groups):
        added = [repr(name) for name in new.classes or () if name not in (old.classes or ())]
        cause = (
            f"have a class that the model lacks ({names.listing(added)})"
            if added
            else "were counted without one of the model's groups"
        )
        raise InputError(
            f"The new rows {cause}, so the features would change. Fit anew, or pass --refresh keep."
        )
    check_usable(sums)
    if (sums.groups[0].sums.sum(axis=(0, 1)) == 0).any() and new.classes:
        raise InputError("The new rows lack one of the model's classes. Pass --refresh add.")
    return sums, sources[-REMEMBERED_STEPS:], absorbed[-REMEMBERED_STEPS:]
