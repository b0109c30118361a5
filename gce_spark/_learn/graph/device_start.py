"""The subspace iteration of `spectral.spectrum`, with every large array on torch's device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gce_spark._learn.graph.bands import BandedMatrix, bands_of
from gce_spark._learn.graph.spectral import EXTRA_PROBES, random_start
from gce_spark._learn.graph.weights import Graph
from gce_spark._learn.training_io import Floats

_NOISE = 1e-12  # of the largest variance: float32 holds nothing in a direction with less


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
    scales = np.where(variances > _NOISE * variances[-1], variances, np.inf) ** -0.5
    whitening = torch.from_numpy(axes * scales).to(x)
    for rows in bands_of(x):
        x[rows] = x[rows] @ whitening
    return x


def _inner_products(x: Tensor, y: Tensor) -> Floats:
    """XᵀY, in float64."""
    parts = [x[rows].double().T @ y[rows].double() for rows in bands_of(x)]
    return torch.stack(parts).sum(dim=0).cpu().numpy()
