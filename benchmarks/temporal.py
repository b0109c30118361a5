"""Temporal features on later rows, beside statistics, CatBoost, TargetEncoder and random vectors.

The test rows are the last 15% in time, from the start of a day. Each model is trained once, on the
rows before them. Refreshed features have seen every earlier day, and frozen ones only those rows.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import gce_spark as gce
from benchmarks import datasets, encoders
from benchmarks.datasets import Task
from benchmarks.measuring import hardware
from gce_spark._api.model import model_record
from gce_spark._evaluation import scoring
from gce_spark._evaluation.candidates import refresh_statistics
from gce_spark._learn.labels import Labels

_TEST_SHARE, _WARM_UP_SHARE = 0.15, 0.1
_LIGHTGBM = {
    "objective": "binary",
    "learning_rate": 0.06,
    "num_leaves": 31,
    "min_data_in_leaf": 100,
    "verbose": -1,
}


def journey() -> Task:
    rows = datasets.journey().query("week >= 27")
    rows = rows[rows["household_id"].astype(int) % 5 == 0]
    rows = rows.assign(y=rows["retail_disc"] > 0, at=rows["transaction_timestamp"])
    return Task(rows, ["household_id", "store_id", "product_id"], [], "y", "at")


def flights() -> Task:
    rows = datasets.flights().dropna(subset="arr_delay").query("month >= 7")
    rows = rows.assign(y=rows["arr_delay"] > 15, at=pd.to_datetime(rows[["year", "month", "day"]]))
    return Task(rows, ["carrier", "flight", "tailnum", "origin", "dest", "hour"], [], "y", "at")


def movielens() -> Task:
    rows = datasets.movielens()
    rows = rows.assign(y=rows["rating"] >= 4, at=pd.to_datetime(rows["timestamp"], unit="s"))
    return Task(rows, ["user_id", "item_id", "release_year", "class"], [], "y", "at")


TASKS: dict[str, Callable[[], Task]] = {f.__name__: f for f in (journey, flights, movielens)}


def encode_all(rows: pd.DataFrame, columns: list[str], cut: int) -> Iterator[tuple[str, Any, Any]]:
    """Each entrant's features of the training rows and of the test rows."""
    past, later, flat = rows[:cut], rows[cut:], {"layout": "flat", "keep": [], "quiet": True}
    temporal = gce.fit(past, columns, features="temporal", time_column="at", label="y", quiet=True)
    backfilled = gce.encode(rows, temporal, events=rows, **flat).to_numpy()
    # The first rows have too short a past to be like any that will be scored.
    trained = backfilled[int(_WARM_UP_SHARE * len(rows)) : cut]
    yield "temporal, refreshed", trained, backfilled[cut:]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*state is stale")
        yield "temporal, frozen", trained, temporal.lookup(later)
    model = gce.fit(past, columns, features="statistics", label="y", fold_by="row", quiet=True)
    crossed = gce.encode(past, model, cross_fit=True, **flat).to_numpy()
    spec = model_record(temporal).parts["temporal"].aggregate.spec
    yield "statistics, refreshed", crossed, refresh_statistics(model_record(model), spec, rows, cut)
    yield "statistics, frozen", crossed, model.lookup(later)
    codes = np.column_stack([pd.factorize(rows[c], use_na_sentinel=False)[0] for c in columns])
    split = np.arange(cut), np.arange(cut, len(rows))
    crosses = encoders.cross_codes(codes, encoders.list_crosses(model, columns))
    yield (
        "TargetEncoder on the crosses, frozen",
        *encoders.target_encode(crosses, *split, past["y"], True),
    )
    yield "random vectors", *encoders.draw_narrow_vectors(codes, *split)


def score(train: Any, test: Any, labels: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    known, none = labels[-len(train) :], (np.empty((len(train), 0)), np.empty((len(test), 0)))
    linear = scoring.predict_linear((train, test), none, Labels(known, ["no", "yes"]))[:, 1]
    fraction = {"feature_fraction": 0.3 if train.shape[1] >= 20 else 0.6}
    trees = lightgbm.train(_LIGHTGBM | fraction, lightgbm.Dataset(train, known), 200).predict(test)
    return roc_auc_score(truth, linear), roc_auc_score(truth, trees)


def score_catboost(rows: pd.DataFrame, columns: list[str], cut: int) -> float:
    """Its defaults. Rows that have a time come in its order, with the day as a number."""
    given, has_time = rows[columns].astype(str), "at" in rows
    if has_time:
        given["day"] = (rows["at"] - rows["at"].min()).dt.days
    model = catboost.CatBoostClassifier(has_time=has_time, verbose=False, allow_writing_files=False)
    model.fit(given[:cut], rows["y"][:cut].astype(int), cat_features=columns)
    return roc_auc_score(rows["y"][cut:], model.predict_proba(given[cut:])[:, 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--no-catboost", action="store_true")
    options = parser.parse_args()
    print(hardware())
    for name in options.only:
        task = TASKS[name]()
        rows = task.rows.sort_values("at", kind="stable", ignore_index=True)
        rows = rows[[*task.columns, "at", "y"]].assign(row=rows.index)
        cut = int(
            rows["at"].searchsorted(rows["at"][int((1 - _TEST_SHARE) * len(rows))].normalize())
        )
        labels = rows["y"].to_numpy(int)
        print(f"\n== {name}: {len(rows):,} rows. ROC-AUC of logistic regression, and of LightGBM")
        for entrant, train, test in encode_all(rows, task.columns, cut):
            linear, trees = score(train, test, labels[:cut], labels[cut:])
            print(f"{entrant:<38}{linear:.4f}  {trees:.4f}  width {test.shape[1]}", flush=True)
        if not options.no_catboost:
            area = score_catboost(rows, task.columns, cut)
            print(f"{'CatBoost with has_time, frozen':<38}{area:.4f}", flush=True)


if __name__ == "__main__":
    main()
