"""A model's columns, sizes and provenance, as text."""

from __future__ import annotations

from typing import Any

from gce_spark._core.model import Model


def facts(model: Model) -> dict[str, str]:
    info = model.info
    settings, training = info["settings"], info["training"]
    found = {
        "method": f"{settings['method']}, dim {settings['dim']}, seed {settings['seed']}",
        "width": f"{model.width:,}",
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


def describe(model: Model) -> str:
    lines = [f"{name:<15}{value}" for name, value in facts(model).items()]
    return "\n".join([*lines, "", model._overview().to_string(index=False)])


def _source(source: Any) -> str:
    if isinstance(source, list):
        return f"the sum of {len(source)} counts"
    if not source:
        return "a DataFrame"
    version = f" at version {source['version']}" if "version" in source else ""
    return source["input"] + version + (f" where {source['where']}" if source["where"] else "")
