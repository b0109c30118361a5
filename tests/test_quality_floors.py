"""The statistics predict real data as well as the README says, which takes their crosses."""

from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gce_spark as gce
from benchmarks import datasets

COLUMNS = ["carrier", "flight", "tailnum", "origin", "dest", "month", "day", "hour"]
FLOOR = 0.77


def score_statistics(train: pd.DataFrame, test: pd.DataFrame, **options: str) -> float:
    model = gce.fit(train, COLUMNS, label="late", features=["statistics"], fold_by="id", **options)
    features = gce.encode(train, model, cross_fit=True, layout="flat", keep=[]).to_numpy()
    classifier = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky"))
    classifier.fit(features, train["late"])
    return roc_auc_score(test["late"], classifier.decision_function(model.lookup(test)))


def test_statistics_of_flights_reach_a_floor_that_single_columns_miss(data: Path) -> None:
    rows = pd.read_csv(datasets.find(data, "flights.csv"), usecols=[*COLUMNS, "arr_delay"])
    rows = rows.dropna(subset="arr_delay").sample(60_000, random_state=0)
    rows = rows.assign(id=rows.index, late=rows["arr_delay"] > 15)
    train, test = train_test_split(rows, test_size=0.2, random_state=0)
    assert score_statistics(train, test) >= FLOOR
    assert score_statistics(train, test, groups="none") < FLOOR - 0.05
