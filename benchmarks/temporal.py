"""Temporal features on later rows, beside statistics, CatBoost, TargetEncoder and random vectors.

The test rows are the last 15% in time, from the start of a day. Each model is trained once, on the
rows before them. Refreshed features have seen every earlier day, and frozen ones only those rows.
"""

from __future__ import annotations

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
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


def flights(days: str = "month >= 7") -> Task:
    rows = datasets.flights().dropna(subset="arr_delay").query(days)
    rows = rows.assign(y=rows["arr_delay"] > 15, at=pd.to_datetime(rows[["year", "month", "day"]]))
    return Task(rows, ["carrier", "flight", "tailnum", "origin", "dest", "hour"], [], "y", "at")


def movielens() -> Task:
    rows = datasets.movielens()
    rows = rows.assign(y=rows["rating"] >= 4, at=pd.to_datetime(rows["timestamp"], unit="s"))
    return Task(rows, ["user_id", "item_id", "release_year", "class"], [], "y", "at")


TASKS: dict[str, Callable[[], Task]] = {f.__name__: f for f in (journey, flights, movielens)}


def encode_all(
    rows: pd.DataFrame, columns: list[str], cut: int, warm_up: int
) -> Iterator[tuple[str, Any, Any]]:
    """Each entrant's features of the training rows and of the test rows."""
    past, later, flat = rows[:cut], rows[cut:], {"layout": "flat", "keep": [], "quiet": True}
    temporal = gce.fit(past, columns, features="temporal", time_column="at", label="y", quiet=True)
    backfilled = gce.encode(rows, temporal, events=rows, **flat).to_numpy()
    # The first rows have too short a past to be like any that will be scored.
    trained = backfilled[warm_up:cut]
    yield "temporal, refreshed", trained, backfilled[cut:]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*state is stale")
        yield "temporal, frozen", trained, temporal.lookup(later)
    model = gce.fit(past, columns, features="statistics", label="y", fold_by="row", quiet=True)
    crossed = gce.encode(past, model, cross_fit=True, **flat).to_numpy()
    models = model_record(model), model_record(temporal)
    yield "statistics, refreshed", crossed, refresh_statistics(*models, rows, later)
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


def cases(name: str) -> Iterator[tuple[Task, int, int, int]]:
    """A task, and the rows at which its training and its test begin, and at which that ends."""
    few = ["carrier", "origin", "dest", "hour"]
    if name == "two-weeks":  # Train on days 1 to 14 of a month, and test on days 15 to 28.
        for month in (2, 5, 8, 11):
            task = in_order(flights(f"month == {month} and day <= 28")._replace(columns=few))
            yield task, 0, int((task.rows["at"].dt.day <= 14).sum()), len(task.rows)
        return
    task = in_order(flights()._replace(columns=few) if name == "three-folds" else TASKS[name]())
    times, size = task.rows["at"], len(task.rows)
    shares = (0.55, 0.7, 0.85) if name == "three-folds" else (1 - _TEST_SHARE,)
    cuts = [int(times.searchsorted(times[int(share * size)].normalize())) for share in shares]
    for cut, end in pairwise([*cuts, size]):
        yield task, int(_WARM_UP_SHARE * size), cut, end


def in_order(task: Task) -> Task:
    rows = task.rows.sort_values("at", kind="stable", ignore_index=True)
    return task._replace(rows=rows[[*task.columns, "at", "y"]].assign(row=rows.index))


def main() -> None:
    names = [*TASKS, "three-folds", "two-weeks"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--no-catboost", action="store_true")
    options = parser.parse_args()
    print(hardware())
    for name in options.only:
        found = defaultdict(list)
        for task, warm_up, cut, end in cases(name):
            rows, labels = task.rows[:end], task.rows["y"][:end].to_numpy(int)
            for entrant, train, test in encode_all(rows, task.columns, cut, warm_up):
                found[entrant].append(score(train, test, labels[:cut], labels[cut:]))
            if not options.no_catboost:
                found["CatBoost with has_time, frozen"].append(
                    [score_catboost(rows, task.columns, cut)]
                )
        print(f"\n== {name}. Mean ROC-AUC of logistic regression, and of LightGBM")
        for entrant, scores in found.items():
            print(f"{entrant:<38}{np.mean(scores, axis=0).round(4)}", flush=True)


if __name__ == "__main__":
    main()
