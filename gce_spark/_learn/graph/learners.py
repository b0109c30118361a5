"""spectral, and diffpool, which trains on from there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from gce_spark._host.messages import Update
from gce_spark._learn import memory, training_io
from gce_spark._learn.graph.spectral import Spectrum, random_start, spectrum
from gce_spark._learn.graph.weights import (
    Graph,
    as_shares,
    build_graph,
)
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult
from gce_spark._model.block import unit_rows
from gce_spark._options.groups import Training
from gce_spark.errors import InputError, TrainingError


def spectral(inputs: TrainingInput) -> TrainingResult:
    graph, start, reachable = _warm_start(inputs)
    share, vectors = float(np.square(start.values).sum()) / reachable, start.table
    if graph.partners is not None:  # One step toward each value's partners.
        vectors = unit_rows(vectors)
        vectors = unit_rows(vectors + unit_rows(as_shares(graph.partners) @ vectors))
    return _build_result(inputs, graph, vectors, {"device": "cpu"}, share)


def diffpool(inputs: TrainingInput) -> TrainingResult:
    if inputs.settings.by_likelihood:
        return _by_softmax(inputs)
    graph, start, reachable = _warm_start(inputs)
    vectors, record = _pool(graph, start, inputs.settings, inputs.update)
    share = graph.energy() * (1 - record["losses"][-1]) / reachable
    return _build_result(inputs, graph, vectors, record, share)


def _by_softmax(inputs: TrainingInput) -> TrainingResult:
    from gce_spark._learn.devices import pick_device
    from gce_spark._learn.graph.likelihood import train_likelihood, train_smoothed

    device, (graph, reachable) = pick_device(inputs.settings.device), _graph(inputs)
    recipe = train_smoothed if inputs.settings.is_smoothed else train_likelihood
    trained, energy = recipe(graph, inputs, device)
    record = {"device": device.type, "losses": trained.losses, "best_epoch": trained.best_epoch}
    result = _build_result(inputs, graph, trained.vectors, record, energy / reachable)
    return replace(result, super_nodes=trained.super_nodes.astype(np.int32))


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
        else training_io.graph_vectors(vectors[nodes], vocabulary, dim)
        for nodes, vocabulary, dim in zip(
            graph.spans, counts.vocabularies, settings.dims_of(counts.columns), strict=True
        )
    ]
    return TrainingResult(
        list(map(training_io.with_fallback, matrices, counts.vocabularies)),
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
        table = random_start(table.shape, settings.seed)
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
