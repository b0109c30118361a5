"""How `evaluate` fits affinity."""

from __future__ import annotations

import shlex

from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.kinds import METHODS


def affinity_settings(settings: ForEvaluate) -> ForFit | None:
    """With the first method that can serve, at the first dim, and beside any statistics."""
    methods = settings.methods or [settings.method]
    able = [name for name in methods if METHODS[name].learns_from == "counts"]
    if "affinity" not in settings.features or not able:
        return None
    features = ["statistics"] * ("statistics" in settings.features) + ["affinity"]
    dim = settings.dims[0] if settings.dims else settings.dim
    return settings.model_copy(update={"features": features, "method": able[0], "dim": dim})


def pair_flags(settings: ForFit) -> str:
    pairs = ",".join(map("*".join, settings.affinity_pairs or ()))
    return f" --affinity-pairs {shlex.quote(pairs)}" if pairs else ""
