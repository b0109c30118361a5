"""evaluate."""

from __future__ import annotations

import shlex
import warnings
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from typing_extensions import Unpack

from gce_spark._api import logs
from gce_spark._api.column_selection import Columns, choose_columns, sample
from gce_spark._api.counting import count_frame, least_delay, refuse_beyond_rows
from gce_spark._api.training import fewest_columns, fit_with_logs, warn_of_unused_evaluation_options
from gce_spark._evaluation.affinity import affinity_settings
from gce_spark._evaluation.results import Evaluation
from gce_spark._features.family import check_counting, has_column
from gce_spark._features.fitting import learn
from gce_spark._features.forms import for_sampling, settle_time
from gce_spark._features.labels import task_of
from gce_spark._features.planning import settle_timing, sum_rows
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.environment import require
from gce_spark._host.messages import say, silence, stage
from gce_spark._learn.labels import labelled_rows
from gce_spark._learn.training import check_installed
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import LOGS, ModelRecord
from gce_spark._options.calls import ForEvaluate, ForFit, build, lists_options, resolve_options
from gce_spark._options.keywords import EvaluateOptions
from gce_spark._sums.spec import Label, Spec
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark.errors import GceWarning, SettingsError

_MOST_PERIODS = 5_000  # of a numeric time, unless temporal features are asked for


