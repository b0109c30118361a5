"""A model's statistics, and the label sums behind them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gce_spark._features.statistics.block import Statistics
from gce_spark._features.statistics.folds import (
    check_fits_rows,
    check_told,
    folds_of_model,
    has_all_rows,
)
from gce_spark._features.statistics.sums import read_sums
from gce_spark._model.lookup import Folds
from gce_spark._model.part import ExportShape, Part, RowsSeen, export_combinations, move_cross
from gce_spark._model.record import ModelRecord
from gce_spark._values.classes import describe_label

SIGNAL = (
    "Signal is the share of the label's variance that a group's cross-fitted rate explains alone."
)


class StatisticsPart(Part):
    family = "statistics"
    block_types = (Statistics,)
    cross_fits = True
    read_aggregate = staticmethod(read_sums)

    def select(self, chosen: Sequence[int], selection: ModelRecord) -> ModelRecord:
        sums, info = self.aggregate, selection.info["statistics"]
        kept = {
            move_cross(cross, chosen): combinations
            for cross, combinations in zip(sums.target_spec.groups, sums.groups, strict=True)
            if set(cross) <= set(chosen)
        }
        target_spec = replace(sums.target_spec, groups=tuple(kept))
        sums = replace(sums, target_spec=target_spec, groups=tuple(kept.values()))
        described = [g for g in info["groups"] if set(g["columns"]) <= set(selection.columns)]
        part = StatisticsPart(self.blocks_among(chosen), sums)
        return selection.with_part(part, {"statistics": info | {"groups": described}})

    def export(self, model: ModelRecord, options: ExportShape) -> Iterator[pa.Table]:
        for block, combinations in zip(self.blocks, self.aggregate.groups[1:], strict=True):
            members = zip(block.columns, np.unravel_index(block.codes, block.sizes), strict=True)
            keys = [model.vocabularies[column].keys.take(nodes) for column, nodes in members]
            yield export_combinations(block.name, keys, combinations.rows, block.full)

    def facts(self, model: ModelRecord) -> dict[str, str]:
        spec, by = self.aggregate.target_spec, self.aggregate.folded_by
        return {"label": f"{describe_label(spec.label, spec.classes)}, folded by {by}"}

    def describe(self, model: ModelRecord) -> list[str]:
        return [f"{signals(model).to_string(index=False)}\n{SIGNAL}"]

    def folds(self, model: ModelRecord) -> Folds:
        is_complete = has_all_rows(model, self.aggregate)
        return folds_of_model(
            self.aggregate, self.blocks, model.vocabularies, is_complete=is_complete
        )

    def check_encoding(
        self, model: ModelRecord, cross_fit: bool | None, source: dict[str, Any] | None
    ) -> None:
        check_told(model, self.aggregate, cross_fit, source)

    def check_encoded(self, model: ModelRecord, cross_fit: bool | None, seen: RowsSeen) -> None:
        check_fits_rows(model, self.aggregate, cross_fit, seen)


def signals(model: ModelRecord) -> pd.DataFrame:
    """The groups of a model's statistics, the strongest first."""
    groups = model.info["statistics"]["groups"]
    return pd.DataFrame(
        {
            "group": " * ".join(group["columns"]),
            "cells": group["cells"],
            "smoothing": f"{np.median(group['smoothing']):.1f}",
            "signal": f"{group['signal']:.1%}",
        }
        for group in sorted(groups, key=lambda group: -group["signal"])
    )
