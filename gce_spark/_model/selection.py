"""A model of some of another's columns, with the same floats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gce_spark._counts.pairs import Pairs
from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import Vectors
from gce_spark._values import names
from gce_spark.errors import SettingsError


def select_columns(model: ModelRecord, columns: Sequence[str]) -> ModelRecord:
    """Statistics stay where all the columns of their cross do."""
    chosen = [names.position(name, model.columns) for name in columns]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingsError(f"Select some of {names.listing(model.columns)}, each once.")
    if chosen == list(range(len(model.columns))):
        return model

    def moved(cross: Sequence[int]) -> tuple[int, ...]:
        return tuple(map(chosen.index, cross))

    kept: list[Any] = [block for block in model.blocks if set(block.columns) <= set(chosen)]
    blocks = [replace(block, columns=moved(block.columns)) for block in kept]
    blocks.sort(key=lambda block: block.columns if isinstance(block, Vectors) else (len(chosen),))
    vocabularies = tuple(model.vocabularies[at] for at in chosen)
    info: dict[str, Any] = model.info | {"selected_from": model.whole_id}
    sums = model.sums
    if sums:
        groups = [g for g in sums.target_spec.groups if set(g) <= set(chosen)]
        combinations = tuple(sums.groups[sums.target_spec.groups.index(g)] for g in groups)
        target_spec = replace(sums.target_spec, groups=tuple(map(moved, groups)))
        sums, left = (
            replace(sums, target_spec=target_spec, groups=combinations),
            {v.name for v in vocabularies},
        )
        described = [g for g in info["statistics"]["groups"] if set(g["columns"]) <= left]
        info["statistics"] = info["statistics"] | {"groups": described}
    nodes = np.concatenate([np.arange(*model.offsets[at : at + 2]) for at in chosen])
    number = np.full(model.offsets[-1], -1)
    number[nodes] = np.arange(len(nodes))
    edges = model.edges.take((number[model.edges.first] >= 0) & (number[model.edges.second] >= 0))
    return ModelRecord(
        vocabularies,
        tuple(blocks),
        info,
        model.super_nodes[nodes],
        Pairs.of(number[edges.first], number[edges.second], edges.counts),
        model.space_id,
        model.parent,
        sums,
        recorded_lineage=model.lineage,
    )
