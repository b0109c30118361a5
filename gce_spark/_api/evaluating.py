"""evaluate."""

from __future__ import annotations

from typing import Any

from gce_spark._api import frames
from gce_spark._api.frames import Columns, Frame
from gce_spark._core.extras import require
from gce_spark._evaluation.results import Evaluation
from gce_spark._learn.methods import check_installed
from gce_spark._learn.targets import labelled_rows
from gce_spark._progress import stage
from gce_spark._settings import Counting, Evaluating, Training, build
from gce_spark.errors import SettingsError


def evaluate(df: Frame, columns: Columns = None, **options: Any) -> Evaluation:
    """Do these embeddings help to predict `label`? Print the result for a table and a verdict.

    Each method is compared with one-hot, label and target encoding, LightGBM's own categoricals
    and random vectors. All share the folds and the `numeric` columns, and every encoder is fitted
    on the training rows of each fold. At most `sample_rows` rows are used.

    Options: label, numeric, methods, classifiers, dims, folds, time_column, and those of `fit`.
    """
    with frames.accepting(options, Counting, Training, Evaluating):
        counting, plan = build(Counting, options), build(Evaluating, options)
        candidates = check_evaluation(options)
        supervised = all(settings.method == "entity" for settings in candidates)
        chosen = frames.choose(df, columns, counting, fewest=1 if supervised else 2)
        label, first = str(counting.label), candidates[0]
        others = [label, *counting.numeric, *filter(None, [plan.time_column])]
        rows = frames.sample(df, [*chosen, *others], first.sample_rows, first.seed)
        from gce_spark._evaluation.comparing import compare

        with stage("Evaluating") as update:
            return compare(labelled_rows(rows, label), chosen, counting, candidates, plan, update)


def check_evaluation(options: dict[str, Any]) -> list[Training]:
    """Refuse what cannot run, and return the settings of each method at each dimension."""
    plan, training = build(Evaluating, options), build(Training, options)
    if not build(Counting, options).label:
        raise SettingsError("evaluate needs the column to predict. Name it in --label.")
    require("sklearn", "evaluate", "evaluate")
    if "lightgbm" in plan.classifiers:
        require("lightgbm", "evaluate", "Classifier lightgbm")
    candidates = [
        build(Training, {**options, "method": method, "dim": dim})
        for dim in dict.fromkeys(plan.dims or []) or [training.dim]
        for method in dict.fromkeys(plan.methods or [training.method])
    ]
    for settings in candidates:
        check_installed(settings)
    return candidates
