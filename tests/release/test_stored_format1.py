"""What the release of format 1 stored opens whole. Never make these files again."""

import json
import pickle
import shutil

import numpy as np
import pytest
from pyspark.ml import PipelineModel

import gce_spark as gce
from gce_spark import ml
from tests import support
from tests.support import ROOT, read_delta, same_bits, stacked

FIXTURES = ROOT / "tests/fixtures/format1"
EXPECTED = json.loads((FIXTURES / "stored.json").read_text())
VECTORS = np.array(EXPECTED["vectors"], np.float32)
SALES = support.sales(120, groups=2)
PROBES = SALES[["sku", "shop"]][: len(VECTORS)]


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


def test_a_table_takes_appends_from_its_model_and_an_extension(spark, copy):
    table, folder = copy("table"), copy("table-model")
    later = SALES.query("day >= 3").replace({"sku": {"g0-p0": "g0-new"}})
    df = spark.createDataFrame(later)
    assert gce.write(df, folder, table, mode="append", run_id="first").skipped
    gce.extend(later, folder).save(folder, overwrite=True)
    model = gce.load(folder)
    assert (model.parent, model.sizes["sku"]) == (EXPECTED["ids"][0], 11)
    assert gce.write(df, model, table, mode="append", run_id="second").version == 1
    rows = read_delta(spark, table).sort_values("id")
    assert list(rows["id"]) == list(SALES["id"])
    assert same_bits(stacked(rows["embedding"]), model.lookup(rows))


def test_its_folders_and_tables_know_history_drift_and_lineage(spark, copy, tmp_path):
    table, folder = copy("table"), copy("table-model")
    released = gce.load(folder)
    assert gce.drift(SALES, folder).attrs["verdict"] == "keep"
    assert gce.drift(SALES.assign(sku="other"), folder).attrs["verdict"] == "refit"
    assert released.id in gce.inspect(table)
    assert "embedding_shop" in gce.export(folder, tmp_path / "lookup.parquet", typed=True)
    assert same_bits(released.select("sku").lookup(PROBES), VECTORS[:, released.slices["sku"]])
    ours, theirs = (gce.extend(SALES.replace(old, "new"), folder) for old in ("g0-p0", "g1-p0"))
    df = spark.createDataFrame(SALES)
    assert gce.write(df, ours, table, mode="append").engine == "direct"
    with pytest.raises(gce.errors.StorageError, match="another line"):
        gce.write(df, theirs, table, mode="append")
    ours.save(folder, overwrite=True)
    assert list(gce.history(folder)["id"]) == [released.id, ours.id]


def test_an_exported_table_can_be_exported_over(spark, copy, model):
    lookup = copy("lookup")
    gce.export(model, lookup, mode="overwrite")
    assert len(read_delta(spark, lookup)) == sum(model.sizes.values()) + 4


def test_a_saved_pipeline_gives_the_same_vectors(spark):
    pipeline = PipelineModel.load(str(FIXTURES / "pipeline"))
    rows = pipeline.transform(spark.createDataFrame(PROBES)).collect()
    assert same_bits(stacked(row["features"].toArray() for row in rows), VECTORS)
    assert [row["probability"][1] for row in rows] == pytest.approx(EXPECTED["pipeline"])
    stage = ml.CategoricalEmbedder.load(str(FIXTURES / "stage"))
    assert stage.fit(spark.createDataFrame(SALES)).model.width == 6


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickled_objects_work_and_can_be_pickled_again(tmp_path):
    first = pickle.loads((FIXTURES / "objects.pickle").read_bytes())
    for found in (first, pickle.loads(pickle.dumps(first))):
        assert same_bits(found["embedder"].transform(PROBES), VECTORS)
        assert found["embedder"].get_feature_names_out()[3] == "shop_0"
        np.testing.assert_allclose(
            found["classifier"].predict_proba(PROBES), EXPECTED["classifier"]
        )
        np.testing.assert_allclose(found["regressor"].predict(PROBES), EXPECTED["regressor"])
        assert [found["model"].id, found["counts"].id] == EXPECTED["ids"]
        assert gce.train(found["counts"], method="spectral").sizes == found["model"].sizes
        assert (found["report"].rows, found["evaluation"].rows) == (60, 120)
        assert "WriteReport" in repr(found["report"])
        found["model"].save(tmp_path / "m")
        assert same_bits(gce.load(tmp_path / "m").lookup(PROBES), VECTORS)
        assert found["embedder"].fit(PROBES).transform(PROBES).shape[0] == len(PROBES)


def test_a_logged_mlflow_model_gives_the_same_vectors(copy, local_mlflow):
    """In a process that has imported today's package, MLflow uses that and not the logged copy."""
    import mlflow

    logged = copy("mlflow")
    (logged / "code").mkdir()
    assert same_bits(mlflow.pyfunc.load_model(str(logged)).predict(PROBES), VECTORS)
