"""Record a release: its surface, and one of everything that it stores.

    python -m tests.release.record tests/fixtures/formatN

It records what format 2 added, so change it for the next release. Run it once, with the released
commit's package first on the path. Never run it again for a release that is recorded: its files
stand for what users have.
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
from tests.release import programs_format2 as programs
from tests.release import surface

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


def record_folders(folder):
    """Of the first three days. Returns each one's id, and a model's floats for a few rows."""
    rows, expected = programs.rows().query("day < 4"), {}
    for name, (columns, options) in programs.MODELS.items():
        model = gce.fit(rows, columns, **options)
        model.save(folder / "models" / name)
        crossed = gce.encode(rows, model, cross_fit=True)["embedding"][:PROBES]
        expected[name] = {
            "id": model.id,
            "names": model.feature_names,
            "classes": model.info.get("statistics", {}).get("classes"),
            "served": model.lookup(rows[:PROBES]).tolist(),
            "cross_fitted": support.stacked(crossed).tolist(),
        }
    for name, (columns, options) in programs.COUNTS.items():
        counts = gce.count(rows, columns, **options)
        counts.save(folder / "counts" / name)
        expected[name] = {"id": counts.id}
    return expected


def record_history(spark, folder):
    """A model of day 1 is extended with days 2 and 3, and each version appends its day."""
    rows, model, ids = programs.rows()[["id", "day", "sku", "shop", "y"]], None, []
    rows.loc[[1, 2, 5], "sku"] = ["g0-new", "g0-waits", "g0-new"]
    columns, options = programs.MODELS["both"]
    for day, found in rows.query("day < 4").groupby("day"):
        df = spark.createDataFrame(found).coalesce(1)
        model = gce.extend(df, model) if model else gce.fit(df, columns, min_count=2, **options)
        model.save(folder / "history", overwrite=True)
        gce.write(df, model, folder / "table", mode="append", run_id=f"day {day}", cross_fit=True)
        ids.append(model.id)
    rows.to_parquet(folder / "history.parquet")
    return ids


def record_stored(spark, folder):
    expected = {"folders": record_folders(folder), "history": record_history(spark, folder)}
    sales = support.sales(120, groups=2)
    rows, labels, df = sales[COLUMNS], sales["y"], spark.createDataFrame(sales).coalesce(1)
    model, features = gce.load(folder / "models/both"), ["vectors", "statistics"]
    gce.export(model, folder / "lookup", spark=spark, typed=True, with_ids=True)

    embedder = ml.CategoricalEmbedder(
        inputCols=COLUMNS, dim=3, features=features, labelCol="y", foldBy=["id"], maxCells=500
    )
    fitted = Pipeline(stages=[embedder, LogisticRegression(labelCol="y", maxIter=5)]).fit(df)
    fitted.save(str(folder / "pipeline"))
    embedder.save(str(folder / "stage"))

    objects = {
        "embedder": sklearn.CategoricalEmbedder(dim=3, features=features).fit(rows, labels),
        "classifier": sklearn.EntityClassifier(dim=2, hidden=4, epochs=3).fit(rows, labels),
        "regressor": sklearn.EntityRegressor(dim=2, hidden=4, epochs=3).fit(rows, labels),
        "model": model,
        "counts": gce.load(folder / "counts/sums"),
        "report": gce.WriteReport("t", 0, 60, False, model.id, {}, "spark", "it was asked for"),
        "evaluation": gce.evaluate(sales, COLUMNS, label="y", classifiers="linear", folds=2),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    with mlflow.start_run():
        logged = mlflow.artifacts.download_artifacts(log_model(model).model_uri)
    shutil.copytree(logged, folder / "mlflow", ignore=shutil.ignore_patterns("code"))

    chances = fitted.transform(spark.createDataFrame(rows[:PROBES])).collect()
    expected |= {
        "pipeline": [row["probability"][1] for row in chances],
        "embedder": objects["embedder"].transform(rows[:PROBES]).tolist(),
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
    for litter in [*target.rglob(".*.crc"), *target.rglob(".lock")]:
        litter.unlink()
