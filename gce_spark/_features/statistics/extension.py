"""Add new rows' labels to a model's statistics once, or put them in their place."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gce_spark._counts.fingerprints import (
    is_among,
    is_total,
    node_hashes,
    to_text,
    weighted_sum,
)
from gce_spark._counts.record import CountsRecord, Source
from gce_spark._features.family import REMEMBERED_STEPS, Extension, Update
from gce_spark._features.repeats import is_fit
from gce_spark._features.statistics.folds import sources_of
from gce_spark._features.statistics.part import StatisticsPart
from gce_spark._features.statistics.rates import check_usable, statistics_of
from gce_spark._features.statistics.sums import LabelSums, add_sums
from gce_spark._host.messages import warn
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import FOLDS, key_hashes, mix_hashes
from gce_spark._values.keys import usual_spellings
from gce_spark.errors import InputError, SettingsError

_FEWEST_WITNESSES = 4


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


class Repeat(NamedTuple):
    """The fingerprint of some counts' labels, and what a model knows of them."""

    fingerprint: str
    is_counted: bool
    is_all: bool  # whether the model has no other labels


def recognize_labels(model: ModelRecord, counts: CountsRecord, family: str) -> Repeat:
    labels, absorbed = fingerprint_labels(counts, family), model.info.get("absorbed", [])
    is_all = is_fit(model, counts) and _have_same_totals(
        model.parts[family].aggregate, counts.aggregates[family]
    )
    is_all = is_all or is_total(labels, absorbed) or absorbed == [counts.id]
    is_counted = is_all or is_among(labels, absorbed) or counts.id in absorbed
    # Rows that were numbered in other batches are in other folds.
    held, new = model.parts[family].aggregate.numbering, counts.aggregates[family].numbering
    return Repeat(labels, is_counted, is_all and (held is None or held == new))


def fingerprint_labels(counts: CountsRecord, family: str = "statistics") -> str:
    """Of single columns' sums alone, since the crosses depend on how rows were counted."""
    counted = counts.aggregates[family]
    if counted.numbering:  # Then the folds depend on that too.
        return to_text(counted.numbering.total)
    classes, total = counted.target_spec.classes, 0
    names = key_hashes(usual_spellings(classes or ("rows", "total")))
    slots = mix_hashes([np.repeat(np.arange(FOLDS), len(names)), np.tile(names, FOLDS)])
    for vocabulary, combinations in zip(counts.vocabularies, counted.groups[1:], strict=False):
        sums = combinations.sums.reshape(len(combinations.rows), len(slots))
        if classes is None:  # Without the last bits of a total, which depend on its order.
            sums = (sums.astype(np.float32) + 0).view(np.uint32)
        total += weighted_sum(
            node_hashes(vocabulary)[combinations.nodes[:, 0]], sums.astype("u8") @ slots
        )
    return to_text(total)


def overlaps(held: LabelSums, new: LabelSums) -> bool:
    """Whether ids of `fold_by` come again, each with the very rows that it had.

    Ids that merely start afresh each day come again too, but with other rows.
    """
    ids = {witness.partition(":")[0] for witness in held.witnesses}
    again = [witness for witness in new.witnesses if witness.partition(":")[0] in ids]
    return len(again) >= _FEWEST_WITNESSES and set(again) <= set(held.witnesses)


def _have_same_totals(a: LabelSums, b: LabelSums) -> bool:
    """In each fold, and class by class, in whichever order each has its classes."""
    ours, theirs = a.groups[0].sums, b.groups[0].sums
    if ours.shape != theirs.shape:
        return False
    if a.target_spec.classes and b.target_spec.classes:
        theirs = theirs[:, :, find_classes(a.target_spec.classes, b.target_spec.classes)]
    return bool(np.allclose(ours, theirs))
