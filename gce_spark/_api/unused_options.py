"""Warnings about options that change nothing in the fit that was asked for."""

from __future__ import annotations

from collections.abc import Sequence

from gce_spark._host.messages import warn
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.groups import Training


def warn_of_unused_options(settings: ForFit) -> None:
    if settings.numeric and not (settings.entry.supervised and settings.wants_vectors):
        warn(
            f"Only method entity learns from numeric columns, so {', '.join(settings.numeric)} "
            "will just be left out. To embed numbers, name them in --bins."
        )
    fits = [settings] if settings.trains_vectors else []
    _warn_of_others(
        settings, fits, _taken_by(fits) | ({"seed"} if "affinity" in settings.features else set())
    )


def warn_of_unused_evaluation_options(settings: ForEvaluate, fits: Sequence[ForFit]) -> None:
    """It samples and folds the rows for any method, and makes no estimate of memory."""
    _warn_of_others(settings, fits, (_taken_by(fits) | {"sample_rows", "seed"}) - {"memory_limit"})


def _taken_by(fits: Sequence[Training]) -> set[str]:
    return {key for fit in fits for key in fit.options_in_use}


def _warn_of_others(settings: Training, fits: Sequence[Training], taken: set[str]) -> None:
    """A default is no request: the adapters pass theirs on."""
    defaults = Training().of(Training)
    changed = [key for key, value in settings.of(Training).items() if value != defaults[key]]
    if idle := ", ".join(key for key in changed if key not in taken):
        methods = " or ".join(dict.fromkeys(fit.method for fit in fits))
        warn(
            f"With method {methods} as it is set, these change nothing: {idle}."
            if fits
            else f"Only vectors are trained, so without them these change nothing: {idle}."
        )
