"""Variants of the default loss that the panel compares with it. None is in the package."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import scipy.sparse as sp

from gce_spark._api.counts import counts_record
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import column_of_nodes
from gce_spark._learn.graph import likelihood
from gce_spark._learn.graph.spectral import spectrum
from gce_spark._learn.graph.weights import as_shares, build_graph, strongest_edges
from gce_spark._model.block import unit_rows

if TYPE_CHECKING:
    from benchmarks.panel import Sample

RARE = 20
_ASKED, _DECOYS = 4_000, 20


def train_for_no_epoch(sample: Sample) -> np.ndarray:
    """The start, the network as it begins, and the smoothing. It shows what training adds."""
    train = likelihood.train

    def skip(partners: Any, start: Any, schedule: Any, **options: Any) -> likelihood.Trained:
        return train(partners, start, schedule._replace(epochs=0), **options)

    with mock.patch.object(likelihood, "train", skip):
        return sample.train(loss="smoothed")


def choose_normalization(sample: Sample) -> np.ndarray:
    """Hide a tenth of the counts, and take the weights whose start finds the vanished pairs."""
    counts, random = counts_record(sample.counts), np.random.default_rng(sample.seed)
    left = random.binomial(counts.pairs.counts // counts.scale, 0.9) * counts.scale
    thinned = replace(counts, pairs=Pairs(counts.pairs.codes, left).take(left > 0))
    hidden = counts.pairs.take(random.choice(np.flatnonzero(left == 0), _ASKED))
    asked, partners = random.permuted(np.stack([hidden.first, hidden.second]), axis=0)
    columns = column_of_nodes(counts)[partners]
    decoys = random.integers(
        counts.offsets[columns], counts.offsets[columns + 1], (_DECOYS, _ASKED)
    )

    def score(normalization: str) -> float:
        graph = build_graph(thinned, normalization, 0.1)
        unit = unit_rows(spectrum(graph, 64, sample.seed, iterations=4).table)
        unit = unit_rows(unit + unit_rows(as_shares(strongest_edges(graph.matrix)) @ unit))
        true = (unit[asked] * unit[partners]).sum(axis=1)
        return float(np.mean(true > np.einsum("nd,knd->kn", unit[asked], unit[decoys])))

    best = max(("lift", "surprise", "ppmi"), key=score)
    return sample.train(loss="smoothed", normalization=best)


def train_without_pooling(sample: Sample) -> np.ndarray:
    with mock.patch.object(likelihood, "CLUSTERS", 0):
        return sample.train(loss="smoothed")


def borrow_from_super_nodes(sample: Sample) -> np.ndarray:
    """A rare value, seen n times, moves 1/(n + 1) of the way to its super-node's mean.

    The mean is over the value's own column, and the move comes before the smoothing.
    """
    counts, train = counts_record(sample.counts), likelihood.train
    seen = counts.node_counts.astype(np.float32)
    share = np.where(seen < RARE, 1 / (seen + 1), 0)[:, None]

    def train_and_borrow(*arguments: Any, **options: Any) -> likelihood.Trained:
        trained = train(*arguments, **options)
        groups = column_of_nodes(counts) * likelihood.CLUSTERS + trained.super_nodes
        members = sp.csr_matrix((seen.clip(max=RARE), (groups, np.arange(len(seen)))))
        means = unit_rows(members @ trained.vectors)[groups]
        return trained._replace(vectors=unit_rows((1 - share) * trained.vectors + share * means))

    with mock.patch.object(likelihood, "train", train_and_borrow):
        return sample.train(loss="smoothed")
