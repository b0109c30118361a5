"""A call with only a frame and a label, beside the best calls that we know and random vectors.

Each frame has all of its table's columns, but for those that the label was made from. Journey is
tested on its last 15% in time, and the others on a random fifth.
"""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import gce_spark as gce
from benchmarks import datasets, encoders, temporal
from benchmarks.measuring import hardware

_FLAT = {"layout": "flat", "keep": [], "quiet": True}


class Table(NamedTuple):
    rows: pd.DataFrame  # with the label y, and the test rows last
    cut: int
    columns: list[str]  # that an expert names
    time: str | None = None


def at_random(rows: pd.DataFrame, columns: list[str], seed: int) -> Table:
    return Table(rows.sample(frac=1, random_state=seed), int(0.8 * len(rows)), columns)


def amazon(folder: Path, seed: int) -> Table:
    task = datasets.amazon(folder)
    return at_random(task.rows.rename(columns={task.label: "y"}), task.columns, seed)


def movielens(folder: Path, seed: int) -> Table:
    rows = datasets.movielens()
    rows["y"] = rows.pop("rating") >= 4
    return at_random(rows, ["user_id", "item_id", "release_year", "class"], seed)


def journey(folder: Path, seed: int) -> Table:
    task = temporal.journey()
    rows = task.rows.drop(columns=["retail_disc", "transaction_timestamp"]).sort_values("at")
    cut = rows["at"].searchsorted(rows["at"].iloc[int(0.85 * len(rows))].normalize())
    return Table(rows, int(cut), task.columns, "at")


def calls(table: Table) -> Iterator[tuple[str, list[str] | None, dict[str, Any]]]:
    if table.time:
        yield "obvious", None, {"time_column": table.time}
        yield "named columns", table.columns, {"time_column": table.time}
        return
    yield "obvious", None, {}
    for features in ("statistics", "statistics,affinity"):
        yield features, table.columns, {"features": features, "fold_by": "row"}


def compare(table: Table) -> Iterator[tuple[str, Any, Any]]:
    rows, cut = table.rows.reset_index(drop=True), table.cut
    for name, columns, options in calls(table):
        own = rows.assign(row=rows.index) if "fold_by" in options else rows
        model = gce.fit(own[:cut], columns, label="y", quiet=name != "obvious", **options)
        if table.time:  # The first tenth has too short a past to learn from.
            found = gce.encode(own, model, events=own, **_FLAT).to_numpy()
            yield name, found[len(rows) // 10 : cut], found[cut:]
        else:
            found = gce.encode(own[:cut], model, cross_fit=True, **_FLAT).to_numpy()
            yield name, found, model.lookup(own[cut:])
    codes = np.column_stack([rows[c].factorize(use_na_sentinel=False)[0] for c in table.columns])
    yield "random vectors", *encoders.draw_narrow_vectors(codes, *np.split(rows.index, [cut]))


def main() -> None:
    tables = {table.__name__: table for table in (amazon, movielens, journey)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--seed", type=int, default=0, help="of the random splits")
    parser.add_argument("--no-catboost", action="store_true")
    datasets.add_data_option(parser)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*merely repeats")
    print(hardware())
    for name in options.only:
        table = tables[name](options.data, options.seed)
        labels = np.split(table.rows["y"].to_numpy(int), [table.cut])
        print(f"\n== {name}: ROC-AUC of logistic regression, and of LightGBM", flush=True)
        for entrant, train, test in compare(table):
            linear, trees = temporal.score(train, test, *labels)
            print(f"{entrant:<24}{linear:.4f}  {trees:.4f}  width {test.shape[1]}", flush=True)
        if not options.no_catboost:
            area = temporal.score_catboost(table.rows, table.columns, table.cut)
            print(f"{'CatBoost':<24}{area:.4f}", flush=True)


if __name__ == "__main__":
    main()
