"""What a night of `update` costs as history grows, and whether `evaluate` foretells its quality."""

from __future__ import annotations

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from deltalake import write_deltalake
from sklearn.metrics import roc_auc_score

import gce_spark as gce
from benchmarks.measuring import hardware, seconds
from gce_spark._evaluation import scoring
from gce_spark._learn.labels import Labels

_NIGHT_ROWS, _TIMED_NIGHTS = 5_000, 16  # Old periods are compacted every eighth night.
_COLUMNS = ["user", "item", "shop"]
_OPTIONS = {"label": "y", "time_column": "day", "quiet": True}


def night(day: int) -> pd.DataFrame:
    """Each brings 2,000 new users and 200 new items."""
    random = np.random.default_rng(day)
    sizes = 2_000 * (day + 1), 200 * (day + 1), 50
    rows = pd.DataFrame(random.integers(sizes, size=(_NIGHT_ROWS, 3)), columns=_COLUMNS)
    return rows.assign(day=day, y=random.random(_NIGHT_ROWS) < 0.2)


def cost_after(days: int, folder: Path) -> tuple[float, float]:
    """A night's mean seconds and bytes. Each earlier night has left a version of the model."""
    model = gce.fit(night(0), _COLUMNS, **_OPTIONS)
    for day in range(days):
        write_deltalake(folder / "in", night(day), mode="append")
        model = gce.extend(night(day), model, quiet=True)
        model.save(folder / "model", overwrite=True)

    def update() -> None:
        places = {"model": folder / "model", "output": folder / "out"}
        gce.update(gce.read(folder / "in"), **places, **_OPTIONS)

    def files() -> dict[Path, int]:
        return {p: p.stat().st_size for p in folder.glob("[mo]*/**/*") if p.is_file()}

    update()
    spent, written = [], []
    for day in range(days, days + _TIMED_NIGHTS):
        write_deltalake(folder / "in", night(day), mode="append")
        before = files()
        spent.append(seconds(update))
        written.append(sum(size for path, size in files().items() if path not in before))
    versions = len(gce.history(folder / "model"))
    print(
        f"after {days * _NIGHT_ROWS:,} rows, with {versions} versions: {np.mean(spent):.1f} s and "
        f"{np.mean(written) / 1e6:.2f} MB a night",
        flush=True,
    )
    return float(np.mean(spent)), float(np.mean(written))


def cost() -> None:
    with tempfile.TemporaryDirectory() as folder:
        # The long history comes first, and so pays for the JVM's warming up.
        long, short = (cost_after(days, Path(folder, str(days))) for days in (100, 10))
    print(f"times the seconds: {long[0] / short[0]:.2f}; times the bytes: {long[1] / short[1]:.2f}")


def late_labels() -> None:
    """Rates drift, so an early look at a label would pay. Serving adds each once it is known."""
    random, days = np.random.default_rng(0), 240
    rows = pd.DataFrame({"day": np.arange(days).repeat(300)})
    rows["user"], rows["item"] = random.integers([[400], [100]], size=(2, len(rows)))
    users, items = (random.normal(0, 0.15, (n, days)).cumsum(axis=1) for n in (400, 100))
    odds = users[rows["user"], rows["day"]] + items[rows["item"], rows["day"]]
    rows["y"] = (random.logistic(size=len(rows)) < odds).astype(float)
    rows["id"], lags = rows.index, random.integers(29, size=len(rows))
    for name, lag, told in (
        ("up to 28 days, with label_time", lags, {"label_time": "known"}),
        ("28 days, and no option", 28, {}),
    ):
        rows["known"] = rows["day"] + lag

        def as_of(day: int) -> pd.DataFrame:
            return rows.assign(y=rows["y"].where(rows["known"] <= day))[rows["day"] <= day]

        options = {"columns": ["user", "item"], "id_column": "id", **_OPTIONS, **told}
        found = gce.evaluate(as_of(days - 1), features="temporal", classifiers="linear", **options)
        foretold = found.folds.query("encoder == 'temporal'")["roc_auc"].iloc[-1]
        labelled = as_of(days - 1).dropna()
        start = int(labelled["day"].iloc[len(labelled) * 5 // 6])  # as `evaluate`'s last fold does
        model = gce.fit(past := as_of(start - 1), **options)
        train, served = model.lookup(known := past.dropna()), []
        for _, today in labelled[labelled["day"] >= start].groupby("day"):
            served.append(model.lookup(today.drop(columns=["y", "known"])))
            model = gce.extend(as_of(int(today["day"].iloc[0])), model, quiet=True)
        features, labels = (train, np.vstack(served)), Labels(known["y"].to_numpy(int), ["0", "1"])
        predicted = scoring.predict_linear(features, tuple(own[:, :0] for own in features), labels)
        got = roc_auc_score(labelled.query(f"day >= {start}")["y"], predicted[:, 1])
        print(f"labels take {name}: evaluate says {foretold:.4f}, and serving gets {got:.4f}")


def main() -> None:
    studies = {"cost": cost, "late-labels": late_labels}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    warnings.filterwarnings("ignore", ".*rows have no 'y'")
    print(hardware())
    for name in parser.parse_args().only:
        studies[name]()


if __name__ == "__main__":
    main()
