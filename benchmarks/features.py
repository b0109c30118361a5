"""Label statistics under two plain models, beside CatBoost, TargetEncoder and a control.

No setting is chosen for a table: ours are the defaults, and the models are those of `evaluate`.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split
from sklearn.preprocessing import TargetEncoder

import gce_spark as gce
from benchmarks import datasets
from benchmarks.datasets import Task
from benchmarks.measuring import hardware
from gce_spark._evaluation import scoring
from gce_spark._learn.labels import Labels, labels_of

FLIGHTS = ["carrier", "flight", "tailnum", "origin", "dest", "month", "day", "hour"]
JOURNEY = ["household_id", "store_id", "product_id", "week"]


def flights(label: Callable[[pd.Series], pd.Series]) -> Task:
    rows = datasets.flights().dropna(subset="arr_delay").sample(60_000, random_state=0)
    return Task(rows.assign(y=label(rows["arr_delay"])), FLIGHTS, [], "y")


def journey(lines: int | None = 100_000) -> Task:
    rows = datasets.journey()
    rows = rows.sample(lines, random_state=0) if lines else rows
    return Task(rows.assign(y=rows["retail_disc"] > 0), JOURNEY, [], "y")


def categorical_only(task: Task, most: int = 60_000) -> Task:
    return task._replace(rows=task.rows.sample(min(most, len(task.rows)), random_state=0))


TASKS: dict[str, Callable[[Path], Task]] = {
    "amazon": datasets.amazon,
    "flights": lambda _: flights(lambda delay: delay > 15),
    "journey": lambda _: journey(),
    "regression": lambda _: flights(lambda delay: delay + 0.0),
    "multiclass": lambda _: flights(lambda d: pd.cut(d, [-999, -10, 15, 60, 9_999], labels=False)),
    "bank": lambda folder: categorical_only(datasets.bank(folder)),
    "adult": lambda folder: categorical_only(datasets.adult(folder)),
    "census": lambda folder: categorical_only(datasets.census(folder)),
    "all-journey": lambda _: journey(None),
}


def ours(train: pd.DataFrame, test: pd.DataFrame, task: Task) -> tuple[Any, Any]:
    options: dict[str, Any] = {"features": ["statistics"], "fold_by": "row", "quiet": True}
    model = gce.fit(train, task.columns, label=task.label, **options)
    counted = gce.encode(train, model, cross_fit=True, layout="flat", keep=[])
    return counted.to_numpy(), model.lookup(test)


def splits(name: str, labels: Labels) -> Iterator[Any]:
    positions = np.arange(len(labels.values))
    if name == "amazon":
        return StratifiedKFold(3, shuffle=True, random_state=0).split(positions, labels.values)
    return iter([train_test_split(positions, test_size=0.2, random_state=0)])


def compare(name: str, task: Task, peers: bool) -> pd.DataFrame:
    rows = task.rows[[*task.columns, task.label]].assign(row=np.arange(len(task.rows)))
    labels = labels_of(rows, task.label, "auto")
    codes = np.column_stack([pd.factorize(rows[column])[0] for column in task.columns])
    found = [
        {"features": features, "model": model, "score": score, "seconds": seconds}
        for train, test in splits(name, labels)
        for features, model, score, seconds in scores(rows, codes, labels, task, train, test, peers)
    ]
    return pd.DataFrame(found).groupby(["features", "model"], sort=False).mean()


def scores(
    rows: pd.DataFrame,
    codes: np.ndarray,
    labels: Labels,
    task: Task,
    train: Any,
    test: Any,
    peers: bool,
) -> Iterator[tuple[str, str, float, float]]:
    known, truth = (Labels(labels.values[part], labels.classes) for part in (train, test))
    none = np.empty((len(train), 0)), np.empty((len(test), 0))

    def target_encoded() -> tuple[Any, Any]:
        kind = "auto" if labels.classes else "continuous"
        encoder = TargetEncoder(target_type=kind, cv=KFold(5, shuffle=True, random_state=0))
        return encoder.fit_transform(codes[train], known.values), encoder.transform(codes[test])

    def random() -> tuple[Any, Any]:
        generator = np.random.default_rng(0)
        table = np.hstack([generator.random((c.max() + 2, 8), np.float32)[c] for c in codes.T])
        return table[train], table[test]

    plain = {
        "linear": lambda x: scoring.predict_linear(x, none, known),
        "LightGBM": lambda x: scoring.predict_lightgbm(x, none, known, 0, False),
    }
    candidates: dict[str, Any] = {
        "statistics": (lambda: ours(rows.iloc[train], rows.iloc[test], task), plain)
    }
    if peers:
        catboost = {"CatBoost": lambda x: scoring.predict_catboost(x, none, known, 0)}
        candidates["its own"] = lambda: (codes[train], codes[test]), catboost
    if peers and len(rows) < 1_000_000:
        candidates |= {"TargetEncoder": (target_encoded, plain), "random vectors": (random, plain)}
    for features, (encode, models) in candidates.items():
        started = time.perf_counter()
        encoded = encode()
        encoding = time.perf_counter() - started
        for model, predict in models.items():
            started = time.perf_counter()
            predicted = predict(encoded)
            seconds = encoding + time.perf_counter() - started
            metrics = scoring.score(truth, predicted)
            yield features, model, metrics["roc_auc" if labels.classes else "r2"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=list(TASKS)[:-1])
    parser.add_argument("--no-peers", action="store_true")
    datasets.add_data_option(parser)
    options = parser.parse_args()
    print(hardware())
    for name in options.only:
        table = compare(name, TASKS[name](options.data), not options.no_peers)
        print(f"\n== {name}\n{table.round({'score': 4, 'seconds': 1}).to_string()}", flush=True)


if __name__ == "__main__":
    main()
