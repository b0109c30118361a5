"""A model's life: weekly extensions beside one, drift on random splits, and wide tables."""

from __future__ import annotations

import argparse
import warnings
from functools import partial, reduce

import numpy as np
import pandas as pd

import gce_spark as gce
from benchmarks import datasets
from benchmarks.measuring import hardware, median

_FITTED_WEEKS, _WEEKS = 12, 24
_FLIGHTS = ["carrier", "tailnum", "origin", "dest", "flight", "hour"]


def weekly() -> None:
    rows, columns = datasets.journey(), ["product_id", "household_id", "store_id"]
    base = gce.fit(rows[rows["week"] <= _FITTED_WEEKS], columns, min_count=5, quiet=True)
    later = rows[rows["week"].between(_FITTED_WEEKS + 1, _WEEKS)]
    weeks, extend = [week for _, week in later.groupby("week")], partial(gce.extend, quiet=True)
    models = {
        "one extension": extend(later, base),
        "weekly": reduce(lambda model, week: extend(week, model), weeks, base),
    }
    old = set(base.vectors("product_id")["value"])
    added = {
        name: set(model.vectors("product_id")["value"]) - old for name, model in models.items()
    }
    for name, values in added.items():
        share = len(values & added["one extension"]) / len(added["one extension"])
        print(f"{name:<26}{len(values):6,} products added, {share:.1%} of one extension's")


def drift() -> None:
    flights, lines = datasets.flights(), datasets.journey().query("week <= 12")
    cases = {
        "flights": (flights, "tailnum", {"columns": _FLIGHTS}),
        "lines": (lines, "store_id", {"columns": ["product_id", "household_id", "store_id"]}),
        "baskets": (lines, "product_id", {"columns": "product_id", "group_by": "basket_id"}),
    }
    for name, (rows, column, options) in cases.items():
        units = pd.factorize(rows.get("basket_id", rows.index))[0]
        random = np.random.default_rng(0)
        is_later = (random.random(units.max() + 1) < 0.2)[units]
        model, later = gce.fit(rows[~is_later], quiet=True, **options), rows[is_later]
        shuffled = later.assign(**{column: random.permutation(later[column])})
        for what, given in (("a random fifth", later), (f"with {column} shuffled", shuffled)):
            print(f"\n{name}, {what}\n{gce.drift(given, model, quiet=True).round(3).to_string()}")


def wide() -> None:
    """Columns of 20 values that follow one hidden class. The last value of each is new."""
    seconds = []
    for columns in (30, 300):
        random = np.random.default_rng(0)
        cells = random.integers(20, size=(5_000, 1)) + random.integers(3, size=(5_000, columns))
        rows = pd.DataFrame((cells + random.integers(20, size=columns)) % 20).add_prefix("c")
        base = gce.fit(rows.replace(19, 0), list(rows), method="spectral", quiet=True)
        counts = gce.count(rows, list(rows), quiet=True)
        seconds.append(
            median(f"{columns} columns", partial(gce.extend, counts, base, quiet=True), 3)
        )
    print(f"times as long: {seconds[1] / seconds[0]:.1f}")


def main() -> None:
    studies = {"weekly": weekly, "drift": drift, "wide": wide}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    warnings.simplefilter("ignore", gce.errors.GceWarning)
    print(hardware())
    for name in parser.parse_args().only:
        print(f"\n== {name}", flush=True)
        studies[name]()


if __name__ == "__main__":
    main()
