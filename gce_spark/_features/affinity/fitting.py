"""Affinity's part of a new model, and of an extended one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gce_spark._counts.info import AffinityInfo, Source
from gce_spark._features.affinity import vectors
from gce_spark._features.affinity.blocks import Effects
from gce_spark._features.affinity.pair_choice import Fitted, PairFit, choose_pairs, least_gain
from gce_spark._features.affinity.part import NO_PAIR, AffinityPart
from gce_spark._features.affinity.ridge import fit_effects
from gce_spark._features.affinity.sums import NO_ENTRIES, AffinitySums, add_pairs
from gce_spark._features.family import Extension, Update
from gce_spark._features.statistics.extension import choose_refresh, refresh_sums
from gce_spark._features.statistics.repeats import fingerprint_labels
from gce_spark._host.messages import warn
from gce_spark._host.progress import say
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import ModelRecord
from gce_spark.errors import InputError

FAMILY = AffinityPart.family


def leading_family(model: ModelRecord) -> str:
    """The one that remembers which labels were counted. Both must always hold the same rows."""
    return "statistics" if "statistics" in model.parts else FAMILY


def fit_affinity(model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
    sums: AffinitySums = inputs.counts.aggregates[FAMILY]
    is_optional = sums.is_optional and not inputs.settings.names_features
    if is_optional and (not sums.has_entries or max(model.sizes.values()) == 1):
        return model
    if is_optional and not inputs.settings.options_of_vectors:
        # It needs no torch, and its vectors serve affinity as well.
        inputs = replace(inputs, settings=inputs.settings.model_copy(update={"method": "spectral"}))
    without = model
    if "vectors" in model.parts:
        unit = vectors.vectors_of_model(model)
    else:
        result = vectors.train_on_pairs(sums, inputs)
        unit = list(map(vectors.unit_vectors, result.matrices, model.vocabularies))
        settings = model.info["settings"] | result.settings
        model = replace(model, info=model.info | {"settings": settings, "training": result.record})
    chosen = choose_pairs(model, sums, unit)
    if is_optional and not chosen:
        say("Affinity is left out, since it lowers no pair's out-of-fold error.")
        return without
    _announce(chosen, sums, model.columns)
    kept = {fitted.block.columns: sums.pairs[fitted.block.columns] for fitted in chosen}
    source = model.info["source"]
    absorbed = [fingerprint_labels(part, FAMILY) for part in inputs.parts or [inputs.counts]]
    sources = source if isinstance(source, list) else [source]
    return _with_affinity(model, replace(sums, pairs=kept), chosen, sources, absorbed)


def _announce(chosen: Sequence[Fitted], sums: AffinitySums, columns: Sequence[str]) -> None:
    shown = [
        f"{'*'.join(columns[at] for at in block.columns)} "
        + (f"gains {gain:.1%}" if gain > least_gain(sums) else "does not help")
        for block, gain in chosen
    ]
    if shown:
        say(f"Affinity: {', '.join(shown)}")
    else:
        warn(f"{NO_PAIR} Drop affinity from features, or force a pair with --affinity-pairs.")


def extend_affinity(extension: Extension) -> Update:
    refresh = choose_refresh(extension, leading_family(extension.base))
    return Update(lambda model: _refit(model, extension, refresh), refresh != "keep")


def _refit(model: ModelRecord, extension: Extension, refresh: str) -> ModelRecord:
    """The same pairs and the same old vectors, with weights from all the sums."""
    base, counts = extension.base, extension.counts
    part: Any = base.parts[FAMILY]
    held: AffinitySums = part.aggregate
    labels, sources, absorbed = refresh_sums(model, extension, refresh, FAMILY)
    if refresh == "replace":
        held = replace(held, pairs=dict.fromkeys(held.pairs, NO_ENTRIES))
    parts = [(held, base.vocabularies)]
    if refresh != "keep":
        parts.append((counts.aggregates[FAMILY], counts.vocabularies))
    pairs = add_pairs(parts, model.vocabularies, labels.target_spec.classes)
    if lost := sorted(held.pairs.keys() - pairs.keys()):
        shown = ",".join("*".join(model.columns[at] for at in pair) for pair in lost)
        raise InputError(f"These counts lack a pair of the model's. Add {shown} to affinity_pairs.")
    sums, fitted = held.with_labels(labels, pairs), []
    for block in part.pair_blocks:
        a, b = block.columns
        both = vectors.grow_vectors(block, pairs[a, b], base.vocabularies, model.vocabularies)
        fitted.append(PairFit(model, sums, (a, b), both).fit())
    return _with_affinity(model, sums, fitted, sources, absorbed)


def _with_affinity(
    model: ModelRecord,
    sums: AffinitySums,
    fitted: Sequence[Fitted],
    sources: list[Source],
    absorbed: list[str],
) -> ModelRecord:
    effects = (
        Effects(f"{v.name}_effect", (at,), fit_effects(sums, at, len(v)))
        for at, v in enumerate(model.vocabularies)
    )
    spec = sums.target_spec
    info: AffinityInfo = {
        "label": spec.label,
        "classes": None if spec.classes is None else list(spec.classes),
        "fold_by": list(spec.fold_by),
        "pairs": [
            {"columns": [model.columns[at] for at in block.columns], "gain": round(gain, 5)}
            for block, gain in fitted
        ],
        "sources": sources,
    }
    if leading_family(model) == FAMILY:
        model = replace(model, info=model.info | {"absorbed": absorbed})
    part = AffinityPart((*effects, *(pair.block for pair in fitted)), sums)
    return model.with_part(part, {"affinity": info})
