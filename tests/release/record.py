"""Record one of everything that a release stores.

    python -m tests.release.record tests/fixtures/formatN

It records what format 3 added, so change it for the next release. Run it once, with the released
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
from tests.release import programs_format3 as programs

COLUMNS, ROWS = programs.COLUMNS, programs.rows()
COUNTED, NEXT, LAST = ROWS.query("day < 9"), ROWS.query("day == 9"), ROWS.query("day == 10")
PROBES = 5


def record_folders(folder):
    """Each one's id. Of a model, also the floats of later rows, of its own, and once extended."""
    expected = {}
    for name, options in programs.MODELS.items():
        model = gce.fit(COUNTED, COLUMNS, **options)
        model.save(folder / "models" / name)
        own = {"events": COUNTED} if "temporal" in options["features"] else {}
        own |= {"cross_fit": True} if "affinity" in options["features"] else {}
        counted = gce.encode(COUNTED, model, **own)["embedding"][-PROBES:]
        expected[name] = {
            "id": model.id,
            "names": model.feature_names,
            "served": model.lookup(NEXT[:PROBES]).tolist(),
            "counted": support.stacked(counted).tolist(),
            "extended": gce.extend(NEXT, model).lookup(LAST[:PROBES]).tolist(),
        }
    for name, options in programs.COUNTS.items():
        counts = gce.count(COUNTED, COLUMNS, **options)
        counts.save(folder / "counts" / name)
        expected[name] = {"id": counts.id}
    return expected


def record_table(spark, folder):
    """A backfill of seven days, and a night that encodes the eighth and extends the model."""
    places = {"model": folder / "history", "output": folder / "table"}
    past, night = (
        spark.createDataFrame(ROWS.query(days)).coalesce(1) for days in ("day < 8", "day == 8")
    )
    gce.run(past, COLUMNS, keep=["id", "day"], **places, **programs.TEMPORAL)
    gce.write(night, *places.values(), keep=["id", "day"], mode="append", run_id="day 8")
    gce.extend(night, places["model"]).save(places["model"], overwrite=True)
    return list(gce.history(places["model"])["id"])


def record_stored(spark, folder):
    expected = {"folders": record_folders(folder), "history": record_table(spark, folder)}
    model = gce.load(folder / "models/all")
    gce.export(model, folder / "lookup", spark=spark)

    timed = ml.CategoricalEmbedder(
        inputCols=COLUMNS, features=["temporal"], labelCol="liked", timeCol="at"
    )
    pipeline = Pipeline(stages=[timed, LogisticRegression(labelCol="liked", maxIter=5)])
    fitted = pipeline.fit(spark.createDataFrame(COUNTED).coalesce(1))
    fitted.save(str(folder / "pipeline"))
    ml.CategoricalEmbedder(inputCols=COLUMNS, dim=3, labelCol="liked").save(str(folder / "stage"))

    inputs, labels = COUNTED[[*COLUMNS, "at"]], COUNTED["liked"]
    objects = {
        "temporal": sklearn.CategoricalEmbedder(features=["temporal"], time_column="at"),
        "affinity": sklearn.CategoricalEmbedder(columns=COLUMNS, features=["affinity"], dim=3),
        "vectors": sklearn.CategoricalEmbedder(columns=COLUMNS),
    }
    for name, embedder in objects.items():
        expected[name] = embedder.fit(inputs, labels).transform(NEXT[inputs.columns][:PROBES])
        expected[name] = expected[name].tolist()
    objects |= {"model": model, "counts": gce.load(folder / "counts/periods")}
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    with mlflow.start_run():
        logged = mlflow.artifacts.download_artifacts(log_model(model).model_uri)
    shutil.copytree(logged, folder / "mlflow", ignore=shutil.ignore_patterns("code"))

    chances = fitted.transform(spark.createDataFrame(NEXT[:PROBES])).collect()
    expected["pipeline"] = [row["probability"][1] for row in chances]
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
        ROWS[["id"]].to_parquet("any.parquet")
        record_stored(gce.read("any.parquet").sparkSession, target)
    for litter in [*target.rglob(".*.crc"), *target.rglob(".lock")]:
        litter.unlink()
