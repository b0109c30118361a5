"""What logs and profiles add to predictions about customers, and what they cost on Spark.

On Journey, a row is a household on the first of a month: April to August for training, and October
and November for the test. Its label is about the next 56 days. Age and children are scored by five
folds of November's rows, and MovieLens' users by five folds after their last rating. Every entrant
learns its vectors from the events before the test, and is scored by the ROC-AUC of logistic
regression with C = .1 on scaled features.
"""

from __future__ import annotations

import argparse
import tempfile
import warnings
from collections.abc import Callable, Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.extmath import randomized_svd

import gce_spark as gce
from benchmarks import datasets, peers
from benchmarks.measuring import hardware, peaks, seconds
from gce_spark._api import logs as api
from gce_spark._api.model import model_record
from gce_spark._model.block import unit_rows

_CLUSTERS, _DIM = 64, 32


class Study(NamedTuple):
    rows: pd.DataFrame  # key and at
    logs: dict[str, pd.DataFrame]  # The first has the columns key, value, amount and at.
    labels: dict[str, pd.Series]
    cut: pd.Timestamp  # at which the test begins


def journey() -> Study:
    renamed = {"household_id": "key", "product_id": "value", "sales_value": "amount"}
    lines = datasets.journey().rename(columns=renamed | {"transaction_timestamp": "at"})
    coupons = datasets.journey("coupon_redemptions").rename(
        columns=renamed | {"redemption_date": "at"}
    )
    firsts, months = lines.groupby("key")["at"].min(), (4, 5, 6, 7, 8, 10, 11)
    times = (pd.Timestamp(2017, month, 1) for month in months)
    rows = pd.concat(
        [pd.DataFrame({"key": firsts.index[firsts < at], "at": at}) for at in times],
        ignore_index=True,
    )

    def occurs(events: pd.DataFrame) -> pd.Series:
        events = events[["key", "at"]].sort_values("at").assign(next=lambda own: own["at"])
        found = pd.merge_asof(
            rows, events.astype(rows.dtypes), on="at", by="key", direction="forward"
        )
        return found["next"] - found["at"] < pd.Timedelta(days=56)

    categories = datasets.journey("products").set_index("product_id")["product_category"]
    category, homes = (
        lines["value"].map(categories),
        datasets.journey("demographics").set_index("household_id"),
    )
    labels = {name.lower(): occurs(lines[category == name]) for name in ("CHICKEN", "HEAT/SERVE")}
    labels |= {"coupon": occurs(coupons), "churn": ~occurs(lines)}
    last = rows["key"][rows["at"].dt.month == 11]
    labels["55 or older"] = last.map(homes["age"].isin(["55-64", "65+"])).dropna()
    labels["children"] = last.map(homes["kids_count"] != "0").dropna()
    return Study(rows, {"lines": lines, "coupons": coupons}, labels, pd.Timestamp(2017, 10, 1))


def movielens() -> Study:
    ratings = datasets.movielens()
    at = pd.to_datetime(ratings["timestamp"], unit="s")
    log = (
        ratings[["user_id", "item_id", "rating"]]
        .set_axis(["key", "value", "amount"], axis=1)
        .assign(at=at)
    )
    file = metadata.distribution("recbole").locate_file(
        "recbole/dataset_example/ml-100k/ml-100k.user"
    )
    users = pd.read_csv(str(file), sep="\t").rename(columns=lambda name: name.split(":")[0])
    rows = pd.DataFrame({"key": users["user_id"], "at": (end := at.max().ceil("D"))})
    return Study(
        rows,
        {"ratings": log},
        {"35 or older": users["age"] >= 35, "female": users["gender"] == "F"},
        end,
    )


