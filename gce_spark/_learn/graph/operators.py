"""The graph's fixed linear maps, as torch operations that store nothing for backward."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from gce_spark._learn.graph.weights import Graph
from gce_spark._learn.training_io import Floats

Map = Callable[[Tensor], Tensor]


class LinearMap:
    def __init__(self, matrix: sp.csr_matrix, device: torch.device) -> None:
        self._forward: Map = _tensor(matrix, device).matmul
        self.transposed: Map = _tensor(matrix.T, device).matmul

    def __call__(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self._forward, self.transposed)


def product_with(matrix: sp.csr_matrix, device: torch.device) -> Callable[[Floats], Floats]:
    """For numpy's arrays. Torch has the vector instructions, or the GPU, that scipy lacks."""
    tensor = _tensor(matrix, device)
    return lambda x: (tensor @ torch.from_numpy(x).to(device)).cpu().numpy()


class Operators:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.energy = graph.energy()
        self._spans = graph.spans
        self._forward = _tensor(graph.matrix, device)
        # Row normalisation makes M asymmetric, and then the gradient needs Mᵀ.
        self._backward = self._forward if graph.symmetric else _tensor(graph.matrix.T, device)
        ones = torch.ones(graph.nodes, 1, dtype=self._forward.dtype, device=device)
        self._scale = (self._forward @ ones + 1).rsqrt()

    def multiply(self, x: Tensor) -> Tensor:
        """MX"""
        return _Linear.apply(x, self._forward.matmul, self._backward.matmul)

    def propagate(self, x: Tensor) -> Tensor:
        """ÂX, with Â = D^-½ (M + I) D^-½, which is never built."""
        return _Linear.apply(x, self._smoother(self._forward), self._smoother(self._backward))

    def centre(self, x: Tensor) -> Tensor:
        """PX"""
        return _Linear.apply(x, self._centre, self._centre)

    def _smoother(self, matrix: Tensor) -> Map:
        def smooth(x: Tensor) -> Tensor:
            scaled = x * self._scale
            return (matrix @ scaled).add_(scaled).mul_(self._scale)

        return smooth

    def _centre(self, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for span in self._spans:
            torch.sub(x[span], x[span].mean(dim=0), out=out[span])
        return out


class _Linear(torch.autograd.Function):
    """A linear map given with its transpose. Torch would transpose the matrix at every step."""

    @staticmethod
    def forward(context: Any, x: Tensor, forward: Map, transposed: Map) -> Tensor:
        context.transposed = transposed
        return forward(x.contiguous())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.transposed(gradient.contiguous()), None, None


def _tensor(matrix: sp.spmatrix, device: torch.device) -> Tensor:
    rows = matrix.tocsr()
    starts, columns, values = map(torch.from_numpy, (rows.indptr, rows.indices, rows.data))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        tensor = torch.sparse_csr_tensor(
            starts, columns, values, rows.shape, check_invariants=False
        )
        return tensor.to(device)
