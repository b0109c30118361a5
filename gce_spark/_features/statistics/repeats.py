"""Whether a model has summed some rows' labels before."""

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
from gce_spark._counts.record import CountsRecord
from gce_spark._features.repeats import is_fit
from gce_spark._features.statistics.sums import LabelSums
from gce_spark._model.record import ModelRecord
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import FOLDS, key_hashes, mix_hashes
from gce_spark._values.spelling import usual_spellings

_FEWEST_WITNESSES = 4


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
