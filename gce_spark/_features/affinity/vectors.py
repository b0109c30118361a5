"""The unit vectors that say which values are alike: a model's own, or ones trained for affinity."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from gce_spark._counts.pairs import Pairs, prune_pairs, sum_pairs
from gce_spark._features.affinity.blocks import Affinity
from gce_spark._features.affinity.ridge import as_matrix
from gce_spark._features.affinity.sums import AffinitySums, PairSums
from gce_spark._features.vectors.part import matrices_of
from gce_spark._learn.memory import check_memory
from gce_spark._learn.training import train_vectors
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult
from gce_spark._model.block import Matrix, unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._values.vocabulary import Vocabulary, renumbering

DIMENSIONS = 16
_PLACING_PENALTY = 1e-3  # for each value that it is learned from


def unit_vectors(matrix: Floats, vocabulary: Vocabulary) -> Matrix:
    """The leading dimensions at length 1. Rare and unseen values are like no other."""
    found = unit_rows(matrix[:, :DIMENSIONS]).astype(np.float32)
    found[vocabulary.rare :] = 0
    return found


def vectors_of_model(model: ModelRecord) -> list[Matrix]:
    return list(map(unit_vectors, matrices_of(model), model.vocabularies))


def train_on_pairs(sums: AffinitySums, inputs: TrainingInput) -> TrainingResult:
    """The rows of the pairs' entries are the co-occurrence graph."""
    counts, offsets = inputs.counts, inputs.counts.offsets
    edges = sum_pairs(
        Pairs.of(offsets[a] + entries.first, offsets[b] + entries.second, entries.rows)
        for (a, b), entries in sums.pairs.items()
    )
    edges = prune_pairs(edges, counts.vocabularies, counts.info["settings"]["max_pairs"])
    check_memory(inputs.settings, counts.columns, int(offsets[-1]), edges.size)
    graph = replace(counts, pairs=edges, has_pairs=True, basket_spec=None, totals=None)
    return train_vectors(replace(inputs, counts=graph))


def grow_vectors(
    block: Affinity, entries: PairSums, old: Sequence[Vocabulary], new: Sequence[Vocabulary]
) -> tuple[Matrix, Matrix]:
    """The block's vectors, and ones for new values that have met a value which has one."""
    kept = []
    for column, side in zip(block.columns, block.sides, strict=True):
        kept.append(np.zeros((len(new[column]) + 1, side.vectors.shape[1]), np.float32))
        kept[-1][renumbering(old[column], new[column])] = side.vectors[:-1]
    met = as_matrix(entries, entries.rows, (len(kept[0]), len(kept[1])))
    return _place(kept[0], met, kept[1]), _place(kept[1], met.T, kept[0])


def _place(own: Matrix, met: sp.spmatrix, partners: Matrix) -> Matrix:
    """A ridge regression on the old values maps the mean of a value's partners to its vector."""
    context = unit_rows(met @ partners)
    has_context, has_vector = context.any(axis=1), own.any(axis=1)
    known, wanted = has_context & has_vector, has_context & ~has_vector
    if not (known.any() and wanted.any()):
        return own
    x, y = context[known], own[known].astype(np.float64)
    centre, level = x.mean(axis=0), y.mean(axis=0)
    gram = (x - centre).T @ (x - centre) + _PLACING_PENALTY * len(x) * np.eye(x.shape[1])
    weights = np.linalg.solve(gram, (x - centre).T @ (y - level))
    placed = own.copy()
    placed[wanted] = unit_rows((context[wanted] - centre) @ weights + level)
    return placed
