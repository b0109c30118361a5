"""A model's columns, sizes and provenance, as text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from gce_spark._features.family import families
from gce_spark._model.record import SHORT_ID, ModelRecord, overview


def facts(model: ModelRecord) -> dict[str, str]:
    info = model.info
    found = {
        "method": model.method,
        "width": f"{model.lookup.width:,}",
        "fitted on": f"{info['rows']:,} rows" + f", {info['pairs']:,} pairs" * model.uses_pairs,
        "source": source_text(info["source"]),
    }
    for family in families(model.parts):
        found |= family.describe(info).facts
    found |= describe_logs(model)
    if info["dropped_share"]:
        found["pruned"] = f"{info['dropped_share']:.1%} of the count"
    found |= {"id": model.id, "space": model.space_id}
    if step := info.get("extension"):
        added = f"{sum(step['added'].values()):,} values added from {source_text(step['source'])}"
        found["extends"] = f"{model.parent}; {added}"
    if waiting := sum(len(pending.values) for pending in model.pending):
        found["waiting"] = f"{waiting:,} values have been seen too rarely for a vector"
    if model.whole_id != model.id:
        found["selected from"] = model.whole_id
    return found


def describe_logs(model: ModelRecord) -> dict[str, str]:
    return {
        log.title: family.describe(log.record.info).line
        for log in model.logs
        for family in families(log.record.parts)
    }


def describe(model: ModelRecord) -> str:
    lines = [f"{name:<14} {value}" for name, value in facts(model).items()]
    ends = [text for f in families(model.parts) for text in f.describe(model.info).paragraphs]
    return "\n\n".join(["\n".join(lines), overview(model).to_string(index=False), *ends])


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


def source_text(source: Any) -> str:
    if isinstance(source, list):
        return f"the sum of {len(source)} counts"
    if not source:
        return "a DataFrame"
    version = f" at version {source['version']}" if "version" in source else ""
    where = f" where {source['where']}" if source["where"] else ""
    return "rows derived from " * bool(source.get("derived")) + source["input"] + version + where
