"""spectral, and diffpool, which trains on from there."""

from __future__ import annotations

from typing import Any

import numpy as np

from gce_spark._core.counts import Counts
from gce_spark._learn import memory, outputs
from gce_spark._learn.graph import Floats, Graph, build_graph
from gce_spark._learn.outputs import Learned
from gce_spark._learn.spectral import Spectrum, spectrum
from gce_spark._progress import Update
from gce_spark._settings import Training
from gce_spark.errors import InputError, TrainingError


def learn_graph(counts: Counts, settings: Training, update: Update) -> Learned:
    graph = build_graph(counts, settings.normalization, settings.diagonal)
    reachable = graph.centred_energy()
    if reachable <= 1e-6 * graph.energy():
        raise InputError(
            f"Under normalization {settings.normalization!r} all values of a column look alike, "
            "so there is nothing to learn. Use the default normalization and diagonal."
        )
    start = spectrum(graph, memory.hidden_width(settings, counts.columns), settings.seed)
    if settings.method == "spectral":
        vectors, captured = start.table, float(np.square(start.values).sum())
        record: dict[str, Any] = {"device": "cpu"}
    else:
        vectors, record = _pool(graph, start, settings, update)
        captured = graph.energy() * (1 - record["losses"][-1])
    blocks = [
        vectors[nodes]
        if settings.representation == "assignment"
        else outputs.graph_block(vectors[nodes], vocabulary, dim)
        for nodes, vocabulary, dim in zip(
            graph.blocks, counts._vocabularies, settings.dims(counts.columns), strict=True
        )
    ]
    return Learned(
        list(map(outputs.with_fallback, blocks, counts._vocabularies)),
        {**record, "reconstruction": min(1.0, captured / reachable)},
        vectors.argmax(axis=1).astype(np.int32),
    )


def _pool(
    graph: Graph, start: Spectrum, settings: Training, update: Update
) -> tuple[Floats, dict[str, Any]]:
    from gce_spark._learn import diffpool
    from gce_spark._learn.operators import pick_device

    table, warm = start.table, settings.init == "spectral"
    # A warm start is near the optimum already, and large steps only add noise to it.
    schedule = diffpool.Schedule(20, 0.001, 16) if warm else diffpool.Schedule(200, 0.01, 4)
    schedule = schedule._replace(
        epochs=settings.epochs or schedule.epochs,
        learning_rate=settings.learning_rate or schedule.learning_rate,
    )
    if not warm:
        table = np.random.default_rng(settings.seed).standard_normal(table.shape, np.float32)
    as_assignment = settings.representation == "assignment"
    clusters = settings.dim if as_assignment and isinstance(settings.dim, int) else table.shape[1]
    device = pick_device(settings.device)
    trained = diffpool.train(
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
