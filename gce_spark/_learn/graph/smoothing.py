"""Move each trained vector toward the values that it occurs with."""

from __future__ import annotations

from gce_spark._counts.record import CountsRecord
from gce_spark._learn.graph.weights import weigh_pairs
from gce_spark._learn.training_io import Floats
from gce_spark._model.block import unit_rows

STEPS = 2


def smooth(vectors: Floats, counts: CountsRecord) -> Floats:
    """U ← unit(U + unit(WU)), twice, with W = max(0, log(c/e))·log(1 + c).

    Training sees only each value's strongest edges. W has every pair that is more frequent than
    chance, the held-out ones too. A value without such a pair stays where it is.
    """
    upper = weigh_pairs(counts, "smoothing")
    upper.eliminate_zeros()
    for _ in range(STEPS):
        vectors = unit_rows(vectors + unit_rows(upper @ vectors + upper.T @ vectors))
    return vectors
