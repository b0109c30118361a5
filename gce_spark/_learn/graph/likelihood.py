"""Train AutoDIFFPool's network to tell each value's partners from random values.

Squared error is what the spectral start already minimises, so training on it has little to win.
Here a value's strongest edges, as a distribution T, are the target of a sampled softmax:

    loss(i) = log Σ_n exp(s·uᵢ·uₙ) − s·uᵢ·(TU)ᵢ        n: random values; U: unit vectors

An epoch is one batch of edges, and costs O(N·h·(h + edges + negatives)), whatever the graph's size.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gce_spark._host.progress import Update
from gce_spark._learn.graph.encoder import PooledEncoder
from gce_spark._learn.graph.weights import as_shares
from gce_spark._learn.training_io import Floats
from gce_spark.errors import TrainingError

CLUSTERS = 32  # With none, there is no pooling.
_NEGATIVES = 256
_HELD_SHARE, _MOST_HELD, _FEWEST_HELD = 0.02, 20_000, 200
_PATIENCE = 4


class Schedule(NamedTuple):
    epochs: int = 30
    learning_rate: float = 0.02
    batch: int = 100_000  # values, each with its edges
    scale: float = 10.0  # s. A lower one fits single edges less closely.


def short_schedule(values: int, batch: int | None) -> Schedule:
    """For loss `smoothed` on rows: eight passes over the values, in at most the usual epochs."""
    usual, batch = Schedule(), batch or values
    return Schedule(min(usual.epochs, 8 * math.ceil(values / batch)), 0.04, batch, 3.0)


class Trained(NamedTuple):
    vectors: Floats
    super_nodes: np.ndarray
    # On held-out pairs if there are enough, before each epoch and after the last.
    losses: list[float]
    best_epoch: int


def train(
    partners: sp.csr_matrix,
    start: Callable[[np.ndarray], Floats],
    schedule: Schedule,
    *,
    network: type[PooledEncoder],
    seed: int,
    device: torch.device,
    update: Update,
) -> Trained:
    """`partners` holds each value's strongest edges, with their weights.

    `start` is given the held-out pairs, [2, n], and returns the table to begin with.
    """
    random, size = np.random.default_rng(seed), partners.shape[0]
    seen, held = _hold_out(partners, random)
    del partners
    initial, connected = torch.from_numpy(start(held)), np.flatnonzero(np.diff(seen.indptr))
    encoder = network(initial, CLUSTERS, torch.Generator().manual_seed(seed)).to(device)
    encoder.connect(as_shares(seen))
    del seen, initial
    rate, (table, *weights) = schedule.learning_rate, encoder.parameters()
    optimiser = torch.optim.Adam([table], rate)
    optimiser.add_param_group({"params": weights, "lr": rate / 7})

    def drawn(nodes: np.ndarray, most: int) -> Tensor:
        return torch.from_numpy(
            nodes if len(nodes) <= most else random.choice(nodes, most, replace=False)
        ).to(device)

    judges, ends = drawn(np.arange(size), _NEGATIVES), torch.from_numpy(held).to(device)
    losses: list[float] = []
    for epoch in range(schedule.epochs + 1):
        vectors, assignment = encoder()
        batch, negatives = drawn(connected, schedule.batch), drawn(np.arange(size), _NEGATIVES)
        checked = _loss(
            schedule.scale,
            *(
                (vectors[ends[0]], vectors[ends[1]], vectors[judges])
                if held.size
                else (vectors[batch], encoder.partner_means(vectors)[batch], vectors[negatives])
            ),
        )
        losses.append(checked.item() if len(connected) else 0.0)
        if not math.isfinite(losses[-1]):
            raise TrainingError("The loss is no longer finite. Lower learning_rate.")
        best = int(np.argmin(losses))
        if best == epoch:
            kept = vectors, (assignment if CLUSTERS else vectors).argmax(dim=1)
        if epoch == schedule.epochs or epoch - best >= _PATIENCE or not len(connected):
            break
        del vectors, assignment  # Memory peaks in the backward pass.
        encoder.backward(batch, negatives, schedule.scale)
        optimiser.step()
        optimiser.zero_grad()
        update(epoch + 1, schedule.epochs)
    return Trained(kept[0].cpu().numpy(), kept[1].cpu().numpy(), losses, best)


def _loss(scale: float, anchors: Tensor, partner_means: Tensor, negatives: Tensor) -> Tensor:
    anchors = scale * anchors
    attraction = (anchors * partner_means).sum(dim=1)
    return (torch.logsumexp(anchors @ negatives.T, dim=1) - attraction).mean()


def _hold_out(
    partners: sp.csr_matrix, random: np.random.Generator
) -> tuple[sp.csr_matrix, np.ndarray]:
    """The edges to train on, and [2, n] that are in neither direction among them."""
    wanted = min(int(_HELD_SHARE * partners.nnz / 2), _MOST_HELD)
    if wanted < _FEWEST_HELD:
        return partners, np.empty((2, 0), np.int64)
    chosen = random.choice(
        partners.nnz, wanted, p=(shares := as_shares(partners).data.astype(float)) / shares.sum()
    )
    held = np.stack(
        [partners.indptr.searchsorted(chosen, side="right") - 1, partners.indices[chosen]]
    )
    gone = sp.csr_matrix((np.ones(wanted, bool), tuple(held)), partners.shape)
    return (partners - partners.multiply(gone + gone.T)).tocsr(), held
