import json
import sys

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from sklearn.utils import estimator_checks

from gce_spark import ml
from gce_spark.mlflow import log_model
from gce_spark.sklearn import CategoricalEmbedder, EntityClassifier, EntityNetwork, EntityRegressor
from tests import support
from tests.support import same_bits, stacked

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


def test_a_tuned_pipeline_survives_in_a_new_process(frame, sales, tmp_path):
    embedder = ml.CategoricalEmbedder(inputCols=["sku", "shop"], method="spectral")
    pipeline = Pipeline(stages=[embedder, LogisticRegression(labelCol="y", maxIter=3)])
    tuned = CrossValidator(
        estimator=pipeline,
        estimatorParamMaps=ParamGridBuilder().addGrid(embedder.dim, [1, 8]).build(),
        evaluator=BinaryClassificationEvaluator(labelCol="y"),
        numFolds=2,
        seed=0,
    ).fit(frame)
    assert tuned.avgMetrics[1] > max(0.8, tuned.avgMetrics[0])
    best = tuned.bestModel
    rows = best.transform(frame).orderBy("id").collect()
    assert same_bits(
        stacked(r["features"].toArray() for r in rows), best.stages[0].model.lookup(sales)
    )

    best.save(str(tmp_path / "fitted"))
    for _ in range(2):
        embedder.setDim(5).write().overwrite().save(str(tmp_path / "stage"))
    assert ml.CategoricalEmbedder.load(str(tmp_path / "stage")).getDim() == 5
    code = (
        "import sys; from pyspark.ml import PipelineModel; from pyspark.sql import SparkSession\n"
        "from tests.support import QUICK_SPARK\n"
        "builder = SparkSession.builder.master('local[1]').config('spark.ui.enabled', 'false')\n"
        "df = builder.config(map=QUICK_SPARK).getOrCreate().read.parquet(sys.argv[2])\n"
        "rows = PipelineModel.load(sys.argv[1]).transform(df).orderBy('id').collect()\n"
        "print([float(row['probability'][1]) for row in rows])"
    )
    out = support.python(
        code, tmp_path / "fitted", frame.inputFiles()[0], PYSPARK_PYTHON=sys.executable
    )
    assert json.loads(out) == pytest.approx([row["probability"][1] for row in rows])


def test_mlflow_predicts_the_same_vectors(model, sales, local_mlflow):
    import mlflow

    with mlflow.start_run():
        logged = log_model(model)
    served = mlflow.pyfunc.load_model(logged.model_uri)
    assert served.metadata.get_input_schema().input_names() == ["sku", "shop"]
    rows = pd.concat([sales, pd.DataFrame({"sku": [None, 4], "shop": ["new", "g0-s0"]})])
    assert same_bits(served.predict(rows), model.lookup(rows))
