"""A model's columns, sizes and provenance, as text."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gce_spark._model.record import ModelRecord


def facts(model: ModelRecord) -> dict[str, str]:
    info = model.info
    settings, training = info["settings"], info["training"]
    found = {
        "method": f"{settings['method']}, dim {settings['dim']}, seed {settings['seed']}",
        "width": f"{model.lookup.width:,}",
        "fitted on": f"{info['rows']:,} rows, {info['pairs']:,} pairs",
        "source": _source(info["source"]),
    }
    if "reconstruction" in training:
        found["reconstruction"] = f"{training['reconstruction']:.1%} of the centred graph"
    if info["dropped_share"]:
        found["pruned"] = f"{info['dropped_share']:.1%} of the count"
    found |= {"id": model.id, "space": model.space_id}
    if step := info.get("extension"):
        added = f"{sum(step['added'].values()):,} values added from {_source(step['source'])}"
        found["extends"] = f"{model.parent}; {added}"
    return found


def describe(model: ModelRecord) -> str:
    lines = [f"{name:<15}{value}" for name, value in facts(model).items()]
    return "\n".join([*lines, "", overview(model).to_string(index=False)])


def overview(model: ModelRecord) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "column": v.name,
            "values": len(v.values),
            "slice": f"{part.start}:{part.stop}",
            "missing": f"{v.counts[v.missing :][: v.has_missing].sum() / v.counts.sum():.1%}",
            "rare": f"{v.counts[v.rare :].sum() / v.counts.sum():.1%}",
        }
        for v, part in zip(model.vocabularies, model.lookup.slices.values(), strict=True)
    )


def _source(source: Any) -> str:
    if isinstance(source, list):
        return f"the sum of {len(source)} counts"
    if not source:
        return "a DataFrame"
    version = f" at version {source['version']}" if "version" in source else ""
    return source["input"] + version + (f" where {source['where']}" if source["where"] else "")
