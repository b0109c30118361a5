"""Score every encoder under every downstream model, on the same folds."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import KFold, StratifiedKFold

from gce_spark._evaluation import scoring
from gce_spark._evaluation.candidates import (
    NATIVE,
    Candidate,
    Features,
    FitStatistics,
    Fold,
    list_candidates,
)
from gce_spark._evaluation.results import NOT_OURS, Evaluation, summarise
from gce_spark._features.forms import settle_time
from gce_spark._features.planning import settle_timing
from gce_spark._frames.frame import frame_of
from gce_spark._host.messages import Update, warn
from gce_spark._learn.labels import Labels, labels_of, numbers_of
from gce_spark._options.calls import ForEvaluate, ForFit
from gce_spark._options.groups import FrequencyLimits
from gce_spark._sums.spec import Rows
from gce_spark._values import names
from gce_spark._values.cells import raw_cells
from gce_spark._values.classes import MOST_CLASSES
from gce_spark._values.times import days_of
from gce_spark.errors import InputError

Split = tuple[NDArray[Any], NDArray[Any]]


def cross_validate(
    rows: pd.DataFrame,
    columns: Sequence[str],
    fits: Sequence[ForFit],
    fit_statistics: FitStatistics,
    settings: ForEvaluate,
    update: Update,
    log: pd.DataFrame,
    list_logs: Callable[[Fold], list[Candidate]],
) -> Evaluation:
    """`rows` are those of the `log` that have a label."""
    labels = labels_of(rows, str(settings.label), settings.task)
    numbers = numbers_of(rows, settings.numeric)
    if len(labels.classes) > MOST_CLASSES and set(settings.features) != {"vectors"}:
        warn(f"Statistics are left out, since the label has over {MOST_CLASSES} classes.")
        settings = settings.model_copy(update={"features": ["vectors"]})
    candidates: list[Candidate] = []
    limits, results = FrequencyLimits(**settings.of(FrequencyLimits)).limits, []
    for number, (train, test) in enumerate(split(rows, labels, settings, settings.seed)):
        known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
        fold = Fold(rows.iloc[train], rows.iloc[test], known, columns, limits, settings.seed, log)
        candidates = candidates or list_candidates(fits, fit_statistics, settings, list_logs(fold))
        for at, candidate in enumerate(candidates):
            update(number * len(candidates) + at, settings.folds * len(candidates))
            scored = _scores(candidate, fold, (numbers[train], numbers[test]), truth, settings)
            results += [{**found, "fold": number} for found in scored]
            is_shared = candidate.name in fold.models
            if not is_shared and (candidate.role in NOT_OURS or "+" in candidate.name):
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


def split(rows: pd.DataFrame, labels: Labels, plan: ForEvaluate, seed: int) -> list[Split]:
    if len(rows) < 2 * plan.folds:
        raise InputError(f"{len(rows)} rows are too few for {plan.folds} folds. Lower --folds.")
    if plan.time_column:
        splits = _by_time(rows, plan.time_column, plan.day_first, plan.folds)
        splits = _with_known_labels(rows, plan, splits) if plan.delay or plan.label_time else splits
    else:
        stratify = labels.classes and np.bincount(labels.values).max() >= plan.folds
        splitter = (StratifiedKFold if stratify else KFold)(
            plan.folds, shuffle=True, random_state=seed
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splits = list(splitter.split(rows, labels.values))
    if any(len(np.unique(labels.values[part])) < 2 for pair in splits for part in pair):
        raise InputError("A fold holds just one value of the label. Lower --folds, or add rows.")
    return splits


def _by_time(rows: pd.DataFrame, column: str, day_first: bool | None, folds: int) -> list[Split]:
    """Each fold trains on all that came before it. Rows of one moment stay together."""
    (column,) = names.resolve([column], list(rows.columns))
    form = settle_time(frame_of(rows), column, day_first)
    moments = days_of(raw_cells(rows[column], column), column, form)
    if np.isnan(moments).any():
        raise InputError(f"The time {column!r} is missing in some rows. Filter them out.")
    distinct = np.unique(moments)
    if len(distinct) <= folds:
        raise InputError(f"{folds} folds need {folds + 1} values of {column!r}. Lower --folds.")
    starts = np.unique(np.sort(moments)[np.arange(folds + 1) * len(moments) // (folds + 1)])
    if len(starts) <= folds:  # A few moments hold most rows, so share out moments instead.
        starts = np.array([part[0] for part in np.array_split(distinct, folds + 1)])
    period = np.searchsorted(starts, moments, side="right") - 1
    return [(np.flatnonzero(period < k), np.flatnonzero(period == k)) for k in range(1, folds + 1)]


def _with_known_labels(rows: pd.DataFrame, plan: ForEvaluate, splits: list[Split]) -> list[Split]:
    """Each fold trains only on the labels that were known before its first test row's period."""
    timing = settle_timing(frame_of(rows), plan)
    columns = [clock.column for clock in (timing.clock, timing.label_clock) if clock]
    times = Rows({(name, True): raw_cells(rows[name], name) for name in columns})
    periods = timing.periods(times)
    known = timing.label_periods(times, periods, np.ones(len(rows), bool))
    found = [(train[known[train] < periods[test].min()], test) for train, test in splits]
    if not len(found[0][0]):
        raise InputError("No label is known before the first fold's test rows. Lower --folds.")
    return found
