"""evaluate."""

from __future__ import annotations

from typing_extensions import Unpack

from gce_spark._api.choosing import Columns, choose, sample
from gce_spark._evaluation.results import Evaluation
from gce_spark._frames.frame import AnyFrame, frame_of
from gce_spark._host.extras import require
from gce_spark._host.progress import stage
from gce_spark._learn.labels import labelled_rows
from gce_spark._learn.learning import check_installed
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.keywords import EvaluateOptions
from gce_spark._options.resolving import build, resolved
from gce_spark.errors import SettingsError


def evaluate(
    df: AnyFrame, columns: Columns = None, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """Do these embeddings help to predict `label`? Print the result for a table and a verdict.

    Each method is compared with one-hot, label and target encoding, LightGBM's own categoricals
    and random vectors. All share the folds and the `numeric` columns, and every encoder is fitted
    on the training rows of each fold. At most `sample_rows` rows are used.
    """
    with resolved(ForEvaluate, options) as settings:
        candidates, frame = check_evaluation(settings), frame_of(df)
        supervised = all(candidate.entry.supervised for candidate in candidates)
        chosen = choose(frame, columns, settings, fewest=1 if supervised else 2)
        label = str(settings.label)
        others = [label, *settings.numeric, *filter(None, [settings.time_column])]
        rows = labelled_rows(sample(frame, [*chosen, *others], settings), label)
        from gce_spark._evaluation.contest import hold_contest

        with stage("Evaluating") as update:
            return hold_contest(rows, chosen, candidates, settings, update)


def check_evaluation(settings: ForEvaluate) -> list[ForFit]:
    """Refuse what cannot run, and return the settings of each method at each dimension."""
    if not settings.label:
        raise SettingsError("evaluate needs the column to predict. Name it in --label.")
    require("sklearn", "evaluate", "evaluate", at_least=(1, 9))
    if "lightgbm" in settings.classifiers:
        require("lightgbm", "evaluate", "Classifier lightgbm")
    candidates = [
        build(ForFit, {**settings.of(ForFit, given_only=True), "method": method, "dim": dim})
        for dim in dict.fromkeys(settings.dims or []) or [settings.dim]
        for method in dict.fromkeys(settings.methods or [settings.method])
    ]
    for candidate in candidates:
        check_installed(candidate)
    return candidates