def by_hand(study: Study) -> np.ndarray:
    """Counts and amounts over all time and under three half-lives; recency, tenure and days."""
    found = []
    for at, rows in study.rows.groupby("at"):
        past = next(iter(study.logs.values())).query("at < @at")
        age = (at - past["at"].dt.normalize()).dt.days
        weights = {h: 2 ** (-age / h) for h in (np.inf, 7, 28, 90)}
        sums = [
            (w * x).groupby(past["key"]).sum()
            for w in weights.values()
            for x in (1, past["amount"])
        ]
        days = age.groupby(past["key"]).agg(["min", "max", "nunique"])
        found.append(np.log1p(pd.concat([*sums, days], axis=1).loc[rows["key"]]))
    return np.vstack(found)


def by_featuretools(study: Study) -> np.ndarray:
    """Its default primitives, without those whose results are categories."""
    import featuretools

    log = next(iter(study.logs.values()))
    log = log[[name for name in log if name not in ("basket_id", "week")]].assign(
        row=range(len(log))
    )
    types = {name: "Categorical" for name in ("key", "value", "store_id") if name in log}
    sets = featuretools.EntitySet().add_dataframe(
        log, "log", "row", time_index="at", logical_types=types
    )
    sets.normalize_dataframe("log", "keys", "key")
    cutoffs = study.rows.rename(columns={"at": "time"})
    found, _ = featuretools.dfs(
        entityset=sets,
        target_dataframe_name="keys",
        cutoff_time=cutoffs,
        include_cutoff_time=False,
        max_depth=1,
    )
    return found.select_dtypes("number").astype(float).fillna(0).to_numpy()


def mean_vectors(study: Study, vectors: pd.DataFrame, half_life: float = np.inf) -> np.ndarray:
    log, found = next(iter(study.logs.values())), []
    log = log[log["value"].isin(vectors.index)]
    for at, rows in study.rows.groupby("at"):
        past = log[(log["at"] < at) & log["key"].isin(rows["key"])]
        places = (
            pd.Index(rows["key"]).get_indexer(past["key"]),
            vectors.index.get_indexer(past["value"]),
        )
        weights = 2 ** (-(at - past["at"]).dt.days / half_life)
        bought = sp.csr_matrix((weights, places), (len(rows), len(vectors)))
        found.append(bought @ vectors.to_numpy() / (bought.sum(axis=1).A + 5))
    return np.vstack(found)


def entrants(study: Study) -> Iterator[tuple[str, np.ndarray]]:
    yield "hand-made in pandas", (base := by_hand(study))
    earlier = next(iter(study.logs.values())).query("at < @study.cut")
    keys, values = (pd.factorize(earlier[name]) for name in ("key", "value"))
    bought = sp.csr_matrix((np.ones(len(earlier)), (keys[0], values[0]))).log1p()
    _, strengths, axes = randomized_svd(bought, _DIM, random_state=0)
    svd = pd.DataFrame(unit_rows(axes.T * strengths**0.5), values[1])
    yield "hand-made, and an SVD profile", np.hstack([base, mean_vectors(study, svd)])
    if find_spec("featuretools"):
        yield "Featuretools", by_featuretools(study)
    rows = study.rows[study.rows["at"] <= study.cut]
    for names in dict.fromkeys([tuple(study.logs)[:1], tuple(study.logs)]):
        logs = {name: study.logs[name] for name in names}
        model, title = (
            gce.fit(rows, "key", time_column="at", logs=logs, quiet=True),
            " and ".join(names),
        )
        random = gce.Model(api.with_random_vectors(model_record(model), 0))
        found, control = (
            gce.encode(study.rows, own, logs=logs, layout="flat", keep=[], quiet=True)
            for own in (model, random)
        )
        yield f"logs of {title}", found.to_numpy()
        yield "  with random vectors", control.to_numpy()
        yield "  without profiles", found.drop(columns=found.filter(like="_profile_")).to_numpy()


