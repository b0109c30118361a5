"""spectral, and diffpool, which trains on from there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gce_spark._host.progress import Update
from gce_spark._learn import memory, outputs
from gce_spark._learn.graph.smoothing import smooth
from gce_spark._learn.graph.spectral import ITERATIONS, Spectrum, captured_energy, spectrum
from gce_spark._learn.graph.weights import Graph, as_shares, build_graph, strongest_edges
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult
from gce_spark._model.block import unit_rows
from gce_spark._options.groups import Training
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import InputError, TrainingError

_LARGE = 10_000_000  # entries of a graph whose spectral start takes half the iterations


def spectral(inputs: TrainingInput) -> TrainingResult:
    graph, start, reachable = _warm_start(inputs)
    share, vectors = float(np.square(start.values).sum()) / reachable, start.table
    if graph.partners is not None:  # One step toward each value's partners.
        vectors = unit_rows(vectors)
        vectors = unit_rows(vectors + unit_rows(as_shares(graph.partners) @ vectors))
    return _build_result(inputs, graph, vectors, {"device": "cpu"}, share)


def diffpool(inputs: TrainingInput) -> TrainingResult:
    if inputs.settings.by_likelihood:
        return _by_likelihood(inputs)
    graph, start, reachable = _warm_start(inputs)
    vectors, record = _pool(graph, start, inputs.settings, inputs.update)
    share = graph.energy() * (1 - record["losses"][-1]) / reachable
    return _build_result(inputs, graph, vectors, record, share)


def _by_likelihood(inputs: TrainingInput) -> TrainingResult:
    from gce_spark._learn.devices import pick_device
    from gce_spark._learn.graph.likelihood import Schedule, short_schedule, train
    from gce_spark._learn.graph.operators import product_with

    settings, device = inputs.settings, pick_device(inputs.settings.device)
    graph, reachable = _graph(inputs)
    hidden = memory.hidden_width(settings, inputs.counts.columns)
    smoothed = settings.loss == "smoothed"

    def start(held: Ints) -> Floats:
        # A start that has seen the held-out pairs fits them best untrained, and so stops training.
        with graph.without(held if smoothed else held[:, :0]):
            iterations = ITERATIONS // (1 + (graph.matrix.nnz > _LARGE))
            times = product_with(graph.matrix, device)
            found = spectrum(graph, hidden, settings.seed, times, iterations)
        return found.table if settings.init == "spectral" else _noise(found, settings)

    given = {
        "epochs": settings.epochs,
        "learning_rate": settings.learning_rate,
        "batch": settings.batch_size,
    }
    schedule = short_schedule(graph.nodes, settings.batch_size) if smoothed else Schedule()
    schedule = schedule._replace(**{name: value for name, value in given.items() if value})  # type: ignore[arg-type]
    partners = strongest_edges(graph.matrix) if graph.partners is None else graph.partners
    trained = train(
        partners, start, schedule, seed=settings.seed, device=device, update=inputs.update
    )
    vectors = smooth(trained.vectors, inputs.counts) if smoothed else trained.vectors
    record = {"device": device.type, "losses": trained.losses, "best_epoch": trained.best_epoch}
    share = captured_energy(graph, vectors, product_with(graph.matrix, device)) / reachable
    result = _build_result(inputs, graph, vectors, record, share)
    return replace(result, super_nodes=trained.super_nodes.astype(np.int32))


def _noise(start: Spectrum, settings: Training) -> Floats:
    return np.random.default_rng(settings.seed).standard_normal(start.table.shape, np.float32)


def _warm_start(inputs: TrainingInput) -> tuple[Graph, Spectrum, float]:
    graph, reachable = _graph(inputs)
    hidden = memory.hidden_width(inputs.settings, inputs.counts.columns)
    return graph, spectrum(graph, hidden, inputs.settings.seed), reachable


def _graph(inputs: TrainingInput) -> tuple[Graph, float]:
    """And the part of its energy that vectors can reconstruct."""
    counts, settings = inputs.counts, inputs.settings
    normalization = settings.normalization_for(counts.info["settings"])
    graph = build_graph(counts, normalization, settings.diagonal)
    reachable = graph.centred_energy()
    if reachable <= 1e-6 * graph.energy():
        raise InputError(
            f"Under normalization {normalization!r} all values of a column look alike, "
            "so there is nothing to learn. Use the default normalization and diagonal."
        )
    return graph, reachable


def _build_result(
    inputs: TrainingInput,
    graph: Graph,
    vectors: Floats,
    record: dict[str, Any],
    reconstructed: float,
) -> TrainingResult:
    counts, settings = inputs.counts, inputs.settings
    matrices = [
        vectors[nodes]
        if settings.representation == "assignment"
        else outputs.graph_vectors(vectors[nodes], vocabulary, dim)
        for nodes, vocabulary, dim in zip(
            graph.spans, counts.vocabularies, settings.dims_of(counts.columns), strict=True
        )
    ]
    return TrainingResult(
        list(map(outputs.with_fallback, matrices, counts.vocabularies)),
        {**record, "reconstruction": min(1.0, reconstructed)},
        vectors.argmax(axis=1).astype(np.int32),
    )


def _pool(
    graph: Graph, start: Spectrum, settings: Training, update: Update
) -> tuple[Floats, dict[str, Any]]:
    from gce_spark._learn.devices import pick_device
    from gce_spark._learn.graph.diffpool import Schedule, train

    table, warm = start.table, settings.init == "spectral"
    # A warm start is near the optimum already, and large steps only add noise to it.
    schedule = Schedule(20, 0.001, 16) if warm else Schedule(200, 0.01, 4)
    schedule = schedule._replace(
        epochs=settings.epochs or schedule.epochs,
        learning_rate=settings.learning_rate or schedule.learning_rate,
    )
    if not warm:
        table = _noise(start, settings)
    as_assignment = settings.representation == "assignment"
    clusters = settings.dim if as_assignment and isinstance(settings.dim, int) else table.shape[1]
    device = pick_device(settings.device)
    trained = train(
        graph, table, clusters, schedule, seed=settings.seed, device=device, update=update
    )
    # Neither effective rank nor the number of clusters in use tells collapse from health.
    attainable = np.square(start.values[: clusters - 1]).sum()
    reached = graph.energy() * (1 - trained.losses[-1])
    if reached < attainable / 2:
        raise TrainingError(
            f"Training collapsed: it reconstructs {reached / attainable:.0%} of what the "
            "spectral method does. Raise epochs, change learning_rate, or use method spectral."
        )
    vectors = trained.assignment if as_assignment else trained.logits
    return vectors, {"device": device.type, "losses": trained.losses}
