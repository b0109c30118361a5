"""Every method ends here, in the same kind of model."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._host.extras import require
from gce_spark._learn.lesson import Learned, Lesson
from gce_spark._learn.outputs import padded
from gce_spark._learn.sketch import sketch
from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import vector_blocks
from gce_spark._options.groups import Training
from gce_spark.errors import InputError


def check_installed(settings: Training) -> None:
    """Fail before any counting if the method cannot run here."""
    if settings.entry.needs:
        require(*settings.entry.needs, f"Method {settings.method} (unlike spectral)")
    if settings.entry.uses_torch:
        from gce_spark._learn.devices import pick_device

        pick_device(settings.device)


def learn(lesson: Lesson) -> ModelRecord:
    counts, settings = lesson.counts, lesson.settings
    if not settings.entry.supervised:
        _check_varied(counts)
    learner: Callable[[Lesson], Learned] = resolve_name(f"{__package__}.{settings.entry.learner}")
    learned = learner(lesson)
    matrices = list(learned.matrices)
    if settings.pad:
        matrices = list(map(padded, matrices, settings.dims_of(counts.columns)))
    info = {
        "settings": {**counts.info["settings"], **settings.of(Training), **learned.settings},
        "source": counts.info["source"],
        "rows": counts.rows,
        "pairs": counts.pairs.size,
        "dropped_share": counts.dropped_share,
        "training": learned.record,
    }
    if "zones" in counts.info:
        info["zones"] = counts.info["zones"]
    super_nodes = learned.super_nodes
    if super_nodes is None:
        super_nodes = np.full(counts.offsets[-1], -1, np.int32)
    blocks = vector_blocks(counts.vocabularies, matrices)
    return ModelRecord(counts.vocabularies, blocks, info, super_nodes, sketch(counts))


def _check_varied(counts: CountsRecord) -> None:
    if max(counts.sizes.values()) == 1:
        raise InputError(
            "Every column is constant, so there is nothing to learn. Choose other columns, "
            "or lower min_count if it has made every value rare."
        )