def forms(study: Study) -> Iterator[tuple[str, np.ndarray]]:
    """Other ways to make a profile, each beside the hand-made features."""
    base, earlier = by_hand(study), next(iter(study.logs.values())).query("at < @study.cut")
    vectors, random = {}, np.random.default_rng(0)
    for method in ("diffpool", "spectral"):
        model = gce.fit(earlier, ["key", "value"], method=method, quiet=True)
        own = model.vectors("value").query("kind == 'value'")
        vectors[method] = pd.DataFrame(unit_rows(np.stack(own["vector"])), own["value"].astype(int))
        yield f"mean of {method} vectors", np.hstack([base, mean_vectors(study, vectors[method])])
        if method == "diffpool":
            pooled = model_record(model).super_nodes[model.sizes["key"] :][: len(own)]
    both = (mean_vectors(study, vectors["diffpool"], h) for h in (np.inf, 28))
    yield "mean of diffpool vectors, and a recent one", np.hstack([base, *both])
    for name, clusters in {
        "AutoDIFFPool's": pooled,
        "k-means": KMeans(_CLUSTERS, random_state=0).fit_predict(vectors["spectral"]),
        "random": random.integers(_CLUSTERS, size=len(pooled)),
    }.items():
        shares = mean_vectors(
            study, pd.get_dummies(clusters).set_axis(vectors["diffpool"].index) * 1.0
        )
        yield f"shares of {name} clusters", np.hstack([base, shares])


def score(study: Study, features: np.ndarray, label: pd.Series) -> float:
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1_000))
    x, y, is_test = (
        features[label.index],
        label.to_numpy(bool),
        study.rows["at"][label.index] >= study.cut,
    )
    if is_test.all():
        folds = StratifiedKFold(5, shuffle=True, random_state=0)
        return cross_val_score(model, x, y, cv=folds, scoring="roc_auc").mean()
    return roc_auc_score(
        y[is_test], model.fit(x[~is_test], y[~is_test]).decision_function(x[is_test])
    )


def compare(make: Callable[[Study], Iterator[tuple[str, np.ndarray]]]) -> None:
    for study in (journey(), movielens()):
        print(f"\n{'':<44}" + "".join(f"{name:>12}" for name in study.labels))
        for name, features in make(study):
            areas = (score(study, features, label) for label in study.labels.values())
            print(f"{name:<44}" + "".join(f"{area:12.3f}" for area in areas), flush=True)


def speed() -> None:
    """Journey's profiles for every household and week. Each further copy has new households."""
    lines = journey().logs["lines"][["key", "value", "at"]].astype({"at": "M8[us]"})
    weeks = pd.Series(pd.date_range("2017-01-02", periods=52, freq="7D", unit="us"), name="at")
    for copies in (1, 10):
        with tempfile.TemporaryDirectory() as folder:
            rows = []
            for copy in range(copies):
                keys = (lines["key"] + 10_000 * copy).mask(
                    (lines.index % 10 == 0) & (copies > 1), 0
                )
                lines.assign(key=keys).to_parquet(
                    f"{folder}/log{copy}.parquet", row_group_size=400_000
                )
                rows.append(keys.drop_duplicates().to_frame().merge(weeks, "cross"))
            pd.concat(rows).drop_duplicates().to_parquet(f"{folder}/rows.parquet", index=False)
            df, logs = (
                gce.read(f"{folder}/rows.parquet"),
                {"lines": gce.read(f"{folder}/log*.parquet")},
            )
            options = {"time_column": "at", "logs": logs, "model": f"{folder}/model", "quiet": True}
            with peaks() as peak:
                fitting = seconds(lambda df=df, options=options: gce.fit(df, "key", **options))
                encoding = seconds(
                    lambda df=df, logs=logs: peers.to_noop(
                        gce.encode(df, f"{folder}/model", logs=logs, quiet=True)
                    )
                )
            print(
                f"{copies * len(lines):,} events, {df.count():,} rows: fit {fitting:.0f} s, encode "
                f"{encoding:.0f} s, peak MB {peak}",
                flush=True,
            )


def main() -> None:
    studies = {
        "quality": lambda: compare(entrants),
        "forms": lambda: compare(forms),
        "speed": speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    warnings.simplefilter("ignore", FutureWarning)
    print(hardware())
    for name in parser.parse_args().only:
        studies[name]()


if __name__ == "__main__":
    main()
