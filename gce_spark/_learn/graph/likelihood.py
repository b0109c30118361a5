"""AutoDIFFPool's network, trained to tell each value's partners from random values.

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
from torch import Tensor, nn
from torch.nn.functional import normalize

from gce_spark._host.progress import Update
from gce_spark._learn.graph.operators import LinearMap, Map
from gce_spark._learn.graph.weights import as_shares
from gce_spark._learn.training_io import Floats
from gce_spark.errors import TrainingError

CLUSTERS = 32  # With none, there is no pooling.
_NEGATIVES = 256
_HELD_SHARE, _MOST_HELD, _FEWEST_HELD = 0.02, 20_000, 200
_PATIENCE = 4
_CHUNK = 2_048


class Schedule(NamedTuple):
    epochs: int = 30
    learning_rate: float = 0.02
    batch: int = 100_000  # values, each with its edges
    scale: float = 10.0  # s. A lower one fits single edges less closely.


def short_schedule(values: int, batch: int | None) -> Schedule:
    """For loss `smoothed`: eight passes over the values, in at most the usual epochs.

    The numbers were chosen on the first half of benchmarks/panel.py.
    """
    usual = Schedule()
    epochs = min(usual.epochs, 8 * math.ceil(values / (batch or usual.batch)))
    return usual._replace(epochs=epochs, learning_rate=0.04, scale=3.0)


class Trained(NamedTuple):
    vectors: Floats
    super_nodes: np.ndarray
    # On held-out pairs if there are enough, before each epoch and after the last.
    losses: list[float]
    best_epoch: int


class PooledEncoder(nn.Module):
    """The paper's two GCN layers, soft assignment S and pooled graph, decoded back to the nodes.

    H₁ = tanh(TEW₁)    H₂ = tanh(TH₁W₂)    Z = aE + bH₁ + cH₂
    S = softmax(ZC)    X′ = SᵀZ    A′ = SᵀTS    U = Z + d·SA′X′, at length 1
    """

    def __init__(self, table: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        table, hidden = normalize(table), table.shape[1]
        self.table = nn.Parameter(table)
        self.layers = nn.Parameter(torch.eye(hidden).repeat(2, 1, 1))
        self.mix = nn.Parameter(torch.tensor([1.0, 0.5, 0.5, 0.1]))
        centres = table[torch.randperm(len(table), generator=generator)[:CLUSTERS]]
        self.centres = nn.Parameter(5 * centres.T.contiguous())

    def forward(self, propagate: Map) -> tuple[Tensor, Tensor]:
        first = (propagate(self.table) @ self.layers[0]).tanh_()
        second = (propagate(first) @ self.layers[1]).tanh_()
        z = normalize(
            (self.mix[0] * self.table).addcmul_(self.mix[1], first).addcmul_(self.mix[2], second)
        )
        assignment = torch.softmax(z @ self.centres, dim=1)
        features = assignment.T @ z / assignment.sum(dim=0)[:, None]
        pooled = normalize(assignment.T @ propagate(assignment), p=1)
        return normalize(z.addmm(assignment, self.mix[3] * pooled @ features)), assignment


def train(
    partners: sp.csr_matrix,
    start: Callable[[np.ndarray], Floats],
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    update: Update,
) -> Trained:
    """`partners` holds each value's strongest edges, with their weights.

    `start` is given the held-out pairs, [2, n], and returns the table to begin with.
    """
    random, size = np.random.default_rng(seed), partners.shape[0]
    seen, held = _hold_out(partners, random)
    initial = torch.from_numpy(start(held))
    propagate, connected = LinearMap(as_shares(seen), device), np.flatnonzero(np.diff(seen.indptr))
    del seen
    encoder = PooledEncoder(initial, torch.Generator().manual_seed(seed)).to(device)
    del initial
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
        vectors, assignment = encoder(propagate)
        batch, negatives = drawn(connected, schedule.batch), drawn(np.arange(size), _NEGATIVES)
        with torch.no_grad():
            means = propagate(vectors)
            judged = (
                (vectors[ends[0]], vectors[ends[1]], vectors[judges])
                if held.size
                else (vectors[batch], means[batch], vectors[negatives])
            )
            checked = _loss(schedule.scale, *judged)
        losses.append(checked.item() if len(connected) else 0.0)
        if not math.isfinite(losses[-1]):
            raise TrainingError("The loss is no longer finite. Lower learning_rate.")
        best = int(np.argmin(losses))
        if best == epoch:
            kept = vectors.detach(), (assignment if CLUSTERS else vectors).argmax(dim=1)
        if epoch == schedule.epochs or epoch - best >= _PATIENCE or not len(connected):
            break
        gradient = _gradient(
            vectors.detach(), means, batch, negatives, propagate.transposed, schedule.scale
        )
        del means  # Memory peaks in the backward pass.
        vectors.backward(gradient)
        del gradient, vectors, assignment
        optimiser.step()
        optimiser.zero_grad()
        update(epoch + 1, schedule.epochs)
    return Trained(kept[0].cpu().numpy(), kept[1].cpu().numpy(), losses, best)


def _loss(scale: float, anchors: Tensor, partner_means: Tensor, negatives: Tensor) -> Tensor:
    anchors = scale * anchors
    attraction = (anchors * partner_means).sum(dim=1)
    return (torch.logsumexp(anchors @ negatives.T, dim=1) - attraction).mean()


@torch.no_grad()
def _gradient(
    vectors: Tensor, means: Tensor, batch: Tensor, negatives: Tensor, spread: Map, scale: float
) -> Tensor:
    """Of `_loss`, in chunks that stay in the cache. Autograd would keep every score in memory."""
    weight = vectors.new_zeros(len(vectors), 1).index_fill_(0, batch, scale / len(batch))
    gradient = spread(-weight * vectors).addcmul_(weight, means, value=-1)
    others, pushed = vectors[negatives], vectors.new_zeros(len(negatives), vectors.shape[1])
    for rows in batch.split(_CHUNK if vectors.is_cpu else len(batch)):
        anchors = vectors.index_select(0, rows)
        shares = torch.softmax(anchors @ (scale * others).T, dim=1)
        gradient.index_add_(0, rows, shares @ others, alpha=scale / len(batch))
        pushed.addmm_(shares.T, anchors)
    return gradient.index_add_(0, negatives, pushed, alpha=scale / len(batch))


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
