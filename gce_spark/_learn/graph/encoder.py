"""AutoDIFFPool's network for the sampled softmax, computed in bands of rows.

It is differentiated by hand. Autograd would hold about twenty arrays of values by hidden width, and
this holds five, since it recomputes what is cheap and lets each gradient overwrite its activation.
"""

from __future__ import annotations

import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from gce_spark._learn.graph.operators import BandedMatrix, bands_of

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
        self._shares = BandedMatrix(shares, self.table.device)
        self._transposed = BandedMatrix(shares.T, self.table.device)

    def partner_means(self, vectors: Tensor) -> Tensor:
        """TU"""
        return self._shares @ vectors

    @torch.no_grad()
    def forward(self) -> tuple[Tensor, Tensor]:
        """U and S, which later calls leave as they are."""
        self._first, self._second, vectors = (torch.empty_like(self.table) for _ in range(3))
        clusters = self.centres.shape[1]
        self._assignment = assignment = vectors.new_empty(len(vectors), clusters)
        sums, edges = torch.zeros_like(self.centres.T), vectors.new_zeros(clusters, clusters)
        for rows, means in self._shares.products(self.table):
            self._first[rows] = (means @ self.layers[0]).tanh_()
        for rows, means in self._shares.products(self._first):
            self._second[rows] = (means @ self.layers[1]).tanh_()
            vectors[rows] = z = self._mixed(rows)[0]
            assignment[rows] = torch.softmax(z @ self.centres, dim=1)
            sums += assignment[rows].T @ z
        for rows, means in self._shares.products(assignment):
            edges += assignment[rows].T @ means
        with torch.enable_grad():  # What is only as large as the pooled graph is left to autograd.
            self._pooled = [part.requires_grad_() for part in (sums, assignment.sum(dim=0), edges)]
            self._decoded = self.mix[3] * normalize(edges, p=1) @ (sums / self._pooled[1][:, None])
        for rows in bands_of(vectors):
            _normalize(vectors[rows].addmm_(assignment[rows], self._decoded))
        self._outputs = [vectors]
        return vectors, assignment

    @torch.no_grad()
    def backward(self, batch: Tensor, negatives: Tensor, scale: float) -> None:
        """Give the parameters the gradient of the last U's loss."""
        vectors = self._outputs.pop()
        weight = vectors.new_zeros(len(vectors)).index_fill_(0, batch, -scale / len(batch))
        gradient = torch.empty_like(vectors)
        for (rows, means), (_, spread) in zip(
            self._shares.products(vectors), self._transposed.products(vectors, weight), strict=True
        ):
            gradient[rows] = spread.addcmul_(weight[rows, None], means)
        _add_repulsion(gradient, vectors, batch, negatives, scale)
        del vectors
        self._back_through_pooling(gradient, *self._back_through_decoding(gradient))
        self._back_through_layers(gradient)
        self.table.grad = gradient
        del self._first, self._second, self._assignment

    def _mixed(self, rows: slice) -> tuple[Tensor, Tensor]:
        """Z at length 1, and the lengths that it had."""
        mixed = (self.mix[0] * self.table[rows]).addcmul_(self.mix[1], self._first[rows])
        return _normalize(mixed.addcmul_(self.mix[2], self._second[rows]))

    def _back_through_decoding(self, gradient: Tensor) -> tuple[Tensor, ...]:
        """From U to Z + d·SA′X′. Returns the gradients of d, SᵀZ, the sums of S, and SᵀTS."""
        of_decoded = torch.zeros_like(self._decoded)
        for rows in bands_of(gradient):
            assignment = self._assignment[rows]
            output = _normalize(self._mixed(rows)[0].addmm_(assignment, self._decoded))
            of_decoded += assignment.T @ _back_through_normalize(gradient[rows], *output)
        return torch.autograd.grad(self._decoded, [self.mix, *self._pooled], of_decoded)

    def _back_through_pooling(
        self, gradient: Tensor, of_mix: Tensor, of_sums: Tensor, of_sizes: Tensor, of_edges: Tensor
    ) -> None:
        """On to aE + bH₁ + cH₂. H₂ gives way to the gradient of what its tanh was given."""
        of_centres = torch.zeros_like(self.centres)
        for (rows, means), (_, spread) in zip(
            self._shares.products(self._assignment),
            self._transposed.products(self._assignment),
            strict=True,
        ):
            (z, lengths), assignment = self._mixed(rows), self._assignment[rows]
            part, second = gradient[rows], self._second[rows]
            of_logits = torch.addmm(of_sizes, part, self._decoded.T).addmm_(z, of_sums.T)
            of_logits.addmm_(means, of_edges.T).addmm_(spread, of_edges).mul_(assignment)
            of_logits.addcmul_(assignment, of_logits.sum(dim=1, keepdim=True), value=-1)
            of_centres.addmm_(z.T, of_logits)
            part.addmm_(assignment, of_sums).addmm_(of_logits, self.centres.T)
            _back_through_normalize(part, z, lengths)
            terms = self.table[rows], self._first[rows], second
            of_mix[:3] += torch.stack([part.flatten() @ term.flatten() for term in terms])
            _back_through_tanh(self.mix[2] * part, second)
        self.centres.grad, self.mix.grad = of_centres, of_mix

    def _back_through_layers(self, gradient: Tensor) -> None:
        """On to E. The gradient of W in (TX)W is Xᵀ(TᵀG), so TX need not have been kept."""
        self.layers.grad = of_layers = torch.zeros_like(self.layers)
        for rows, spread in self._transposed.products(self._second):
            of_layers[1].addmm_(self._first[rows].T, spread)
            of_first = (self.mix[1] * gradient[rows]).addmm_(spread, self.layers[1].T)
            _back_through_tanh(of_first, self._first[rows])
        for rows, spread in self._transposed.products(self._first):
            of_layers[0].addmm_(self.table[rows].T, spread)
            gradient[rows].mul_(self.mix[0]).addmm_(spread, self.layers[0].T)


def _add_repulsion(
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


def _normalize(x: Tensor) -> tuple[Tensor, Tensor]:
    """In place, and with the lengths."""
    lengths = x.norm(dim=1, keepdim=True).clamp_min_(1e-12)
    return x.div_(lengths), lengths


def _back_through_normalize(gradient: Tensor, unit: Tensor, lengths: Tensor) -> Tensor:
    along = (gradient * unit).sum(dim=1, keepdim=True)
    return gradient.addcmul_(unit, along, value=-1).div_(lengths)


def _back_through_tanh(gradient: Tensor, output: Tensor) -> None:
    """Overwrites the output with the gradient of the input."""
    output.square_().neg_().add_(1).mul_(gradient)
