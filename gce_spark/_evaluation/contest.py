"""Score every encoder under every downstream model, on the same folds."""

from __future__ import annotations

import time
from collections.abc import Sequence

import pandas as pd

from gce_spark._evaluation import scoring
from gce_spark._evaluation.entrants import NATIVE, Fold, entrants
from gce_spark._evaluation.folds import split
from gce_spark._evaluation.results import Evaluation, summarise
from gce_spark._host.progress import Update
from gce_spark._learn.labels import Labels, labels_of, numbers_of
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.groups import Folding


def hold_contest(
    rows: pd.DataFrame,
    columns: Sequence[str],
    candidates: Sequence[ForFit],
    settings: ForEvaluate,
    update: Update,
) -> Evaluation:
    seed = settings.seed
    labels = labels_of(rows, str(settings.label), settings.task)
    numbers = numbers_of(rows, settings.numeric)
    field = entrants(candidates, sweep=settings.dims is not None)
    limits, results = Folding(**settings.of(Folding)).limits, []
    for number, (train, test) in enumerate(split(rows, labels, settings, seed)):
        known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
        fold = Fold(rows.iloc[train], rows.iloc[test], known, columns, limits, seed)
        numeric = numbers[train], numbers[test]
        for at, entrant in enumerate(field):
            update(number * len(field) + at, settings.folds * len(field))
            started = time.perf_counter()
            encoded = entrant.encode(fold)
            seconds = time.perf_counter() - started
            for classifier in dict.fromkeys(settings.classifiers):
                native, started = entrant.name == NATIVE, time.perf_counter()
                if classifier == "lightgbm":
                    predicted = scoring.predict_lightgbm(encoded, numeric, known, seed, native)
                elif native:
                    continue
                else:
                    predicted = scoring.predict_linear(encoded, numeric, known)
                results.append(
                    {
                        "classifier": classifier,
                        "encoder": entrant.name,
                        "role": entrant.role,
                        "fold": number,
                        "width": encoded[0].shape[1],
                        "fit_seconds": seconds,
                        "classifier_seconds": time.perf_counter() - started,
                        **scoring.score(truth, predicted),
                    }
                )
    controls = {entrant.name: entrant.control for entrant in field if entrant.control}
    return summarise(pd.DataFrame(results), controls, len(rows))
