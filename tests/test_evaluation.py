import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gce_spark as gce
from gce_spark._api.model import model_record
from gce_spark._evaluation import cross_validation, scoring
from gce_spark._evaluation.candidates import refresh_statistics
from gce_spark._learn.labels import Labels
from gce_spark._options.calls import ForEvaluate
from gce_spark.errors import InputError, SettingsError
from tests import support

QUICK = {"label": "y", "method": "spectral", "folds": 3}


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(scoring, "LIGHTGBM_ROUNDS", 20)
    monkeypatch.setattr(scoring, "CATBOOST_ROUNDS", 10)


def test_every_encoder_is_scored_and_the_verdict_is_plain(sales):
    found = gce.evaluate(sales, "sku,shop", numeric=["day"], **QUICK)
    encoders = found.scores.groupby("classifier")["encoder"].agg(list)
    assert encoders["linear"] == [
        "spectral",
        "statistics",
        "spectral+statistics",
        "statistics+affinity",
        "random",
        "one-hot",
        "label",
        "target",
    ]
    assert encoders["catboost"] == ["native"]
    assert encoders["lightgbm"] == [*encoders["linear"], "native"]
    linear = found.scores.query("classifier == 'linear'").set_index("encoder")
    assert list(linear["width"]) == [40, 6, 46, 8, 40, 42, 2, 2]
    by_fold = found.folds.query("classifier == 'linear'").pivot(
        index="fold", columns="encoder", values="roc_auc"
    )
    assert linear.loc["spectral", "p_control"] == pytest.approx(
        stats.ttest_rel(by_fold["spectral"], by_fold["random"]).pvalue
    )
    assert "beats" not in found.verdict.splitlines()[0]  # Full-width vectors are one-hot, turned.
    assert json.loads(json.dumps(found.to_dict()))["verdict"] in str(found)


def test_learning_that_helps_is_told_from_the_control():
    rows = support.sales(3_000, groups=2).assign(
        sku=lambda t: t["sku"] + (t["id"] % 40).astype(str)
    )
    rows["shop"] += (rows["id"] % 37).astype(str)
    found = gce.evaluate(rows, "sku,shop", classifiers="linear", dims=[2, 3], **QUICK)
    assert list(found.scores["control"].dropna()) == ["random (dim 2)", "random (dim 3)"]
    assert found.verdict.count("it beats random vectors") == 2


def test_no_encoder_sees_the_labels_of_its_test_rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": np.arange(1_500) // 3, "b": 1, "y": random.integers(2, size=1_500)})
    found = gce.evaluate(rows, "a,b", methods="entity", min_count=1, **QUICK)
    assert found.scores["roc_auc"].max() < 0.56


@pytest.mark.parametrize(("label", "metric"), [("amount", "r2"), ("group", "roc_auc")])
def test_regression_and_many_classes_on_a_spark_sample(frame, label, metric):
    df = frame.selectExpr(
        "*", "substr(sku, 1, 2) AS `group`", "substr(sku, 2, 1) + id / 1e3 AS amount"
    )
    found = gce.evaluate(df, "sku,shop", sample_rows=400, **{**QUICK, "label": label})
    assert (found.rows, found.metric) == (400, metric)
    assert found.scores.query("classifier == 'linear'").iloc[0][metric] > 0.9


def test_time_folds_train_on_the_past():
    random = np.random.default_rng(0)
    for times in (
        random.integers(1, 13, 200),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(90, size=200), "h"),
    ):
        rows, target = pd.DataFrame({"t": times}), Labels(np.arange(200) % 2, ["a", "b"])
        splits = cross_validation.split(rows, target, ForEvaluate(time_column="t", folds=3), 0)
        assert [rows["t"][train].max() < rows["t"][test].min() for train, test in splits] == [
            True
        ] * 3
        assert sum(map(len, splits[-1])) == 200


def test_refusals(sales):
    with pytest.raises(SettingsError, match="--label"):
        gce.evaluate(sales, "sku,shop")
    with pytest.raises(SettingsError, match="named twice"):
        gce.evaluate(sales, "sku,y", **QUICK)
    with pytest.raises(InputError, match="not a date or time"):
        gce.evaluate(sales, "sku,shop", time_column="shop", **QUICK)


def test_the_verdict_gives_the_flags_of_the_best_choice():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(6, size=(900, 2)), columns=["a", "b"])
    found = gce.evaluate(
        rows.assign(y=(rows["a"] + rows["b"]) % 2), "a,b", classifiers="linear", **QUICK
    )
    assert "statistics beats the best baseline" in found.verdict
    assert found.verdict.endswith("--features statistics --label y")


def drifting_rates(days=40):
    """Each shop's rate takes a slow random walk."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"shop": random.integers(8, size=3_000), "lane": random.integers(3, size=3_000)}
    )
    rows["day"] = np.sort(random.integers(days, size=len(rows)))
    level = random.normal(size=(8, days)).cumsum(axis=1)
    level -= level.mean(axis=1, keepdims=True)
    return rows.assign(y=level[rows["shop"], rows["day"]] + random.logistic(size=len(rows)) > 0)


def test_by_time_temporal_features_meet_frozen_and_refreshed_statistics():
    options = {"time_column": "day", "half_lives": [1, 4], "classifiers": "linear", "folds": 2}
    found = gce.evaluate(drifting_rates(), "shop,lane", **QUICK | options)
    scores = found.scores.set_index("encoder")["roc_auc"]
    assert scores["temporal"] > scores["statistics (refreshed)"] > scores["statistics"]
    assert "--features temporal --label y --time-column day --half-lives 1.0,4.0" in found.verdict
    months = drifting_rates().assign(
        day=lambda rows: [f"2024-{d // 4 + 1:02}" for d in rows["day"]]
    )
    assert "temporal" in set(gce.evaluate(months, "shop,lane", **QUICK | options).scores["encoder"])


def test_a_counter_is_not_taken_for_periods_unasked(capsys):
    rows = pd.concat([drifting_rates()] * 2).assign(day=60 * np.arange(6_000))
    options = {"time_column": "day", "classifiers": "linear", "folds": 2, "quiet": False}
    assert "temporal" not in gce.evaluate(rows, "shop,lane", **QUICK | options).verdict
    assert "too many numbers" in capsys.readouterr().err


def test_refreshed_statistics_are_those_of_a_nightly_extension():
    rows = drifting_rates(12).assign(id=lambda rows: rows.index)
    past, options = rows[rows["day"] < 9], {"columns": "shop,lane", "label": "y", "quiet": True}
    model = extended = gce.fit(past, features="statistics", fold_by="id", **options)
    timed = model_record(gce.fit(past, features="temporal", time_column="day", **options))
    found = refresh_statistics(model_record(model), timed, rows, rows[len(past) :])
    nightly = []
    for _, today in rows[len(past) :].groupby("day"):
        nightly.append(extended.lookup(today))
        extended = gce.extend(today, extended, quiet=True)
    np.testing.assert_allclose(found[: len(nightly[0])], nightly[0], atol=1e-3)
    np.testing.assert_allclose(found[:, 1::2], np.vstack(nightly)[:, 1::2], atol=1e-6)
