"""Label statistics under two plain models, beside CatBoost, other encoders and random vectors.

No setting is chosen for a table: ours are the defaults, and the models are those of `evaluate`.
Every table is split at random, and one whose rows have a time is also split by time.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold, train_test_split

import gce_spark as gce
from benchmarks import datasets, encoders
from benchmarks.datasets import Task
from benchmarks.measuring import hardware
from gce_spark._evaluation import scoring
from gce_spark._learn.labels import Labels, labels_of

FLIGHTS = ["carrier", "flight", "tailnum", "origin", "dest", "month", "day", "hour"]
JOURNEY = ["household_id", "store_id", "product_id", "week"]
SPLITS = ["random", "time"]
ENCODERS = [
    "statistics",
    "target-columns",  # scikit-learn's TargetEncoder
    "target-pairs",  # the same, on the columns and the pairs that our statistics use
    "target-crosses",  # and on our triples too
    "one-hot",
    "random-8",
    "random-32",
    "catboost",
]


def flights(label: Callable[[pd.Series], pd.Series]) -> Task:
    rows = datasets.flights().dropna(subset="arr_delay").sample(60_000, random_state=0)
    date = pd.to_datetime(rows[["year", "month", "day"]])
    return Task(rows.assign(y=label(rows["arr_delay"]), date=date), FLIGHTS, [], "y", "date")


def journey(lines: int | None = 100_000) -> Task:
    rows = datasets.journey()
    rows = rows.sample(lines, random_state=0) if lines else rows
    date = rows["transaction_timestamp"].dt.normalize()
    return Task(rows.assign(y=rows["retail_disc"] > 0, date=date), JOURNEY, [], "y", "date")


def drop_month_and_day(task: Task) -> Task:
    return task._replace(columns=[name for name in task.columns if name not in ("month", "day")])


def categorical_only(task: Task, most: int = 60_000) -> Task:
    return task._replace(rows=task.rows.sample(min(most, len(task.rows)), random_state=0))


TASKS: dict[str, Callable[[Path], Task]] = {
    "amazon": datasets.amazon,
    "flights": lambda _: flights(lambda delay: delay > 15),
    "flights-no-date": lambda _: drop_month_and_day(flights(lambda delay: delay > 15)),
    "journey": lambda _: journey(),
    "regression": lambda _: flights(lambda delay: delay + 0.0),
    "multiclass": lambda _: flights(lambda d: pd.cut(d, [-999, -10, 15, 60, 9_999], labels=False)),
    "bank": lambda folder: categorical_only(datasets.bank(folder)),
    "adult": lambda folder: categorical_only(datasets.adult(folder)),
    "census": lambda folder: categorical_only(datasets.census(folder)),
    "all-journey": lambda _: journey(None),
}


def fit_statistics(train: pd.DataFrame, task: Task) -> gce.Model:
    options: dict[str, Any] = {"features": ["statistics"], "fold_by": "row", "quiet": True}
    return gce.fit(train, task.columns, label=task.label, **options)


def ours(train: pd.DataFrame, test: pd.DataFrame, task: Task) -> tuple[Any, Any]:
    model = fit_statistics(train, task)
    counted = gce.encode(train, model, cross_fit=True, layout="flat", keep=[])
    return counted.to_numpy(), model.lookup(test)


def splits(name: str, kind: str, task: Task, labels: Labels) -> Iterator[Any]:
    """By time, the test rows are the last fifth, and no day is on both sides."""
    positions = np.arange(len(labels.values))
    if kind == "time":
        times = task.rows[task.time]
        past = (times < times.quantile(0.8, interpolation="lower")).to_numpy()
        return iter([(positions[past], positions[~past])])
    if name == "amazon":
        return StratifiedKFold(3, shuffle=True, random_state=0).split(positions, labels.values)
    return iter([train_test_split(positions, test_size=0.2, random_state=0)])


def compare(name: str, kind: str, task: Task, chosen: Collection[str]) -> pd.DataFrame:
    rows = task.rows[[*task.columns, task.label]].assign(row=np.arange(len(task.rows)))
    labels = labels_of(rows, task.label, "auto")
    codes = np.column_stack([pd.factorize(rows[column])[0] for column in task.columns])
    found = [
        result
        for train, test in splits(name, kind, task, labels)
        for result in scores(rows, codes, labels, task, train, test, chosen)
    ]
    table = pd.DataFrame(found, columns=["features", "model", "score", "seconds"])
    return table.groupby(["features", "model"], sort=False).mean()


def scores(
    rows: pd.DataFrame,
    codes: np.ndarray,
    labels: Labels,
    task: Task,
    train: Any,
    test: Any,
    chosen: Collection[str],
) -> Iterator[tuple[str, str, float, float]]:
    known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
    none = np.empty((len(train), 0)), np.empty((len(test), 0))

    def target_encode(most_columns: int) -> tuple[Any, Any]:
        given = codes
        if most_columns > 1:
            crosses = encoders.list_crosses(fit_statistics(rows.iloc[train], task), task.columns)
            given = encoders.cross_codes(codes, [c for c in crosses if len(c) <= most_columns])
        return encoders.target_encode(given, train, test, known.values, bool(labels.classes))

    plain = {
        "linear": lambda x: scoring.predict_linear(x, none, known),
        "LightGBM": lambda x: scoring.predict_lightgbm(x, none, known, 0, False),
    }
    catboost = {"CatBoost": lambda x: scoring.predict_catboost(x, none, known, 0)}
    candidates: dict[str, Callable[[], tuple[Any, Any]]] = {
        "statistics": lambda: ours(rows.iloc[train], rows.iloc[test], task),
        "target-columns": partial(target_encode, 1),
        "target-pairs": partial(target_encode, 2),
        "target-crosses": partial(target_encode, 3),
        "one-hot": partial(encoders.one_hot_encode, codes, train, test),
        "random-8": partial(encoders.draw_narrow_vectors, codes, train, test),
        "random-32": partial(encoders.draw_wide_vectors, codes, train, test),
        "catboost": lambda: (codes[train], codes[test]),
    }
    for features in chosen:
        started = time.perf_counter()
        encoded = candidates[features]()
        encoding = time.perf_counter() - started
        for model, predict in (catboost if features == "catboost" else plain).items():
            started = time.perf_counter()
            predicted = predict(encoded)
            seconds = encoding + time.perf_counter() - started
            metrics = scoring.score(truth, predicted)
            yield features, model, metrics["roc_auc" if labels.classes else "r2"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS)[:-1])
    parser.add_argument("--splits", nargs="+", choices=SPLITS, help="all-journey: random; or both")
    parser.add_argument(
        "--encoders", nargs="+", choices=ENCODERS, help="all-journey: ours and catboost; or all"
    )
    parser.add_argument("--no-peers", dest="encoders", action="store_const", const=["statistics"])
    datasets.add_data_option(parser)
    options = parser.parse_args()
    print(hardware())
    for name in options.only:
        task, large = TASKS[name](options.data), name == "all-journey"
        chosen = options.encoders or (["statistics", "catboost"] if large else ENCODERS)
        for kind in options.splits or (["random"] if large else SPLITS):
            if kind == "random" or task.time:
                table = compare(name, kind, task, chosen).round({"score": 4, "seconds": 1})
                print(f"\n== {name}, {kind} split\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    main()
