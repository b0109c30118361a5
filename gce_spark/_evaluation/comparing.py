"""Score every encoder under every downstream model, on the same folds."""

from __future__ import annotations

import time
from collections.abc import Sequence

import pandas as pd

from gce_spark._evaluation import scoring
from gce_spark._evaluation.encoders import NATIVE, Fold, encoders
from gce_spark._evaluation.folds import split
from gce_spark._evaluation.results import Evaluation, summarise
from gce_spark._learn.targets import Target, numbers_of, target_of
from gce_spark._progress import Update
from gce_spark._settings import Counting, Evaluating, Training


def compare(
    rows: pd.DataFrame,
    columns: Sequence[str],
    counting: Counting,
    candidates: Sequence[Training],
    plan: Evaluating,
    update: Update,
) -> Evaluation:
    seed = candidates[0].seed
    target = target_of(rows, str(counting.label), candidates[0].task)
    numbers = numbers_of(rows, counting.numeric)
    entrants = encoders(candidates, sweep=plan.dims is not None)
    results = []
    for number, (train, test) in enumerate(split(rows, target, plan, seed)):
        known, truth = (Target(target.values[part], target.classes) for part in (train, test))
        fold = Fold(rows.iloc[train], rows.iloc[test], known, columns, counting, seed)
        numeric = numbers[train], numbers[test]
        for at, encoder in enumerate(entrants):
            update(number * len(entrants) + at, plan.folds * len(entrants))
            started = time.perf_counter()
            encoded = encoder.encode(fold)
            seconds = time.perf_counter() - started
            for classifier in dict.fromkeys(plan.classifiers):
                native, started = encoder.name == NATIVE, time.perf_counter()
                if classifier == "lightgbm":
                    predicted = scoring.predict_lightgbm(encoded, numeric, known, seed, native)
                elif native:
                    continue
                else:
                    predicted = scoring.predict_linear(encoded, numeric, known)
                results.append(
                    {
                        "classifier": classifier,
                        "encoder": encoder.name,
                        "role": encoder.role,
                        "fold": number,
                        "width": encoded[0].shape[1],
                        "fit_seconds": seconds,
                        "classifier_seconds": time.perf_counter() - started,
                        **scoring.score(truth, predicted),
                    }
                )
    controls = {encoder.name: encoder.control for encoder in entrants if encoder.control}
    return summarise(pd.DataFrame(results), controls, len(rows))
