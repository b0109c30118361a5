"""Which of a call's options a model has settled otherwise. `extend` warns, and `update` refuses."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gce_spark._api.counting import fixed_options
from gce_spark._features.family import families
from gce_spark._model.record import FAMILIES, ModelRecord
from gce_spark._options.calls import ForCount, ForFit
from gce_spark._sums.ledger import LEDGER

INCIDENTAL = {"device", "memory_limit"}  # They bear on where a model is trained, and not on which.


def differing_options(model: ModelRecord, given: ForCount) -> list[str]:
    """Of those that decide what is summed."""
    logs = [log.record for log in model.logs]
    held: dict[str, Any] = {"features": model.info["settings"].get("features") or list(model.parts)}
    for own in (*logs, model):
        held |= fixed_options(own)
    held["period"] = held.get("period", "day").replace("a number", "day")
    if LEDGER not in model.aggregates:
        held["id_column"] = given.id_column  # Its rows are known from now on.
    specs = [own.spec for record in (model, *logs) for own in record.aggregates.values()]
    held["aggregate"] = [name for spec in specs for name in spec.numbers]
    held["profiles"] = [pair for log in logs for pair in log.info["settings"]["profiles"]]
    held["bins"] = [v.name for v in model.vocabularies if v.edges is not None]
    crosses = {frozenset(name) for spec in specs for name in spec.names}

    def agrees(name: str, value: Any) -> bool:
        if name in ("groups", "affinity_pairs"):
            return all(frozenset(map(str.lower, cross)) in crosses for cross in value)
        if name == "delay":
            return value in (int(str(held.get(name, 0)).split()[0]), model.info.get("delay_given"))
        return value == "auto" or _plain(value) == _plain(held.get(name))

    fixed = {key for family in families(FAMILIES) for key in family.options}
    fixed |= {"bins", "features", "task", "id_column", *(held.keys() & {"label", "time_column"})}
    asked = sorted(given.model_fields_set & fixed)
    return [name for name in asked if not agrees(name, getattr(given, name))]


def differing_from_fit(model: ModelRecord, given: ForFit, columns: list[str] | None) -> list[str]:
    """Of all the options of a fit."""
    stored, own = model.info["settings"], given.of(ForFit, given_only=True)
    compared = own.keys() & stored.keys() - {*INCIDENTAL, "features", "task", "time_column"}
    found = {name for name in compared if own[name] != stored[name]}
    lacked = {name: name not in stored for name in ("group_by", "weight", "half_life")}
    lacked["id_column"] = LEDGER not in model.aggregates and bool(model.parts)
    lacked["label"] = "label" not in fixed_options(model) and not (
        given.wants_vectors or model.logs
    )
    lacked["time_column"] = not (model.lookup.clock or given.wants_vectors)
    found |= {name for name, is_lacked in lacked.items() if is_lacked and own.get(name)}
    if columns and _lower(columns) != _lower(model.info.get("columns", model.columns)):
        found.add("columns")
    return sorted(found.union(differing_options(model, given)))


def _plain(value: Any) -> Any:
    """Neither case nor order matters, and nothing is as good as none."""
    if isinstance(value, list | dict):
        return set(_lower(map(str, value))) or None
    return str(value).lower() if value else None


def _lower(names: Iterable[str]) -> list[str]:
    return [name.lower() for name in names]
