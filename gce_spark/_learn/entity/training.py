"""Supervised entity embeddings: train the network on a label, and keep its tables."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gce_spark._host.messages import Update
from gce_spark._learn.devices import pick_device, seed_torch
from gce_spark._learn.entity.network import EntityNetwork
from gce_spark._learn.labels import Labels, labels_of, numbers_of
from gce_spark._learn.training_io import (
    Floats,
    Start,
    TrainingInput,
    TrainingResult,
    nodes_of,
    width_of,
)
from gce_spark._options.groups import Training
from gce_spark._values.hashing import FOLDS
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Ints, Vocabulary
from gce_spark.errors import TrainingError

_HIDDEN_SHARE = 0.05  # Of cells, shown as unseen in training so that their vector is learned.
_HELD_OUT_SHARE = 0.15
_FEWEST_TO_HOLD_OUT = 50
_PATIENCE_STEPS = 400
_PREDICT_ROWS = 65_536


@dataclass(frozen=True)
class Scaler:
    """Fills missing numbers with the median, then standardises."""

    median: Floats
    mean: Floats
    spread: Floats

    @classmethod
    def fit(cls, numbers: Floats) -> Scaler:
        median = np.nanmedian(np.where(np.isnan(numbers).all(axis=0), 0, numbers), axis=0)
        filled = np.where(np.isnan(numbers), median, numbers)
        spread = filled.std(axis=0)
        return cls(median, filled.mean(axis=0), np.where(spread > 0, spread, 1))

    def apply(self, numbers: Floats) -> Floats:
        return (np.where(np.isnan(numbers), self.median, numbers) - self.mean) / self.spread


@dataclass(frozen=True)
class Entity:
    """A trained network, with all that it needs to predict."""

    network: EntityNetwork
    vocabularies: Sequence[Vocabulary]
    numbers: Scaler
    label: Scaler | None
    record: dict[str, Any]

    def predict(self, nodes: NDArray[np.int32], numbers: Floats) -> Floats:
        """Logits, or a regression's values: [rows, outputs]."""
        x_cat = torch.from_numpy(_codes(nodes, self.vocabularies))
        raw = _predict(self.network, x_cat, torch.from_numpy(self.numbers.apply(numbers))).numpy()
        return raw if self.label is None else raw * self.label.spread + self.label.mean


def entity(inputs: TrainingInput) -> TrainingResult:
    vocabularies, rows, settings = inputs.counts.vocabularies, inputs.rows, inputs.settings
    trained, by_fold = train_entity(
        vocabularies,
        nodes_of(rows, vocabularies),
        numbers_of(rows, settings.numeric),
        labels_of(rows, str(settings.label), settings.task),
        settings,
        start=inputs.start,
        update=inputs.update,
        folds=inputs.folds,
    )
    start = inputs.start and inputs.start.id
    target_spec = {"label": settings.label, "numeric": settings.numeric, "start": start}
    matrices, *others = (_matrices(own, vocabularies) for own in (trained.network, *by_fold))
    return TrainingResult(matrices, trained.record, settings=target_spec, out_of_fold=others)


def _matrices(network: EntityNetwork, vocabularies: Sequence[Vocabulary]) -> list[Floats]:
    """A row for each node, then the fallback, which the rare node shares."""
    return [
        table.detach().cpu().numpy()[np.minimum(np.arange(len(v) + 1), v.rare)]
        for table, v in zip(network.embeddings.parameters(), vocabularies, strict=True)
    ]


def train_entity(
    vocabularies: Sequence[Vocabulary],
    nodes: NDArray[np.int32],
    numbers: Floats,
    target: Labels,
    settings: Training,
    *,
    start: Start | None,
    update: Update,
    folds: Ints | None = None,
) -> tuple[Entity, list[EntityNetwork]]:
    """With `folds`, also a network for each, whose embeddings have not seen its rows.

    Those are learned anew under the trained layers, which keeps them all in one space.
    """
    ties = [] if folds is None else [folds]
    order = np.lexsort([*ties, *nodes.T, *numbers.T, target.values])  # Whatever order they came in.
    np.random.default_rng(settings.seed).shuffle(order)
    nodes, numbers, labels = nodes[order], numbers[order], target.values[order]
    scaler, label_scaler = Scaler.fit(numbers), None
    if not target.classes:
        label_scaler = Scaler.fit(labels[:, None])
        labels = label_scaler.apply(labels[:, None])[:, 0]
    device = pick_device(settings.device)
    rows = [
        torch.from_numpy(_codes(nodes, vocabularies)).to(device),
        torch.from_numpy(scaler.apply(numbers)).float().to(device),
        torch.from_numpy(labels).float().to(device),
    ]
    with seed_torch(settings.seed, device):
        network = _network(vocabularies, numbers.shape[1], target, settings, start).to(device)
        untrained, by_fold = copy.deepcopy(network.embeddings), []
        record = _descend(network, rows, target, settings, update)
        for others in () if folds is None else (folds[order] != fold for fold in range(FOLDS)):
            by_fold.append(copy.deepcopy(network).requires_grad_(False))
            by_fold[-1].embeddings = copy.deepcopy(untrained)
            if others.any():
                own = [part[torch.from_numpy(np.flatnonzero(others)).to(device)] for part in rows]
                _descend(by_fold[-1], own, target, settings, update)
    # In float64, a row's prediction does not depend on the batch that it comes in.
    network = network.cpu().double().eval()
    record = {"device": device.type, **record}
    return Entity(network, vocabularies, scaler, label_scaler, record), by_fold


