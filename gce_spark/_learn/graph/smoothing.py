"""What loss `smoothed` does after training. The numbers were chosen on benchmarks/panel.py."""

from __future__ import annotations

import numpy as np
import scipy.sparse as sp
import torch
from torch.nn.functional import normalize

from gce_spark._learn.graph.bands import BandedMatrix
from gce_spark._learn.graph.device_start import centre
from gce_spark._learn.graph.weights import Graph
from gce_spark._learn.training_io import Floats

_STEPS = 2
_START_WEIGHT = 0.7
_NOISE = 1e-4  # A unit vector that is this near to its column's mean differs by rounding alone.


def smooth(graph: Graph, vectors: Floats, weights: sp.csr_matrix, device: torch.device) -> Floats:
    """Move each vector halfway to its partners: U ← unit(PU), then U ← unit(U + unit(WU)).

    Without the centring P, each step would add more of what all values of a column share.
    """
    matrix, current = BandedMatrix(weights, device), torch.from_numpy(vectors.copy()).to(device)
    for _ in range(_STEPS):
        before = normalize(centre(graph, current), eps=_NOISE)
        for rows, pulls in matrix.products(before):
            current[rows] = normalize(before[rows] + normalize(pulls))
    return current.cpu().numpy()


def join_with_start(graph: Graph, vectors: Floats, start: Floats) -> Floats:
    """Side by side, for each column's principal components to choose from.

    Training finds a value's closest ties, and wears away some broad ones that the start has.
    """
    joined = graph.centre(np.hstack([vectors, start]))
    for half, weight in zip(np.hsplit(joined, 2), (1, _START_WEIGHT), strict=True):
        for span in graph.spans:
            spread = np.sqrt(np.einsum("nh,nh->n", half[span], half[span]).mean())
            half[span] *= weight / max(spread, 1e-12)
    return joined
