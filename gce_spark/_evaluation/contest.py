"""Score every encoder under every downstream model, on the same folds."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from gce_spark._counts.label_sums import MOST_CLASSES
from gce_spark._evaluation import scoring
from gce_spark._evaluation.entrants import NATIVE, Entrant, Features, FitStatistics, Fold, entrants
from gce_spark._evaluation.folds import split
from gce_spark._evaluation.results import Evaluation, summarise
from gce_spark._host.messages import warn
from gce_spark._host.progress import Update
from gce_spark._learn.labels import Labels, labels_of, numbers_of
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.groups import Folding


def hold_contest(
    rows: pd.DataFrame,
    columns: Sequence[str],
    candidates: Sequence[ForFit],
    fit_statistics: FitStatistics,
    settings: ForEvaluate,
    update: Update,
) -> Evaluation:
    labels = labels_of(rows, str(settings.label), settings.task)
    numbers = numbers_of(rows, settings.numeric)
    with_statistics = settings.wants_statistics and len(labels.classes) <= MOST_CLASSES
    if settings.wants_statistics and not with_statistics:
        warn(f"Statistics are left out, since the label has over {MOST_CLASSES} classes.")
    field = entrants(candidates, fit_statistics if with_statistics else None, settings)
    limits, results = Folding(**settings.of(Folding)).limits, []
    for number, (train, test) in enumerate(split(rows, labels, settings, settings.seed)):
        known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
        fold = Fold(rows.iloc[train], rows.iloc[test], known, columns, limits, settings.seed)
        for at, entrant in enumerate(field):
            update(number * len(field) + at, settings.folds * len(field))
            scored = _scores(entrant, fold, (numbers[train], numbers[test]), truth, settings)
            results += [{**found, "fold": number} for found in scored]
            if entrant.role in ("control", "baseline") or "+" in entrant.name:
                fold.done.pop(entrant.name, None)
    controls = {entrant.name: entrant.control for entrant in field if entrant.control}
    flags = {entrant.name: entrant.flags for entrant in field if entrant.flags}
    return summarise(pd.DataFrame(results), controls, flags, len(rows))


def _scores(
    entrant: Entrant, fold: Fold, numeric: Features, truth: Labels, settings: ForEvaluate
) -> Iterator[dict[str, Any]]:
    native = entrant.name == NATIVE
    for classifier in dict.fromkeys(settings.classifiers):
        if classifier == ("linear" if native else "catboost"):  # CatBoost runs as its users run it.
            continue
        encoded, _ = entrant.features(fold)
        started = time.perf_counter()
        if classifier == "linear":
            predicted = scoring.predict_linear(encoded, numeric, fold.labels)
        elif classifier == "lightgbm":
            predicted = scoring.predict_lightgbm(encoded, numeric, fold.labels, fold.seed, native)
        else:
            predicted = scoring.predict_catboost(encoded, numeric, fold.labels, fold.seed)
        parts = entrant.name.split("+") if entrant.role == "statistics" else [entrant.name]
        yield {
            "classifier": classifier,
            "encoder": entrant.name,
            "role": entrant.role,
            "width": encoded[0].shape[1],
            "fit_seconds": sum(fold.done[part][1] for part in parts),
            "classifier_seconds": time.perf_counter() - started,
            **scoring.score(truth, predicted),
        }
