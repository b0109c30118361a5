"""Run the method that was asked for, and shape what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._host.environment import require
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult, pad_matrix
from gce_spark._options.groups import Training
from gce_spark.errors import InputError


def check_installed(settings: Training) -> None:
    """Fail before any counting if the method cannot run here."""
    if settings.entry.needs:
        require(*settings.entry.needs, f"Method {settings.method} (unlike spectral)")
    if settings.entry.uses_torch:
        from gce_spark._learn.devices import pick_device

        pick_device(settings.device)


def train_vectors(inputs: TrainingInput) -> TrainingResult:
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
    dims, fits = settings.dims_of(counts.columns), (result.matrices, *result.out_of_fold)
    matrices, *out_of_fold = (list(map(pad_matrix, own, dims)) for own in fits)
    return replace(result, matrices=matrices, out_of_fold=out_of_fold)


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
