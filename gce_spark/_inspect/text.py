"""A model's columns, sizes and provenance, as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._values import names

SIGNAL = (
    "Signal is the share of the label's variance that a group's cross-fitted rate explains alone."
)


def facts(model: ModelRecord) -> dict[str, str]:
    info = model.info
    settings, training = info["settings"], info["training"]
    found = {
        "method": method_of(model)
        + f", dim {settings['dim']}, seed {settings['seed']}" * bool(model.matrices),
        "width": f"{model.lookup.width:,}",
        "fitted on": f"{info['rows']:,} rows, {info['pairs']:,} pairs",
        "source": source_text(info["source"]),
    }
    if statistics := info.get("statistics"):
        classes, by = statistics["classes"], ", ".join(statistics["fold_by"]) or "the categories"
        kind = (
            "a number" if classes is None else f"{len(classes)} classes: {names.listing(classes)}"
        )
        found["label"] = f"{statistics['label']} ({kind}), folded by {by}"
    if "reconstruction" in training:
        found["reconstruction"] = f"{training['reconstruction']:.1%} of the centred graph"
    if info["dropped_share"]:
        found["pruned"] = f"{info['dropped_share']:.1%} of the count"
    found |= {"id": model.id, "space": model.space_id}
    if step := info.get("extension"):
        added = f"{sum(step['added'].values()):,} values added from {source_text(step['source'])}"
        found["extends"] = f"{model.parent}; {added}"
    if waiting := sum(len(backlog.values) for backlog in model.backlogs):
        found["waiting"] = f"{waiting:,} values have been seen too rarely for a vector"
    if model.whole_id != model.id:
        found["selected from"] = model.whole_id
    return found


def describe(model: ModelRecord) -> str:
    lines = [f"{name:<15}{value}" for name, value in facts(model).items()]
    lines += ["", overview(model).to_string(index=False)]
    if model.sums:
        lines += ["", signals(model).to_string(index=False), SIGNAL]
    return "\n".join(lines)


def describe_writes(writes: Sequence[Mapping[str, Any]]) -> str:
    return pd.DataFrame(
        {
            "version": write["version"],
            "time": write["time"],
            "operation": write["operation"],
            "rows": "" if write["rows"] is None else f"{write['rows']:,}",
            "model": write["model_id"] or "",
            "space": (write["space_id"] or "")[:SHORT_ID],
            "source": source_text(write["source"]) if write["model_id"] else "",
        }
        for write in writes
    ).to_string(index=False)


def method_of(model: ModelRecord) -> str:
    vectors = [model.info["settings"]["method"]] * bool(model.matrices)
    return "+".join(vectors + ["statistics"] * bool(model.sums))


def signals(model: ModelRecord) -> pd.DataFrame:
    """The groups of a model's statistics, the strongest first."""
    groups = model.info.get("statistics", {}).get("groups", [])
    return pd.DataFrame(
        {
            "group": " * ".join(group["columns"]),
            "cells": group["cells"],
            "smoothing": f"{np.median(group['smoothing']):.1f}",
            "signal": f"{group['signal']:.1%}",
        }
        for group in sorted(groups, key=lambda group: -group["signal"])
    )


def overview(model: ModelRecord) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "column": v.name,
            "values": len(v.values),
            "slice": f"{part.start}:{part.stop}",
            "missing": f"{v.counts[v.missing :][: v.has_missing].sum() / v.counts.sum():.1%}",
            "rare": f"{v.counts[v.rare :].sum() / v.counts.sum():.1%}",
        }
        for v, part in zip(model.vocabularies, model.lookup.slices.values(), strict=False)
    )


def source_text(source: Any) -> str:
    if isinstance(source, list):
        return f"the sum of {len(source)} counts"
    if not source:
        return "a DataFrame"
    version = f" at version {source['version']}" if "version" in source else ""
    where = f" where {source['where']}" if source["where"] else ""
    return "rows derived from " * bool(source.get("derived")) + source["input"] + version + where
