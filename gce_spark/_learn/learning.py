"""Every method ends here, in the same kind of model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from gce_spark._counts.fingerprints import fingerprint_labels, fingerprint_values
from gce_spark._counts.label_sums import LabelSums, with_sorted_classes
from gce_spark._counts.record import CountsRecord
from gce_spark._host.extras import require
from gce_spark._learn.outputs import pad_matrix
from gce_spark._learn.sketch import sketch
from gce_spark._learn.statistics.rates import check_usable, drop_sparse_triples, statistics_of
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult
from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import Vectors, vector_blocks
from gce_spark._options.groups import Training
from gce_spark._values import names
from gce_spark.errors import InputError


def check_installed(settings: Training) -> None:
    """Fail before any counting if the method cannot run here."""
    if settings.entry.needs:
        require(*settings.entry.needs, f"Method {settings.method} (unlike spectral)")
    if settings.entry.uses_torch:
        from gce_spark._learn.devices import pick_device

        pick_device(settings.device)


def learn(inputs: TrainingInput) -> ModelRecord:
    counts, settings = inputs.counts, inputs.settings
    if settings.wants_statistics and counts.sums:
        check_usable(counts.sums)
    result = _vectors(inputs) if settings.wants_vectors else TrainingResult([])
    chosen = {**settings.of(Training), "task": settings.task, "features": settings.features}
    chosen["normalization"] = settings.normalization_for(counts.info["settings"])
    info = {
        "settings": {**counts.info["settings"], **chosen, **result.settings},
        "source": counts.info["source"],
        "rows": counts.rows,
        "pairs": counts.pairs.size,
        "dropped_share": counts.dropped_share,
        "training": result.record,
    }
    info |= {key: counts.info[key] for key in ("types", "zones") if key in counts.info}
    parts = inputs.parts or [counts]
    info["fitted"] = [fingerprint_values(p, with_pairs=settings.wants_vectors) for p in parts]
    super_nodes = result.super_nodes
    if super_nodes is None:
        super_nodes = np.full(counts.offsets[-1], -1, np.int32)
    blocks = vector_blocks(counts.vocabularies, result.matrices) if result.matrices else ()
    model = ModelRecord(counts.vocabularies, blocks, info, super_nodes, sketch(counts))
    if not settings.wants_statistics or counts.sums is None:
        return model
    info["absorbed"] = list(map(fingerprint_labels, parts))
    sources = info["source"] if isinstance(info["source"], list) else [info["source"]]
    sums = with_sorted_classes(drop_sparse_triples(counts.sums, counts.vocabularies))
    return with_statistics(model, sums, sources)


def with_statistics(model: ModelRecord, sums: LabelSums, sources: list[Any]) -> ModelRecord:
    """The model's vectors, followed by the statistics of these sums."""
    blocks, described = statistics_of(sums, model.vocabularies)
    vectors = [block for block in model.blocks if isinstance(block, Vectors)]
    info = model.info | {"statistics": described | {"sources": sources}}
    model = replace(model, blocks=(*vectors, *blocks), info=info, sums=sums)
    if twice := names.repeated(block.name for block in model.blocks):
        raise InputError(f"Two parts of the output would be named {twice!r}. Rename that column.")
    return model


def _vectors(inputs: TrainingInput) -> TrainingResult:
    counts, settings = inputs.counts, inputs.settings
    if not settings.entry.supervised:
        _check_varied(counts)
    learner: Callable[[TrainingInput], TrainingResult] = resolve_name(
        f"{__package__}.{settings.entry.learner}"
    )
    result = learner(inputs)
    if counts.basket_spec:
        result = replace(result, matrices=_without_isolated(result.matrices, counts))
    if not settings.pad:
        return result
    return replace(
        result, matrices=list(map(pad_matrix, result.matrices, settings.dims_of(counts.columns)))
    )


def _without_isolated(matrices: Sequence[Floats], counts: CountsRecord) -> list[Floats]:
    """Values that only ever occur alone would all share one vector, as if they were alike."""
    has_pairs = np.zeros(counts.offsets[-1], bool)
    has_pairs[counts.pairs.first] = has_pairs[counts.pairs.second] = True
    kept = []
    for v, matrix, start in zip(counts.vocabularies, matrices, counts.offsets, strict=False):
        own = has_pairs[start : start + len(v)]
        kept.append(np.where(np.append(own, own[-1] or not v.has_rare)[:, None], matrix, 0))
    return kept


def _check_varied(counts: CountsRecord) -> None:
    if max(counts.sizes.values()) == 1:
        raise InputError(
            "Every column is constant, so there is nothing to learn. Choose other columns, "
            "or lower min_count if it has made every value rare."
        )
