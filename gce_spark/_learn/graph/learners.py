"""spectral, and diffpool, which trains on from there."""

from __future__ import annotations

from typing import Any

import numpy as np

from gce_spark._host.progress import Update
from gce_spark._learn import memory, outputs
from gce_spark._learn.graph.spectral import Spectrum, spectrum
from gce_spark._learn.graph.weights import Graph, build_graph
from gce_spark._learn.lesson import Floats, Learned, Lesson
from gce_spark._options.groups import Training
from gce_spark.errors import InputError, TrainingError


def spectral(lesson: Lesson) -> Learned:
    graph, start, reachable = _warm_start(lesson)
    share = float(np.square(start.values).sum()) / reachable
    return _learned(lesson, graph, start.table, {"device": "cpu"}, share)


def diffpool(lesson: Lesson) -> Learned:
    graph, start, reachable = _warm_start(lesson)
    vectors, record = _pool(graph, start, lesson.settings, lesson.update)
    share = graph.energy() * (1 - record["losses"][-1]) / reachable
    return _learned(lesson, graph, vectors, record, share)


def _warm_start(lesson: Lesson) -> tuple[Graph, Spectrum, float]:
    """Last, the part of the graph's energy that vectors can reconstruct."""
    counts, settings = lesson.counts, lesson.settings
    graph = build_graph(counts, settings.normalization, settings.diagonal)
    reachable = graph.centred_energy()
    if reachable <= 1e-6 * graph.energy():
        raise InputError(
            f"Under normalization {settings.normalization!r} all values of a column look alike, "
            "so there is nothing to learn. Use the default normalization and diagonal."
        )
    hidden = memory.hidden_width(settings, counts.columns)
    return graph, spectrum(graph, hidden, settings.seed), reachable


def _learned(
    lesson: Lesson, graph: Graph, vectors: Floats, record: dict[str, Any], reconstructed: float
) -> Learned:
    counts, settings = lesson.counts, lesson.settings
    matrices = [
        vectors[nodes]
        if settings.representation == "assignment"
        else outputs.graph_vectors(vectors[nodes], vocabulary, dim)
        for nodes, vocabulary, dim in zip(
            graph.spans, counts.vocabularies, settings.dims_of(counts.columns), strict=True
        )
    ]
    return Learned(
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
        table = np.random.default_rng(settings.seed).standard_normal(table.shape, np.float32)
    as_assignment = settings.representation == "assignment"
    clusters = settings.dim if as_assignment and isinstance(settings.dim, int) else table.shape[1]
    device = pick_device(settings.device)
    trained = train(
        graph, table, clusters, schedule, seed=settings.seed, device=device, update=update
    )
    # Neither effective rank nor the number of clusters in use tells collapse from health.
    attainable = np.square(start.values[: clusters - 1]).sum()
    captured = graph.energy() * (1 - trained.losses[-1])
    if captured < attainable / 2:
        raise TrainingError(
            f"Training collapsed: it reconstructs {captured / attainable:.0%} of what the "
            "spectral method does. Raise epochs, change learning_rate, or use method spectral."
        )
    vectors = trained.assignment if as_assignment else trained.logits
    return vectors, {"device": device.type, "losses": trained.losses}
