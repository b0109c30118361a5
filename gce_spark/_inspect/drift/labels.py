"""How far the label's rates have moved."""

from __future__ import annotations

import numpy as np

from gce_spark._counts.label_sums import GroupSums, LabelSums, add_sums
from gce_spark._counts.record import CountsRecord
from gce_spark._learn.statistics.rates import by_output, moments
from gce_spark._model.record import ModelRecord

_WELL_SEEN = 20
_SURE = 5  # standard errors


def label_shifts(model: ModelRecord, counts: CountsRecord) -> list[float]:
    """For each column, the root mean square change in its values' rates, less what chance gives.

    It is in standard deviations of the label, and NaN where there are no labels to compare.
    """
    if model.sums is None or counts.sums is None:
        return [np.nan] * len(model.columns)
    old, new = (model.sums, model.vocabularies), (counts.sums, counts.vocabularies)
    # Each with the other's classes, and numbered as the model is.
    then = add_sums([old, (new[0].emptied(), new[1])], model.vocabularies)
    now = add_sums([(old[0].emptied(), old[1]), new], model.vocabularies)
    return [
        _shift(then, then.groups[at], now.groups[at]) for at in range(1, len(model.columns) + 1)
    ]


def _shift(sums: LabelSums, then: GroupSums, now: GroupSums) -> float:
    _, before, after = np.intersect1d(then.nodes[:, 0], now.nodes[:, 0], return_indices=True)
    (n, s), (m, t) = (
        (part.sum(axis=1) for part in by_output(cells, sums)[:2])
        for cells in (then.take(before), now.take(after))
    )
    kept = (n >= _WELL_SEEN) & (m > 0)
    if not kept.any():
        return np.nan
    n, s, m, t = n[kept], s[kept], m[kept], t[kept]
    change = np.square(t / m[:, None] - s / n[:, None]).sum(axis=1) / moments(sums)[1].sum()
    chance = 1 + m / n
    excess = (m * change - chance).sum()
    return (
        float(np.sqrt(excess / m.sum())) if excess > _SURE * np.sqrt(2 * chance @ chance) else 0.0
    )
