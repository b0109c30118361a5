"""Score every encoder under every downstream model, on the same folds."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from gce_spark._evaluation import scoring
from gce_spark._evaluation.candidates import (
    NATIVE,
    Candidate,
    Features,
    FitStatistics,
    Fold,
    list_candidates,
)
from gce_spark._evaluation.folds import split
from gce_spark._evaluation.results import Evaluation, summarise
from gce_spark._host.messages import warn
from gce_spark._host.progress import Update
from gce_spark._learn.labels import Labels, labels_of, numbers_of
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.groups import FrequencyLimits
from gce_spark._values.classes import MOST_CLASSES


def cross_validate(
    rows: pd.DataFrame,
    columns: Sequence[str],
    fits: Sequence[ForFit],
    fit_statistics: FitStatistics,
    settings: ForEvaluate,
    update: Update,
) -> Evaluation:
    labels = labels_of(rows, str(settings.label), settings.task)
    numbers = numbers_of(rows, settings.numeric)
    if len(labels.classes) > MOST_CLASSES and set(settings.features) != {"vectors"}:
        warn(f"Statistics are left out, since the label has over {MOST_CLASSES} classes.")
        settings = settings.model_copy(update={"features": ["vectors"]})
    candidates = list_candidates(fits, fit_statistics, settings)
    limits, results = FrequencyLimits(**settings.of(FrequencyLimits)).limits, []
    for number, (train, test) in enumerate(split(rows, labels, settings, settings.seed)):
        known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
        fold = Fold(rows.iloc[train], rows.iloc[test], known, columns, limits, settings.seed)
        for at, candidate in enumerate(candidates):
            update(number * len(candidates) + at, settings.folds * len(candidates))
            scored = _scores(candidate, fold, (numbers[train], numbers[test]), truth, settings)
            results += [{**found, "fold": number} for found in scored]
            if candidate.role in ("control", "baseline") or "+" in candidate.name:
                fold.done.pop(candidate.name, None)
    controls = {candidate.name: candidate.control for candidate in candidates if candidate.control}
    flags = {candidate.name: candidate.flags for candidate in candidates if candidate.flags}
    return summarise(pd.DataFrame(results), controls, flags, len(rows))


def _scores(
    candidate: Candidate, fold: Fold, numeric: Features, truth: Labels, settings: ForEvaluate
) -> Iterator[dict[str, Any]]:
    native = candidate.name == NATIVE
    for classifier in dict.fromkeys(settings.classifiers):
        if classifier == ("linear" if native else "catboost"):  # CatBoost runs as its users run it.
            continue
        encoded, _ = candidate.features(fold)
        started = time.perf_counter()
        if classifier == "linear":
            predicted = scoring.predict_linear(encoded, numeric, fold.labels)
        elif classifier == "lightgbm":
            predicted = scoring.predict_lightgbm(encoded, numeric, fold.labels, fold.seed, native)
        else:
            predicted = scoring.predict_catboost(encoded, numeric, fold.labels, fold.seed)
        parts = candidate.name.split("+") if candidate.role == "statistics" else [candidate.name]
        yield {
            "classifier": classifier,
            "encoder": candidate.name,
            "role": candidate.role,
            "width": encoded[0].shape[1],
            "fit_seconds": sum(fold.done[part][1] for part in parts),
            "classifier_seconds": time.perf_counter() - started,
            **scoring.score(truth, predicted),
        }
