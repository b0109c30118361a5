"""Whether a model has counted some rows' values before."""

from __future__ import annotations

import numpy as np

from gce_spark._counts.fingerprints import fingerprint_values, is_among
from gce_spark._counts.record import CountsRecord
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._values.vocabulary import content_id


def recognize_values(model: ModelRecord, counts: CountsRecord) -> tuple[str, bool]:
    """Their fingerprint, and whether the model knows it."""
    counted = model.info.get("counted", [])
    values = fingerprint_values(counts, with_pairs=model.uses_pairs)
    is_known = is_fit(model, counts) or is_among(values, [*model.info.get("fitted", []), *counted])
    if any(len(text) == SHORT_ID for text in counted):  # As format 1 noted them.
        is_known |= content_id(counts.vocabularies, counts.pairs)[:SHORT_ID] in counted
    return values, is_known


def is_fit(model: ModelRecord, counts: CountsRecord) -> bool:
    """Whether these are the rows of the fit, which has no fingerprint of values that it folded."""
    return (model.parent, model.info["rows"]) == (None, counts.rows) and all(
        np.array_equal(old.counts[:size], seen.counts[:size]) and old.values == seen.values[:size]
        for old, seen in zip(model.vocabularies, counts.vocabularies, strict=True)
        for size in [len(old.values)]
    )
