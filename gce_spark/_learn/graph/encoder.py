"""AutoDIFFPool's network for the sampled softmax, differentiated by autograd."""

from __future__ import annotations

import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from gce_spark._learn.graph.operators import LinearMap

_CPU_ANCHORS, _GPU_ANCHORS = 2_048, 131_072


class PooledEncoder(nn.Module):
    """The paper's two GCN layers, soft assignment S and pooled graph, decoded back to the nodes.

    H₁ = tanh(TEW₁)    H₂ = tanh(TH₁W₂)    Z = aE + bH₁ + cH₂
    S = softmax(ZC)    X′ = SᵀZ    A′ = SᵀTS    U = Z + d·SA′X′, at length 1
    """

    def __init__(self, table: Tensor, clusters: int, generator: torch.Generator) -> None:
        super().__init__()
        table, hidden = normalize(table), table.shape[1]
        self.table = nn.Parameter(table)
        self.layers = nn.Parameter(torch.eye(hidden).repeat(2, 1, 1))
        self.mix = nn.Parameter(torch.tensor([1.0, 0.5, 0.5, 0.1]))
        centres = table[torch.randperm(len(table), generator=generator)[:clusters]]
        self.centres = nn.Parameter(5 * centres.T.contiguous())

    def connect(self, shares: sp.csr_matrix) -> None:
        """Take T to the device that the parameters are on."""
        self._propagate = LinearMap(shares, self.table.device)

    def partner_means(self, vectors: Tensor) -> Tensor:
        """TU"""
        return self._propagate(vectors)

    def forward(self) -> tuple[Tensor, Tensor]:
        """U and S, which later calls leave as they are."""
        propagate = self._propagate
        first = (propagate(self.table) @ self.layers[0]).tanh_()
        second = (propagate(first) @ self.layers[1]).tanh_()
        z = normalize(
            (self.mix[0] * self.table).addcmul_(self.mix[1], first).addcmul_(self.mix[2], second)
        )
        assignment = torch.softmax(z @ self.centres, dim=1)
        features = assignment.T @ z / assignment.sum(dim=0)[:, None]
        pooled = normalize(assignment.T @ propagate(assignment), p=1)
        self._outputs = [normalize(z.addmm(assignment, self.mix[3] * pooled @ features))]
        return self._outputs[0].detach(), assignment.detach()

    def backward(self, batch: Tensor, negatives: Tensor, scale: float) -> None:
        """Give the parameters the gradient of the last U's loss."""
        output = self._outputs.pop()
        vectors = output.detach()
        weight = vectors.new_zeros(len(vectors), 1).index_fill_(0, batch, scale / len(batch))
        gradient = self._propagate.transposed(-weight * vectors)
        gradient.addcmul_(weight, self.partner_means(vectors), value=-1)
        output.backward(add_repulsion(gradient, vectors, batch, negatives, scale))


def add_repulsion(
    gradient: Tensor, vectors: Tensor, batch: Tensor, negatives: Tensor, scale: float
) -> Tensor:
    """Add the gradient of the loss's log Σ exp, in chunks. Autograd would keep every score."""
    others, pushed = vectors[negatives], vectors.new_zeros(len(negatives), vectors.shape[1])
    for rows in batch.split(_CPU_ANCHORS if vectors.device.type == "cpu" else _GPU_ANCHORS):
        anchors = vectors.index_select(0, rows)
        shares = torch.softmax(anchors @ (scale * others).T, dim=1)
        gradient.index_add_(0, rows, shares @ others, alpha=scale / len(batch))
        pushed.addmm_(shares.T, anchors)
    return gradient.index_add_(0, negatives, pushed, alpha=scale / len(batch))
