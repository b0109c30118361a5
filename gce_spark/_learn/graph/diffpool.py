"""AutoDIFFPool: Algorithm 1 of "Graph-based Categorical Embedding", in sparse form.

The paper's decoder has 64·N² weights. This one has none: given the assignment S, the best
reconstruction of the graph from its pooled form has a closed form, and so has its error. An
epoch costs O(nnz·h + N·h²), and no N-by-N array exists.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gce_spark._host.messages import Update
from gce_spark._learn.graph.operators import Operators
from gce_spark._learn.graph.weights import Graph
from gce_spark._learn.training_io import Floats
from gce_spark.errors import TrainingError


class Schedule(NamedTuple):
    epochs: int
    learning_rate: float
    temperature: float


class Trained(NamedTuple):
    logits: Floats  # Z, [nodes, clusters]
    assignment: Floats  # S
    losses: list[float]  # before each epoch, and after the last


class Encoder(nn.Module):
    """Two GCN layers on one-hot nodes, giving each node's logits Z over the super-nodes.

    One-hot features times a weight matrix is that matrix, so it stands here as the table E.

        H₁ = tanh(ÂE)    H₂ = tanh(ÂH₁W)    Z = P[E, H₁, H₂]·O, at RMS 1
    """

    def __init__(self, table: Tensor, clusters: int, generator: torch.Generator) -> None:
        super().__init__()
        hidden = table.shape[1]
        self.table = nn.Parameter(table * (0.1 / table.std().clamp_min(1e-30)))
        self.weight = nn.Parameter(torch.randn(hidden, hidden, generator=generator) / hidden**0.5)
        self.output = nn.Parameter(torch.eye(3 * hidden, clusters))  # Z starts as E.

    def forward(self, graph: Operators) -> Tensor:
        first = graph.propagate(self.table).tanh_()
        second = graph.propagate(first @ self.weight).tanh_()
        of_table, of_first, of_second = self.output.chunk(3)
        logits = (self.table @ of_table).addmm_(first, of_first).addmm_(second, of_second)
        logits = graph.centre(logits)
        return logits * (logits.numel() ** 0.5 / logits.norm().clamp_min(1e-20))


def pool(graph: Operators, assignment: Tensor) -> Tensor:
    """DiffPool's coarse graph SᵀMS, [clusters, clusters]."""
    return assignment.T @ graph.multiply(assignment)


def reconstruction_loss(graph: Operators, assignment: Tensor) -> Tensor:
    """‖M - UBUᵀ‖² / ‖M‖², with U = PS and B the least-squares decoding of A' = UᵀMU.

    With G = UᵀU and B = G⁻¹A'G⁻¹, the error is ‖M‖² - 2⟨B, A'⟩ + ⟨GBG, B⟩.
    """
    centred = graph.centre(assignment)
    pooled, gram = pool(graph, centred).double(), (centred.T @ centred).double()
    ridge = 1e-4 * gram.trace() / len(gram) + 1e-30
    inverse = torch.linalg.inv(gram + ridge * torch.eye(len(gram), device=gram.device))
    decoded = inverse @ pooled @ inverse
    captured_energy = 2 * (decoded * pooled).sum() - (gram @ decoded @ gram * decoded).sum()
    return 1 - captured_energy / graph.energy


def train(
    graph: Graph,
    start: Floats,
    clusters: int,
    schedule: Schedule,
    *,
    seed: int,
    device: torch.device,
    update: Update,
) -> Trained:
    operators = Operators(graph, device)
    generator = torch.Generator().manual_seed(seed)
    encoder = Encoder(torch.from_numpy(start), clusters, generator).to(device)
    optimiser = torch.optim.Adam(encoder.parameters(), schedule.learning_rate)
    losses = []

    def forward() -> tuple[Tensor, Tensor, Tensor]:
        logits = encoder(operators)
        assignment = torch.softmax(logits / schedule.temperature, dim=1)
        loss = reconstruction_loss(operators, assignment)
        if not torch.isfinite(loss):
            raise TrainingError("The loss is no longer finite. Lower learning_rate.")
        losses.append(loss.item())
        return logits, assignment, loss

    for epoch in range(schedule.epochs):
        forward()[-1].backward()
        optimiser.step()
        optimiser.zero_grad()
        update(epoch + 1, schedule.epochs)
    with torch.no_grad():
        logits, assignment, _ = forward()
    return Trained(logits.cpu().numpy(), assignment.cpu().numpy(), losses)
