import json

import numpy as np
import pandas as pd
import pytest
from sklearn.utils import estimator_checks

import gce_spark as gce
from gce_spark import ml
from gce_spark.mlflow import log_model
from gce_spark.sklearn import CategoricalEmbedder, EntityClassifier, EntityNetwork, EntityRegressor
from tests.support import expects, same_bits, stacked

ESTIMATORS = [
    CategoricalEmbedder(),
    CategoricalEmbedder(method="entity", epochs=2),
    EntityClassifier(epochs=30),
    EntityRegressor(epochs=30),
]


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_scikit_learns_estimator_checks(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    estimator_checks.check_dataframe_column_names_consistency("", estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_scikit_learns_output_checks(check):
    check("CategoricalEmbedder", CategoricalEmbedder(method="spectral"))


def test_the_transformer_gives_the_models_vectors(sales, model):
    embedder = CategoricalEmbedder(columns=["sku", 3], method="spectral", dim=4)
    out = embedder.set_output(transform="pandas").fit_transform(sales)
    assert list(out.columns[3:5]) == ["sku_3", "shop_0"]
    assert same_bits(np.ascontiguousarray(out), model.lookup(sales))


def test_entity_estimators_use_both_branches(sales):
    rows = sales[["sku"]].assign(price=np.where(sales["id"] % 9, sales["day"], np.nan))
    amount = 10 * sales["sku"].str[1].astype(int) + 10 * rows["price"].fillna(2.5)
    assert EntityRegressor().fit(rows[:450], amount[:450]).score(rows[450:], amount[450:]) > 0.95
    classifier = EntityClassifier().fit(rows[:450], sales["y"][:450].map({0: "no", 1: "yes"}))
    assert np.mean((classifier.predict(rows[450:]) == "yes") == sales["y"][450:]) > 0.8
    assert classifier.predict_proba(pd.DataFrame({"sku": ["new"], "price": [1]})).shape == (1, 2)


def test_the_network_trains_in_skorch(sales):
    import torch
    from skorch import NeuralNetBinaryClassifier
    from skorch.helper import SliceDict

    torch.manual_seed(0)
    inputs = SliceDict(
        x_cat=pd.factorize(sales["sku"])[0][:, None], x_con=sales[["day"]].to_numpy(float) / 4
    )
    labels = sales["y"].to_numpy(np.float32)
    options = {"module__cardinalities": [30], "module__n_numeric": 1, "optimizer": torch.optim.Adam}
    assert (
        NeuralNetBinaryClassifier(EntityNetwork, verbose=0, **options)
        .fit(inputs, labels)
        .score(inputs, labels)
        > 0.8
    )


def test_mlflow_predicts_the_same_vectors(model, sales, local_mlflow):
    import mlflow

    with mlflow.start_run():
        logged = log_model(model)
    served = mlflow.pyfunc.load_model(logged.model_uri)
    assert served.metadata.get_input_schema().input_names() == ["sku", "shop"]
    rows = pd.concat([sales, pd.DataFrame({"sku": [None, 4], "shop": ["new", "g0-s0"]})])
    assert same_bits(served.predict(rows), model.lookup(rows))


def test_any_sequence_of_names_will_do(sales, model):
    rows = sales[["sku", "shop"]]
    for columns in (rows.columns, rows.columns.to_numpy(), ("sku", "shop")):
        assert (
            CategoricalEmbedder(columns=columns, method="spectral", dim=4).fit(rows).model_.id
            == model.id
        )
        assert ml.CategoricalEmbedder(inputCols=columns).getInputCols() == ["sku", "shop"]


@expects("without a zone")
def test_mlflow_serves_what_lookup_gives(spark, local_mlflow):
    import mlflow
    from mlflow.pyfunc import scoring_server

    rows = pd.DataFrame(
        {
            "id": pd.Series([2**53 + 1, None, 2**60 + 1, 2**60 + 2], dtype=object),
            "zip": ["01234", "1234", "01234", "9"],
            "at": pd.to_datetime(["2024-01-02 00:00", "2024-01-02 03:04"] * 2),
        }
    )
    model = gce.fit(rows, list(rows.columns), method="spectral")
    with mlflow.start_run():
        uri = log_model(model).model_uri
    served, expected = mlflow.pyfunc.load_model(uri), model.lookup(rows)

    def posted(body, kind):
        answer = scoring_server.invocations(body, kind, served, served.metadata.get_input_schema())
        return np.float32(json.loads(answer.response)["predictions"])

    def as_json(rows):
        return json.dumps(
            {"dataframe_records": rows.to_dict("records")}, default=pd.Timestamp.isoformat
        )

    assert same_bits(served.predict(rows), expected)
    assert same_bits(posted(rows.to_csv(index=False), "text/csv"), expected)
    assert same_bits(posted(as_json(rows[:2]), "application/json"), expected[:2])
    with pytest.raises(mlflow.MlflowException) as caught:
        posted(as_json(rows), "application/json")
    assert "Send such ids as text" in caught.value.serialize_as_json()
    df = spark.createDataFrame(rows.astype(str).replace("None", None)).coalesce(1)
    found = df.select(mlflow.pyfunc.spark_udf(spark, uri)(*df.columns)).collect()
    assert same_bits(stacked(row[0] for row in found), expected)


@expects("is id-like")
def test_fit_transform_cross_fits(sales):
    rows, y = sales[["id", "sku"]], np.random.default_rng(0).integers(2, size=len(sales))
    embedder = CategoricalEmbedder(features=["statistics"]).set_output(transform="pandas")
    fitted, served = embedder.fit_transform(rows, y), embedder.transform(rows[1:])
    assert fitted["id_rate"].nunique() == 1
    assert np.corrcoef(served["id_rate"], y[1:])[0, 1] > 0.99


def test_a_pipeline_cross_fits_its_own_rows_alone(frame, sales):
    options = {"features": ["statistics"], "labelCol": "y", "foldBy": ["id"]}
    stage = ml.CategoricalEmbedder(inputCols=["sku", "shop"], **options).fit(frame)
    crossed = stacked(gce.encode(sales, stage.model, cross_fit=True)["embedding"])
    others = stage.transform(frame.where("id < 9").withColumn("id", frame["id"] + 10**6))
    for df, expected in (
        (stage.transform(frame), crossed),
        (others, stage.model.lookup(sales[:9])),
    ):
        rows = df.orderBy("id").collect()
        assert same_bits(stacked(row["features"].toArray() for row in rows), expected)