@lists_options(ForEvaluate)
def evaluate(
    df: AnyFrame, columns: Columns = None, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """Which features predict `label` best? Print the result for a table and a verdict.

    Vectors, statistics and both together are compared with one-hot, label and target encoding,
    LightGBM's own categoricals, random vectors, and CatBoost if it is installed. `features` narrows
    that. All share the folds and the `numeric` columns, and every encoder is fitted on the training
    rows of each fold. At most `sample_rows` rows are used.

    Affinity is tried beside statistics, with the first method that learns from counts.

    With `time_column`, each fold tests on later rows, and temporal features and statistics that are
    refreshed each period are compared too. No label is used before it was known, going by
    `label_time`, `delay`, or else the latest periods that have rows and no labels.

    With `logs` or `profiles`, it also tells what each log and each profile adds.

    Example:
        print(gce.evaluate(df, ["sku", "shop"], label="bought"))
    """
    with resolve_options(ForEvaluate, options) as given:
        settings, frame = checked_evaluation(given), frame_of(df)
        settings = settings.model_copy(update={"task": task_of(frame, settings)})
        with_logs, in_rows = settings, [n for n in settings.aggregate if has_column(frame, n)]
        if LOGS in settings.features:
            settings = _apart_from_logs(settings).model_copy(update={"aggregate": in_rows})
        candidates = _candidates(settings)
        for_affinity = affinity_settings(settings)
        trained = [
            *candidates,
            *filter(None, [for_affinity]),
            *[with_logs] * (LOGS in with_logs.features),
        ]
        warn_of_unused_evaluation_options(settings, trained)
        fewest = max(map(fewest_columns, candidates)) if settings.features == ["vectors"] else 1
        if "affinity" in given.features and given.names_features:
            fewest = 2
        chosen = choose_columns(frame, columns, settings, fewest=fewest)
        if len(chosen) < 2:
            settings = _without(settings, "affinity")
        refuse_beyond_rows("evaluate", settings, frame.arrays(chosen))
        if settings.bins:
            raise SettingsError("evaluate cannot use bins. Name those columns in --numeric.")
        candidates = [found for found in candidates if fewest_columns(found) <= len(chosen)]
        label = str(settings.label)
        others = [
            label,
            *settings.numeric,
            *settings.fold_by,
            *settings.id_column,
            *settings.aggregate,
            *(name for _, name in with_logs.profiles or () if has_column(frame, name)),
            *filter(None, [settings.time_column, settings.label_time]),
        ]
        decimals, settings = for_sampling(frame, settings)
        frame = frame.with_decimals(decimals)
        rows = labelled_rows(log := sample(frame, [*chosen, *others], settings), label)
        if settings.time_column:
            settings = _timed(frame, rows, settings, "features" in given.model_fields_set)
            settings = settings.model_copy(update={"delay": _delay(log, settings)})
        from gce_spark._evaluation.cross_validation import cross_validate

        of_logs = partial(_log_candidates, frame, chosen, with_logs)
        with stage("Evaluating") as update:
            given_rows = rows, chosen, candidates, _statistics, settings
            return cross_validate(*given_rows, update, log, of_logs)


def checked_evaluation(given: ForEvaluate) -> ForEvaluate:
    """Refuse what cannot run, and fill in the defaults that are evaluate's own."""
    if not given.label:
        raise SettingsError("evaluate needs the column to predict. Name it in --label.")
    defaults = {
        "features": ["vectors", "statistics", "affinity"] + ["temporal"] * bool(given.time_column),
        "classifiers": given.classifiers + ["catboost"] * bool(find_spec("catboost")),
    }
    settings = build(ForEvaluate, defaults | given.of(ForEvaluate, given_only=True))
    if "affinity" in settings.features:
        if for_affinity := affinity_settings(settings):
            check_installed(for_affinity)
        elif "affinity" in given.features:
            raise SettingsError(
                "Affinity needs a method that learns from counts, as diffpool does."
            )
        else:
            settings = _without(settings, "affinity")
    # Without temporal features, the time only splits the rows.
    timed = {} if settings.is_timed else {"time_column": None, "day_first": None}
    check_counting(settings.model_copy(update={"count_engine": "auto", **timed}))
    require("sklearn", "evaluate", "evaluate")
    for classifier, extra in (("lightgbm", "evaluate"), ("catboost", "catboost")):
        if classifier in settings.classifiers:
            require(classifier, extra, f"Classifier {classifier}")
    for candidate in _candidates(settings):
        check_installed(candidate)
    return settings


def _apart_from_logs(settings: ForEvaluate) -> ForEvaluate:
    return _without(settings, LOGS).model_copy(update={"logs": {}, "profiles": None})


def _log_candidates(
    frame: Frame, columns: list[str], settings: ForEvaluate, first: Any
) -> list[Any]:
    """The logs are read whole, where they are."""
    from gce_spark._evaluation.logs import log_candidates

    if LOGS not in settings.features:
        return []
    frames = logs.open_logs(settings, frame)
    own = settings.model_copy(update={"features": [LOGS], "logs": frames})

    def fit(rows: pd.DataFrame) -> tuple[ModelRecord, ModelRecord]:
        with silence(rows is not first.train):
            model = fit_with_logs(train := frame_of(rows), columns, own)
        whole = {logs.OWN_TABLE: frame}
        random = logs.with_random_vectors(model, settings.seed)
        return logs.with_logs(model, train, whole), logs.with_logs(random, train, frames | whole)

    flags = ["--features", LOGS, "--label", settings.label, "--time-column", settings.time_column]
    flags += [own for name in frames for own in ("--logs", f"{name}=TABLE")]
    flags += ["--profiles", ",".join(map(":".join, settings.profiles or ())) or "none"] * (
        settings.profiles is not None
    )
    return log_candidates(fit, first, shlex.join(map(str, flags)))


def _timed(frame: Frame, rows: pd.DataFrame, settings: ForEvaluate, asked: bool) -> ForEvaluate:
    """Every fold reads dates as the whole column does. Some numbers make no useful periods."""
    (name,) = names.resolve([str(settings.time_column)], frame.columns)
    form = settle_time(frame, name, settings.day_first)
    if form in ("day_first", "month_first"):
        return settings.model_copy(update={"day_first": form == "day_first"})
    if asked or form != "number" or rows[name].nunique() <= _MOST_PERIODS:
        return settings
    say(f"Temporal features are left out, since {name!r} holds too many numbers, each a period.")
    return _without(settings, "temporal")


def _delay(log: pd.DataFrame, settings: ForEvaluate) -> int:
    """As `fit` would choose it."""
    frame, (name,) = frame_of(log), names.resolve([str(settings.label)], list(log.columns))
    cells = pandas_cells(log, [name])[0]
    flags = np.array([None if key is None else 1.0 for key in cells.keys], float)[cells.codes]
    with silence(), warnings.catch_warnings():
        warnings.simplefilter("ignore", GceWarning)  # The fits say it.
        spec = Spec((), (), Label(name, None), timing=settle_timing(frame, settings))
        sums = sum_rows(frame_of(log.assign(**{name: flags})), {"": spec})
    return max(settings.delay, least_delay(sums, settings))


def _without(settings: ForEvaluate, family: str) -> ForEvaluate:
    return settings.model_copy(update={"features": [f for f in settings.features if f != family]})


def _candidates(settings: ForEvaluate) -> list[ForFit]:
    """The settings of each method at each dimension."""
    given = settings.of(ForFit, given_only=True) | {
        "features": ["vectors"],
        "logs": None,
        "profiles": None,
    }
    return [
        build(ForFit, given | {"method": method, "dim": dim})
        for dim in dict.fromkeys(settings.dims or []) or [settings.dim]
        for method in dict.fromkeys(settings.methods or [settings.method])
        if settings.wants_vectors
    ]


def _statistics(rows: pd.DataFrame, columns: Sequence[str], settings: ForFit) -> ModelRecord:
    if not settings.is_timed:  # The time has only split the rows.
        settings = settings.model_copy(update={"time_column": None})
    with silence():
        return learn(TrainingInput(count_frame(frame_of(rows), columns, settings), settings))