def _codes(nodes: NDArray[np.int32], vocabularies: Sequence[Vocabulary]) -> NDArray[np.int64]:
    """Rare and unseen share each table's last row."""
    return np.minimum(nodes, np.array([v.rare for v in vocabularies], np.int64))


def _network(
    vocabularies: Sequence[Vocabulary],
    n_numeric: int,
    target: Labels,
    settings: Training,
    start: Start | None,
) -> EntityNetwork:
    tables = [_starting_table(start, v) for v in vocabularies] if start else []
    dims = settings.dims_of([v.name for v in vocabularies])
    widths = [table.shape[1] for table in tables] or list(map(width_of, vocabularies, dims))
    sizes = [v.rare + 1 for v in vocabularies]
    network = EntityNetwork(sizes, n_numeric, target.outputs, widths, settings.hidden or 64)
    with torch.no_grad():
        for weight, table in zip(network.embeddings.parameters(), tables, strict=False):
            weight.copy_(torch.from_numpy(table))
    return network


def _starting_table(start: Start, vocabulary: Vocabulary) -> Floats:
    theirs, matrix = start.vectors_of(vocabulary.name)
    return matrix[[*theirs.find(as_list(vocabulary.keys[: vocabulary.rare])), -1]]


def _descend(
    network: EntityNetwork, rows: list[Tensor], target: Labels, settings: Training, update: Update
) -> dict[str, Any]:
    """Adam, stopping early and going back to the epoch that did best on held-out rows."""
    total = len(rows[0])
    held = int(_HELD_OUT_SHARE * total) if total >= _FEWEST_TO_HOLD_OUT else 0
    x_cat, x_con, labels = (part[held:] for part in rows)
    check_cat, check_con, check_labels = (part[: held or total] for part in rows)
    batch = settings.batch_size or min(1024, max(32, len(labels) // 64))
    steps = math.ceil(len(labels) / batch)
    patience = max(3, min(30, _PATIENCE_STEPS // steps))
    epochs = settings.epochs or max(30, min(300, 10 * _PATIENCE_STEPS // steps))
    unseen = x_cat.new_tensor([len(table) - 1 for table in network.embeddings.parameters()])
    optimiser = torch.optim.AdamW(network.parameters(), settings.learning_rate or 0.003)
    losses: list[float] = []
    for epoch in range(epochs):
        network.train()
        for chosen in torch.randperm(len(labels), device=labels.device).split(batch):
            codes = x_cat[chosen]
            hidden = torch.rand(codes.shape, device=codes.device) < _HIDDEN_SHARE
            predicted = network(torch.where(hidden, unseen, codes), x_con[chosen])
            optimiser.zero_grad()
            _loss(predicted, labels[chosen], target).backward()
            optimiser.step()
        predicted = _predict(network.eval(), check_cat, check_con)
        losses.append(_loss(predicted, check_labels, target).item())
        if not math.isfinite(losses[-1]):
            raise TrainingError("The loss is no longer finite. Lower learning_rate.")
        best = int(np.argmin(losses))
        if best == epoch:
            kept = copy.deepcopy(network.state_dict())
        update(epoch + 1, epochs)
        if epoch - best >= patience:
            break
    network.load_state_dict(kept)
    return {"losses": losses, "best_epoch": best + 1, "batch_size": batch}


def _loss(predicted: Tensor, labels: Tensor, target: Labels) -> Tensor:
    if target.outputs > 1:
        return functional.cross_entropy(predicted, labels.long())
    if target.classes:
        return functional.binary_cross_entropy_with_logits(predicted[:, 0], labels)
    return functional.mse_loss(predicted[:, 0], labels)


@torch.no_grad()
def _predict(network: EntityNetwork, x_cat: Tensor, x_con: Tensor) -> Tensor:
    return torch.cat(list(map(network, x_cat.split(_PREDICT_ROWS), x_con.split(_PREDICT_ROWS))))
