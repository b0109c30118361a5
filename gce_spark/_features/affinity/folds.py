"""Statistics' check of each row's fold, for a model that has affinity and no statistics."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gce_spark._counts.pairs import run_starts
from gce_spark._features.affinity.sums import AffinitySums, PairSums
from gce_spark._features.statistics.block import Statistics
from gce_spark._features.statistics.folds import folds_of_model, has_all_rows
from gce_spark._features.statistics.sums import CrossSums, combination_codes
from gce_spark._model.folds import Folds
from gce_spark._model.record import ModelRecord
from gce_spark._values.hashing import FOLDS

_MOST_ENTRIES = 1_000_000  # of one pair: the check is sent to executors


def build_folds(model: ModelRecord, sums: AffinitySums) -> Folds:
    spec, blocks = sums.target_spec, []
    checked = replace(
        sums,
        target_spec=replace(spec, groups=(*spec.groups, *sums.pairs)),
        groups=(*sums.groups, *map(_combine, sums.pairs.values())),
        floor=1 + any(len(entries.rows) > _MOST_ENTRIES for entries in sums.pairs.values()),
    )
    no_floats = np.zeros((0, 0), np.float32)
    for cross, own in zip(checked.target_spec.groups[1:], checked.groups[1:], strict=True):
        sizes = tuple(len(model.vocabularies[at]) + 1 for at in cross)
        codes = combination_codes(list(own.nodes.T), sizes)
        blocks.append(Statistics("", cross, sizes, codes, no_floats, no_floats))
    is_complete = has_all_rows(model, sums)
    return folds_of_model(checked, blocks, model.vocabularies, is_complete=is_complete)


def _combine(entries: PairSums) -> CrossSums:
    """The rows in each fold of the combinations that end within the first entries."""
    part = entries.take(slice(_MOST_ENTRIES + 1))
    starts = run_starts(part.first.astype(np.int64) << 32 | part.second)
    if len(entries.rows) > _MOST_ENTRIES:
        part, starts = part.take(slice(starts[-1])), starts[:-1]
    places = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(part.rows)))
    by_fold = np.bincount(places * (FOLDS + 1) + part.folds, part.rows, len(starts) * (FOLDS + 1))
    rows, sums = by_fold.reshape(-1, FOLDS + 1), np.zeros((len(starts), FOLDS, 1))
    sums[:, :, 0] = rows[:, :FOLDS]
    nodes = np.column_stack([part.first[starts], part.second[starts]])
    return CrossSums(nodes, rows.sum(axis=1).astype(np.int64), sums, np.zeros(len(starts)))
