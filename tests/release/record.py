"""Record a release: its surface, and one of everything that it stores.

    python -m tests.release.record tests/fixtures/formatN

Run it once, with the released commit's package first on the path. Never run it again for a
release that is recorded: its files stand for what users have.
"""

import json
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import mlflow
from pyspark.ml import Pipeline
from pyspark.ml.classification import LogisticRegression

import gce_spark as gce
from gce_spark import ml, sklearn
from gce_spark.mlflow import log_model
from tests import support
from tests.release import programs, surface

COLUMNS = ["sku", "shop"]
PROBES = 8


def record_surface(spark, folder):
    support.sales().to_csv("sales.csv", index=False)
    results, shapes = programs.python_program(spark)
    found = {
        "names": surface.names(),
        "errors": surface.error_classes(),
        "flags": surface.flags(),
        "results": results,
        "keys": surface.key_paths(shapes),
        "reports": {
            line: [code, surface.key_paths(report)]
            for line, (code, report) in programs.shell_program().items()
        },
    }
    sections = (
        f"{json.dumps(name)}: {json.dumps(section, sort_keys=True)}"
        for name, section in found.items()
    )
    (folder / "surface.json").write_text("{\n" + ",\n".join(sections) + "\n}\n")


def record_stored(spark, folder):
    sales = support.sales(120, groups=2)
    rows, labels, df = sales[COLUMNS], sales["y"], spark.createDataFrame(sales).coalesce(1)
    model = gce.fit(rows, COLUMNS, dim=3)
    model.save(folder / "table-model")
    options = {"mode": "append", "run_id": "first", "partition_by": ["day"]}
    report = gce.write(df.where("day < 3"), model, folder / "table", **options)
    gce.export(model, folder / "lookup", spark=spark)

    embedder = ml.CategoricalEmbedder(inputCols=COLUMNS, dim=3)
    fitted = Pipeline(stages=[embedder, LogisticRegression(labelCol="y", maxIter=5)]).fit(df)
    fitted.save(str(folder / "pipeline"))
    embedder.save(str(folder / "stage"))

    objects = {
        "embedder": sklearn.CategoricalEmbedder(dim=3).fit(rows),
        "classifier": sklearn.EntityClassifier(dim=2, hidden=4, epochs=3).fit(rows, labels),
        "regressor": sklearn.EntityRegressor(dim=2, hidden=4, epochs=3).fit(rows, labels),
        "model": model,
        "counts": gce.count(rows, COLUMNS),
        "report": gce.WriteReport("t", 0, report.rows, False, model.id, report.rates),
        "evaluation": gce.evaluate(sales, COLUMNS, label="y", classifiers="linear", folds=2),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    with mlflow.start_run():
        logged = mlflow.artifacts.download_artifacts(log_model(model).model_uri)
    shutil.copytree(logged, folder / "mlflow", ignore=shutil.ignore_patterns("code"))

    chances = fitted.transform(df).orderBy("id").limit(PROBES).collect()
    expected = {
        "ids": [model.id, objects["counts"].id],
        "vectors": model.lookup(rows[:PROBES]).tolist(),
        "pipeline": [row["probability"][1] for row in chances],
        "classifier": objects["classifier"].predict_proba(rows[:PROBES]).tolist(),
        "regressor": objects["regressor"].predict(rows[:PROBES]).tolist(),
    }
    (folder / "stored.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ |= {
            "MLFLOW_ALLOW_FILE_STORE": "true",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": Path("mlruns").resolve().as_uri(),
        }
        support.sales().to_parquet("any.parquet")
        session = gce.read("any.parquet").sparkSession
        record_surface(session, target)
        record_stored(session, target)
    for checksum in target.rglob(".*.crc"):
        checksum.unlink()
