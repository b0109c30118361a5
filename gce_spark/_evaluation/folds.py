"""Which rows train and which test."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import KFold, StratifiedKFold

from gce_spark._features.forms import settle_time
from gce_spark._frames.frame import frame_of
from gce_spark._learn.labels import Labels
from gce_spark._options.groups import Evaluating
from gce_spark._values import names
from gce_spark._values.cells import raw_cells
from gce_spark._values.times import days_of
from gce_spark.errors import InputError

Split = tuple[NDArray[Any], NDArray[Any]]


def split(rows: pd.DataFrame, labels: Labels, plan: Evaluating, seed: int) -> list[Split]:
    if len(rows) < 2 * plan.folds:
        raise InputError(f"{len(rows)} rows are too few for {plan.folds} folds. Lower --folds.")
    if plan.time_column:
        splits = _by_time(rows, plan.time_column, plan.day_first, plan.folds)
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
