"""What the release of format 2 stored opens whole. Never make these files again."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel

import gce_spark as gce
from gce_spark import ml
from tests import support
from tests.release import programs_format2 as programs
from tests.support import ROOT, read_delta, same_bits, stacked

FIXTURES = ROOT / "tests/fixtures/format2"
EXPECTED = json.loads((FIXTURES / "stored.json").read_text())
COUNTED, LATER = programs.rows().query("day < 4"), programs.rows().query("day == 4")
PROBES = support.sales(120, groups=2)[["sku", "shop"]][:8]
WITH_STATISTICS = [name for name in programs.MODELS if name != "bins"]


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


def cross_fitted(rows, model):
    return stacked(gce.encode(rows, model, cross_fit=True)["embedding"])


@pytest.mark.parametrize("name", programs.MODELS)
def test_a_model_serves_what_it_served_and_can_be_saved_again(name, tmp_path):
    expected = EXPECTED["folders"][name]
    gce.load(FIXTURES / "models" / name).save(tmp_path / "m")
    model = gce.load(tmp_path / "m")
    assert (model.id, model.feature_names) == (expected["id"], expected["names"])
    assert same_bits(model.lookup(COUNTED[:8]), stacked(expected["served"]))


@pytest.mark.parametrize("name", WITH_STATISTICS)
def test_a_model_keeps_its_folds(name, tmp_path):
    gce.load(FIXTURES / "models" / name).save(tmp_path / "m")
    expected = stacked(EXPECTED["folders"][name]["cross_fitted"])
    assert same_bits(cross_fitted(COUNTED, tmp_path / "m")[:8], expected)


@pytest.mark.parametrize("name", [name for name in WITH_STATISTICS if name != "prices"])
def test_an_extension_keeps_the_folds_and_the_order_of_classes(name):
    model = gce.load(FIXTURES / "models" / name)
    later = LATER.assign(grade=LATER["grade"] - 1)
    extended = gce.extend(later, model)
    assert extended.info["statistics"]["classes"] == EXPECTED["folders"][name]["classes"]
    assert cross_fitted(pd.concat([COUNTED, later]), extended).shape == (120, model.width)
    assert gce.extend(COUNTED, model).id == model.id


def test_counts_train_and_add_up_with_todays():
    for name, (columns, options) in programs.COUNTS.items():
        stored = gce.load(FIXTURES / "counts" / name)
        assert stored.id == EXPECTED["folders"][name]["id"]
        method = {"method": "spectral"} if name == "baskets" else {}
        model = gce.train([stored, gce.count(LATER, columns, **options)], **method)
        assert model.info["rows"] == 120
    whole = gce.fit(programs.rows(), programs.COLUMNS, **programs.COUNTS["sums"][1])
    later = gce.count(LATER, programs.COLUMNS, **programs.COUNTS["sums"][1])
    summed = gce.train([FIXTURES / "counts/sums", later])
    assert same_bits(summed.lookup(LATER), whole.lookup(LATER))


def test_a_history_and_its_table_go_on(spark, copy):
    folder, table = copy("history"), copy("table")
    rows = pd.read_parquet(FIXTURES / "history.parquet")
    assert list(gce.history(folder)["id"]) == EXPECTED["history"]
    third, fourth = (spark.createDataFrame(rows.query(f"day == {day}")) for day in (3, 4))
    append = {"mode": "append", "cross_fit": True}
    assert gce.extend(third, folder).id == EXPECTED["history"][-1]
    assert gce.write(third, folder, table, run_id="day 3", **append).skipped
    again = rows.query("day == 4").replace({"sku": {"g0-p0": "g0-waits"}})
    assert "g0-waits" in set(gce.extend(again, folder).vectors("sku")["value"])
    model = gce.extend(fourth, folder)
    assert gce.write(fourth, model, table, run_id="day 4", **append).version == 3
    assert sorted(read_delta(spark, table)["id"]) == list(range(120))
    gce.rollback(folder, EXPECTED["history"][0])
    assert gce.load(folder).id == EXPECTED["history"][0]


def test_an_exported_table_can_be_exported_over(spark, copy, model):
    lookup = copy("lookup")
    gce.export(model, lookup, mode="overwrite", typed=True)
    assert len(read_delta(spark, lookup)) == sum(model.sizes.values()) + 4


def test_a_saved_pipeline_predicts_the_same(spark):
    rows = PipelineModel.load(str(FIXTURES / "pipeline")).transform(spark.createDataFrame(PROBES))
    assert [row["probability"][1] for row in rows.collect()] == pytest.approx(EXPECTED["pipeline"])
    stage = ml.CategoricalEmbedder.load(str(FIXTURES / "stage"))
    assert stage.fit(spark.createDataFrame(support.sales(120, groups=2))).model.width == 12


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
def test_pickled_objects_work_and_can_be_pickled_again():
    first = pickle.loads((FIXTURES / "objects.pickle").read_bytes())
    for found in (first, pickle.loads(pickle.dumps(first))):
        assert same_bits(found["embedder"].transform(PROBES), stacked(EXPECTED["embedder"]))
        np.testing.assert_allclose(
            found["classifier"].predict_proba(PROBES), EXPECTED["classifier"]
        )
        np.testing.assert_allclose(found["regressor"].predict(PROBES), EXPECTED["regressor"])
        expected = stacked(EXPECTED["folders"]["both"]["cross_fitted"])
        assert same_bits(cross_fitted(COUNTED, found["model"])[:8], expected)
        assert gce.train(found["counts"]).width == 6
        assert (found["report"].engine, found["evaluation"].rows) == ("spark", 120)


def test_a_logged_mlflow_model_serves_the_same(copy, local_mlflow):
    import mlflow

    logged = copy("mlflow")
    (logged / "code").mkdir()
    served = mlflow.pyfunc.load_model(str(logged)).predict(COUNTED[["sku", "shop"]][:8])
    assert same_bits(served, stacked(EXPECTED["folders"]["both"]["served"]))


def test_the_same_rows_give_the_same_statistics():
    columns, options = programs.MODELS["by-time"]
    new, stored = gce.fit(COUNTED, columns, **options), gce.load(FIXTURES / "models/by-time")
    assert same_bits(cross_fitted(COUNTED, new), cross_fitted(COUNTED, stored))
