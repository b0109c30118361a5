"""A model of some of another's columns, with the same floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gce_spark._counts.pairs import Pairs
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark.errors import SettingsError


def select_columns(model: ModelRecord, columns: Sequence[str]) -> ModelRecord:
    """A cross's floats stay where all its columns do."""
    chosen = [names.position(name, model.columns) for name in columns]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingsError(f"Select some of {names.listing(model.columns)}, each once.")
    if chosen == list(range(len(model.columns))):
        return model
    nodes = np.concatenate([np.arange(*model.offsets[at : at + 2]) for at in chosen])
    number = np.full(model.offsets[-1], -1)
    number[nodes] = np.arange(len(nodes))
    edges = model.edges.take((number[model.edges.first] >= 0) & (number[model.edges.second] >= 0))
    selection = ModelRecord(
        tuple(model.vocabularies[at] for at in chosen),
        {},
        model.info | {"selected_from": model.whole_id},
        model.super_nodes[nodes],
        Pairs.of(number[edges.first], number[edges.second], edges.counts),
        model.space_id,
        model.parent,
        recorded_lineage=model.lineage,
    ).made_from(model)
    for part in model.parts.values():
        selection = part.select(chosen, selection)
    return selection
