"""The two losses that train by sampled softmax: their start, their descent and the smoothing.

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
from torch.nn.functional import normalize

from gce_spark._host.messages import Update
from gce_spark._learn import memory
from gce_spark._learn.graph.encoder import PooledEncoder
from gce_spark._learn.graph.operators import BandedMatrix, bands_of, product_with
from gce_spark._learn.graph.spectral import (
    EXTRA_PROBES,
    ITERATIONS,
    captured_energy,
    random_start,
    spectrum,
)
from gce_spark._learn.graph.weights import Graph, as_shares, smoothing_weights, strongest_edges
from gce_spark._learn.training_io import Floats, TrainingInput
from gce_spark._options.groups import Training
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import TrainingError

_LARGE = 10_000_000  # entries of a graph whose spectral start takes half the iterations

CLUSTERS = 32  # With none, there is no pooling.
_NEGATIVES = 256
_HELD_SHARE, _MOST_HELD, _FEWEST_HELD = 0.02, 20_000, 200
_PATIENCE = 4

_LEAST_VARIANCE = 1e-12  # of the largest variance: float32 holds nothing in a direction with less

# Of the smoothing. They were chosen on benchmarks/panel.py.
_STEPS = 2
_START_WEIGHT = 0.7
_NOISE = 1e-4  # A unit vector that is this near to its column's mean differs by rounding alone.


# Each loss returns what it trained, and the part of the graph's energy that it reconstructs.


def train_likelihood(
    graph: Graph, inputs: TrainingInput, device: torch.device
) -> tuple[Trained, float]:
    settings = inputs.settings
    hidden = memory.hidden_width(settings, inputs.counts.columns)

    def start(_: Ints) -> Floats:
        if settings.init == "random":
            return random_start((graph.nodes, hidden), settings.seed)
        times = product_with(graph.matrix, device)
        return spectrum(graph, hidden, settings.seed, times, _iterations(graph)).table

    trained = train(
        _partners(graph),
        start,
        _as_given(Schedule(), settings),
        seed=settings.seed,
        device=device,
        update=inputs.update,
    )
    return trained, captured_energy(graph, trained.vectors, product_with(graph.matrix, device))


def train_smoothed(
    graph: Graph, inputs: TrainingInput, device: torch.device
) -> tuple[Trained, float]:
    """Most pairs of a basket are chance, so baskets train longer and smooth over fewer edges."""
    settings, counts = inputs.settings, inputs.counts
    hidden = memory.hidden_width(settings, counts.columns)
    of_baskets, starts = bool(counts.info["settings"].get("group_by")), []

    def start(held: Ints) -> Floats:
        if settings.init == "random":
            return random_start((graph.nodes, hidden), settings.seed)
        if of_baskets:
            return spectral_start(graph, hidden, settings.seed, device, _iterations(graph))
        # A start that has seen the held-out pairs fits them best untrained, and so stops training.
        with graph.without(held):
            starts.append(spectral_start(graph, hidden, settings.seed, device, _iterations(graph)))
        return starts[0]

    short = short_schedule(graph.nodes, settings.batch_size)
    trained = train(
        _partners(graph),
        start,
        _as_given(Schedule(batch=graph.nodes) if of_baskets else short, settings),
        seed=settings.seed,
        device=device,
        update=inputs.update,
    )
    weights = _partners(graph) if of_baskets else smoothing_weights(counts)
    trained = trained._replace(vectors=smooth(graph, trained.vectors, weights, device))
    del weights
    if starts:
        trained = trained._replace(vectors=join_with_start(graph, trained.vectors, starts.pop()))
    matrix = BandedMatrix(graph.matrix, device)
    energy = captured_energy(
        graph, trained.vectors, lambda x: (matrix @ torch.from_numpy(x).to(device)).cpu().numpy()
    )
    return trained, energy


def _partners(graph: Graph) -> sp.csr_matrix:
    return strongest_edges(graph.matrix) if graph.partners is None else graph.partners


def _iterations(graph: Graph) -> int:
    return ITERATIONS // (1 + (graph.matrix.nnz > _LARGE))


def _as_given(schedule: Schedule, settings: Training) -> Schedule:
    return schedule._replace(
        epochs=settings.epochs or schedule.epochs,
        learning_rate=settings.learning_rate or schedule.learning_rate,
        batch=settings.batch_size or schedule.batch,
    )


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
    encoder = PooledEncoder(initial, CLUSTERS, torch.Generator().manual_seed(seed)).to(device)
    encoder.connect(as_shares(seen))
    del seen, initial
    rate, (table, *weights) = schedule.learning_rate, encoder.parameters()
    optimiser = torch.optim.Adam([table], rate)
    optimiser.add_param_group({"params": weights, "lr": rate / 7})

    def drawn(nodes: np.ndarray, most: int) -> Tensor:
        return torch.from_numpy(
            nodes if len(nodes) <= most else random.choice(nodes, most, replace=False)
        ).to(device)

    negatives, ends = drawn(np.arange(size), _NEGATIVES), torch.from_numpy(held).to(device)
    losses: list[float] = []
    for epoch in range(schedule.epochs + 1):
        vectors, assignment = encoder()
        batch, negatives = drawn(connected, schedule.batch), drawn(np.arange(size), _NEGATIVES)
        checked = _loss(
            schedule.scale,
            *(
                (vectors[ends[0]], vectors[ends[1]], vectors[negatives])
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


def spectral_start(
    graph: Graph, rank: int, seed: int, device: torch.device, iterations: int
) -> Floats:
    """V·|λ|^½, [nodes, rank]. Zeros fill it up if the graph has a lower rank."""
    matrix = BandedMatrix(graph.matrix, device)
    transposed = None if graph.symmetric else BandedMatrix(graph.matrix.T, device)

    def apply(x: Tensor) -> Tensor:
        product = matrix @ centre(graph, x)
        return centre(graph, product.add_(transposed @ x).div_(2) if transposed else product)

    shape = graph.nodes, min(graph.nodes, rank + EXTRA_PROBES)
    basis = torch.from_numpy(random_start(shape, seed)).to(device)
    for _ in range(iterations):
        basis = _orthonormalize(apply(basis))
    values, rotation = np.linalg.eigh(_inner_products(basis, apply(basis)))
    top = np.argsort(-np.abs(values), kind="stable")[:rank]
    mixing = np.zeros((shape[1], rank), np.float32)
    mixing[:, : len(top)] = rotation[:, top] * np.abs(values[top]) ** 0.5
    return (basis @ torch.from_numpy(mixing).to(device)).cpu().numpy()


def centre(graph: Graph, x: Tensor) -> Tensor:
    """`Graph.centre`, for a tensor."""
    for span in graph.spans:
        x[span] -= x[span].mean(dim=0)
    return x


def _orthonormalize(x: Tensor) -> Tensor:
    """In place, by the eigenvectors of XᵀX. That takes two products, where QR takes many passes."""
    variances, axes = np.linalg.eigh(_inner_products(x, x))
    scales = np.where(variances > _LEAST_VARIANCE * variances[-1], variances, np.inf) ** -0.5
    whitening = torch.from_numpy(axes * scales).to(x)
    for rows in bands_of(x):
        x[rows] = x[rows] @ whitening
    return x


def _inner_products(x: Tensor, y: Tensor) -> Floats:
    """XᵀY, in float64."""
    parts = [x[rows].double().T @ y[rows].double() for rows in bands_of(x)]
    return torch.stack(parts).sum(dim=0).cpu().numpy()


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
