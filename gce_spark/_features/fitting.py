"""From counts to a model, through each family in turn."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gce_spark._counts.fingerprints import fingerprint_values
from gce_spark._counts.info import ModelInfo
from gce_spark._features.family import families
from gce_spark._learn.sketch import sketch
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import ModelRecord
from gce_spark._model.registry import part_types
from gce_spark._options.groups import Training


def learn(inputs: TrainingInput) -> ModelRecord:
    counts, settings = inputs.counts, inputs.settings
    wanted = families({*settings.features} & {*counts.families})
    for family in wanted:
        family.check_counts(counts)
    chosen = {**settings.of(Training), "task": settings.task}
    chosen["normalization"] = settings.normalization_for(counts.info["settings"])
    with_pairs = any(part_types()[family.name].uses_pairs for family in wanted)
    info: ModelInfo = {
        **counts.info,
        "settings": counts.info["settings"] | chosen,
        "rows": counts.rows,
        "pairs": counts.pairs.size,
        "dropped_share": counts.dropped_share,
        "training": {},
        "fitted": [fingerprint_values(p, with_pairs=with_pairs) for p in inputs.parts or [counts]],
    }
    super_nodes = np.full(counts.offsets[-1], -1, np.int32)
    model = ModelRecord(counts.vocabularies, {}, info, super_nodes, sketch(counts))
    for family in wanted:
        model = family.finalize(model, inputs)
    recorded = model.info["settings"] | {"features": list(model.parts)}
    return replace(model, info=model.info | {"settings": recorded})
