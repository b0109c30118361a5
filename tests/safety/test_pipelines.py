"""A pyspark.ml pipeline, from tuning to another process."""

import json
import sys

import pytest
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

from gce_spark import ml
from tests import support
from tests.support import same_bits, stacked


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
