"""The two losses that train by sampled softmax, each from its start to its last step.

Each returns what it trained, and the part of the graph's energy that its vectors reconstruct.
"""

from __future__ import annotations

import scipy.sparse as sp
import torch

from gce_spark._learn import memory
from gce_spark._learn.graph import likelihood
from gce_spark._learn.graph.banded_encoder import BandedEncoder
from gce_spark._learn.graph.bands import BandedMatrix
from gce_spark._learn.graph.device_start import spectral_start
from gce_spark._learn.graph.encoder import PooledEncoder
from gce_spark._learn.graph.likelihood import Schedule, Trained, short_schedule
from gce_spark._learn.graph.operators import product_with
from gce_spark._learn.graph.smoothing import join_with_start, smooth
from gce_spark._learn.graph.spectral import ITERATIONS, captured_energy, random_start, spectrum
from gce_spark._learn.graph.weights import Graph, smoothing_weights, strongest_edges
from gce_spark._learn.training_io import Floats, TrainingInput
from gce_spark._options.groups import Training
from gce_spark._values.vocabulary import Ints

_LARGE = 10_000_000  # entries of a graph whose spectral start takes half the iterations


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

    trained = likelihood.train(
        _partners(graph),
        start,
        _as_given(Schedule(), settings),
        network=PooledEncoder,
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
    trained = likelihood.train(
        _partners(graph),
        start,
        _as_given(Schedule(batch=graph.nodes) if of_baskets else short, settings),
        network=BandedEncoder,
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
