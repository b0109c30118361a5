"""The leading eigenvectors of PMP: a method of its own, and AutoDIFFPool's warm start."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from gce_spark._learn.graph.weights import Graph
from gce_spark._learn.training_io import Floats

ITERATIONS = 8
EXTRA_PROBES = 16
_BAND_ENTRIES = 1_000_000

Product = Callable[[Floats], Floats]  # with the graph's matrix


class Spectrum(NamedTuple):
    table: Floats  # V·|λ|^½, [nodes, rank]; zeros fill it up if the graph is smaller
    values: Floats  # λ, largest magnitude first


def spectrum(
    graph: Graph, rank: int, seed: int, times: Product | None = None, iterations: int = ITERATIONS
) -> Spectrum:
    """Randomised subspace iteration. An asymmetric M is replaced by its symmetric part."""

    def apply(x: Floats) -> Floats:
        x = graph.centre(np.ascontiguousarray(x))
        product = times(x) if times else _times(graph.matrix, x)
        return graph.centre(product if graph.symmetric else (product + graph.matrix.T @ x) / 2)

    probes = min(graph.nodes, rank + EXTRA_PROBES)
    basis = random_start((graph.nodes, probes), seed)
    for _ in range(iterations):
        # LU keeps the probes apart as well as QR does, at a third of the cost.
        basis = scipy.linalg.lu(apply(basis), permute_l=True, check_finite=False)[0]
    basis = scipy.linalg.qr(basis, mode="economic", overwrite_a=True, check_finite=False)[0]
    values, rotation = np.linalg.eigh((basis.T @ apply(basis.copy())).astype(np.float64))
    top = np.argsort(-np.abs(values), kind="stable")[:rank]
    mixing = np.zeros((probes, rank), np.float32)
    mixing[:, : len(top)] = rotation[:, top] * np.abs(values[top]) ** 0.5
    return Spectrum(basis @ mixing, values[top])


def random_start(shape: tuple[int, ...], seed: int) -> Floats:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def captured_energy(graph: Graph, vectors: Floats, times: Product) -> float:
    """The part of ‖M‖² that the best decoding of these vectors, centred, reconstructs."""
    centred = graph.centre(vectors.copy())
    variances, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
    real = variances > 1e-5 * variances[-1]
    whitening = axes[:, real] / np.sqrt(variances[real])
    return float(np.square(whitening.T @ (centred.T @ times(centred)) @ whitening).sum())


def _times(matrix: sp.csr_matrix, x: Floats) -> Floats:
    """`matrix @ x`, bit for bit, in bands of rows on all cores. scipy alone would use one."""
    out = np.empty_like(x)

    def fill(rows: slice) -> None:
        out[rows] = matrix[rows] @ x

    cuts = np.searchsorted(matrix.indptr, np.arange(0, matrix.nnz, _BAND_ENTRIES))
    bands = (slice(*ends) for ends in pairwise(np.union1d(cuts, [0, len(x)])))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(fill, bands))
    return out
