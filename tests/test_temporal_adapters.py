"""Temporal features in scikit-learn, pyspark.ml and MLflow."""

import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import gce_spark as gce
from gce_spark import ml
from gce_spark.errors import SettingsError
from gce_spark.mlflow import log_model
from gce_spark.sklearn import CategoricalEmbedder
from tests.support import same_bits, stacked
from tests.temporal_reference import COLUMNS, fit, floats, make_log, on_spark

LOG = make_log().dropna(subset="flag")
PAST, LAST_NIGHT, TODAY = (LOG.query(days) for days in ("day < 28", "day == 28", "day == 29"))


@pytest.fixture(scope="module")
def nightly(tmp_path_factory):
    """The folder of a model that has been extended since its fit."""
    folder = tmp_path_factory.mktemp("nightly") / "m"
    gce.extend(LAST_NIGHT, fit(PAST, features="statistics,temporal", fold_by="id")).save(folder)
    return folder


def test_scikit_learn_backfills_its_training_rows_and_serves_later_ones():
    options = {"time_column": "at", "fold_by": ["id"], "options": {"aggregate": "amount"}}
    embedder = CategoricalEmbedder(features=["statistics", "temporal"], **options)
    found = embedder.fit_transform(PAST[[*COLUMNS, "at", "id", "amount"]], PAST["flag"])
    model = embedder.model_
    assert same_bits(
        np.ascontiguousarray(found), floats(gce.encode(PAST, model, events=PAST, cross_fit=True))
    )
    assert same_bits(embedder.transform(TODAY[[*COLUMNS, "at"]]), model.lookup(TODAY))
    assert gce.extend(LAST_NIGHT, model).info["temporal"]["last"] == "2015-02-02"
    unlabelled = CategoricalEmbedder(features=["temporal"], time_column="at").fit(
        PAST[["sku", "at"]]
    )
    assert unlabelled.get_feature_names_out()[0] == "sku_past_count"


def test_scikit_learn_wraps_a_saved_model(nightly):
    step, model = clone(CategoricalEmbedder(model=nightly)), gce.load(nightly)
    found = step.set_output(transform="pandas").transform(TODAY[[*COLUMNS, "at"]])
    assert list(found) == model.feature_names
    assert same_bits(np.ascontiguousarray(found), model.lookup(TODAY))
    pipeline = make_pipeline(step, LogisticRegression())
    assert len(pipeline.fit(PAST, PAST["flag"]).predict(TODAY[COLUMNS])) == len(TODAY)
    given = {"categoricalembedder__events": LOG, "categoricalembedder__cross_fit": True}
    assert len(pipeline.fit(PAST, PAST["flag"], **given).predict(TODAY[COLUMNS])) == len(TODAY)
    assert step.model_.id == model.id
    with pytest.raises(SettingsError, match="dim has no say"):
        CategoricalEmbedder(model=nightly, dim=4).fit(PAST)


def test_a_spark_ml_stage_backfills_serves_and_names_its_features(spark, nightly):
    def vectors(df):
        return stacked(row["features"].toArray() for row in df.orderBy("id").collect())

    past, today = on_spark(spark, PAST), on_spark(spark, TODAY).select("id", "at", *COLUMNS)
    options = {"features": ["temporal"], "timeCol": "at", "labelCol": "flag", "halfLives": [2, 5]}
    stage = ml.CategoricalEmbedder(inputCols=COLUMNS, **options).fit(past)
    expected = floats(gce.encode(PAST, stage.model, events=PAST))
    assert stage.model.id == fit(PAST, half_lives=[2, 5]).id
    assert same_bits(vectors(stage.transform(past)), expected)
    early = vectors(stage.transform(past.where("day < 9")))
    assert same_bits(early, expected[: len(early)])
    early = vectors(stage.setEvents(past).transform(past.where("day < 9")))
    assert same_bits(early, expected[: len(early)])
    served = ml.CategoricalEmbedderModel(model := gce.load(nightly)).transform(today)
    attributes = served.schema["features"].metadata["ml_attr"]["attrs"]["numeric"]
    assert [attribute["name"] for attribute in attributes] == model.feature_names
    assert same_bits(vectors(served), model.lookup(TODAY))


def test_mlflow_gives_named_features_with_a_time_or_without(nightly, model, sales, local_mlflow):
    import mlflow
    from mlflow.pyfunc import scoring_server

    with mlflow.start_run():
        served = mlflow.pyfunc.load_model(log_model(nightly).model_uri)
        vectors = mlflow.pyfunc.load_model(log_model(model, "vectors", named=True).model_uri)
    assert list(vectors.predict(sales)) == model.feature_names
    expected = gce.load(nightly).lookup(TODAY)
    for rows in (TODAY, TODAY[COLUMNS]):
        found = served.predict(rows)
        assert list(found) == gce.load(nightly).feature_names
        assert same_bits(np.ascontiguousarray(found), expected)
    body, schema = TODAY[[*COLUMNS, "at"]].to_csv(index=False), served.metadata.get_input_schema()
    answer = json.loads(scoring_server.invocations(body, "text/csv", served, schema).response)
    assert same_bits(stacked(list(row.values()) for row in answer["predictions"]), expected)
