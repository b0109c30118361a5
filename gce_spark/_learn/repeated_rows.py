"""Whether a model has counted some rows before."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gce_spark._counts.fingerprints import (
    fingerprint_labels,
    fingerprint_values,
    is_among,
    is_total,
)
from gce_spark._counts.label_sums import LabelSums
from gce_spark._counts.record import CountsRecord
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._values.digest import content_id

_FEWEST_WITNESSES = 4


class Repeat(NamedTuple):
    """Some counts' fingerprints, and what a model knows of them."""

    values: str
    labels: str | None
    has_values: bool
    has_labels: bool
    has_no_other_labels: bool


def recognize(model: ModelRecord, counts: CountsRecord) -> Repeat:
    counted, absorbed = model.info.get("counted", []), model.info.get("absorbed", [])
    values, is_fit = (
        fingerprint_values(counts, with_pairs=bool(model.matrices)),
        _is_fit(model, counts),
    )
    has_values = is_fit or is_among(values, [*model.info.get("fitted", []), *counted])
    if any(len(text) == SHORT_ID for text in counted):  # As release 0.1.0 noted them.
        has_values |= content_id(counts.vocabularies, counts.pairs)[:SHORT_ID] in counted
    if not (counts.sums and model.sums):
        return Repeat(values, None, has_values, False, False)
    labels = fingerprint_labels(counts)
    old, new = (np.sort(sums.groups[0].sums) for sums in (model.sums, counts.sums))
    is_all = is_fit and old.shape == new.shape and np.allclose(old, new)
    is_all = is_all or is_total(labels, absorbed) or absorbed == [counts.id]
    has_labels = is_all or is_among(labels, absorbed) or counts.id in absorbed
    return Repeat(values, labels, has_values, has_labels, is_all)


def overlaps(held: LabelSums, new: LabelSums) -> bool:
    """Whether ids of `fold_by` come again, each with the very rows that it had.

    Ids that merely start afresh each day come again too, but with other rows.
    """
    ids = {witness.partition(":")[0] for witness in held.witnesses}
    again = [witness for witness in new.witnesses if witness.partition(":")[0] in ids]
    return len(again) >= _FEWEST_WITNESSES and set(again) <= set(held.witnesses)


def _is_fit(model: ModelRecord, counts: CountsRecord) -> bool:
    """Whether these are the rows of the fit, which has no fingerprint of values that it folded."""
    return (model.parent, model.info["rows"]) == (None, counts.rows) and all(
        np.array_equal(old.counts[:size], seen.counts[:size]) and old.values == seen.values[:size]
        for old, seen in zip(model.vocabularies, counts.vocabularies, strict=True)
        for size in [len(old.values)]
    )
