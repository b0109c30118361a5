"""What the release of format 3 stored opens whole. Never make these files again."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import PipelineModel

import gce_spark as gce
from gce_spark import ml
from tests.release import programs_format3 as programs
from tests.support import ROOT, read_delta, same_bits, stacked

FIXTURES = ROOT / "tests/fixtures/format3"
EXPECTED = json.loads((FIXTURES / "stored.json").read_text())
COLUMNS, ROWS = programs.COLUMNS, programs.rows()
COUNTED, NEXT, LAST = ROWS.query("day < 9"), ROWS.query("day == 9"), ROWS.query("day == 10")


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(FIXTURES / name, tmp_path / name)


@pytest.fixture(params=programs.MODELS)
def stored(request, tmp_path):
    """A model that has been saved again, what it gave, and the features that it has."""
    gce.load(FIXTURES / "models" / request.param).save(tmp_path / "m")
    features = programs.MODELS[request.param]["features"]
    return gce.load(tmp_path / "m"), EXPECTED["folders"][request.param], features


def test_a_model_serves_what_it_served(stored):
    model, expected, _ = stored
    assert (model.id, model.feature_names) == (expected["id"], expected["names"])
    assert same_bits(model.lookup(NEXT[:5]), stacked(expected["served"]))
    assert same_bits(model.lookup(NEXT[:1].to_dict("records")), stacked(expected["served"][:1]))


def test_a_model_gives_its_own_rows_what_it_gave_them(stored):
    model, expected, features = stored
    own = {"events": COUNTED} if "temporal" in features else {}
    own |= {"cross_fit": True} if "affinity" in features else {}
    found = gce.encode(COUNTED, model, **own)["embedding"][-5:]
    assert same_bits(stacked(found), stacked(expected["counted"]))


def test_a_model_is_extended_as_it_was_and_knows_its_rows(stored):
    model, expected, _ = stored
    found = gce.extend(NEXT, model).lookup(LAST[:5])
    np.testing.assert_allclose(found, expected["extended"], rtol=1e-5, atol=1e-6)
    assert gce.extend(COUNTED, model).id == model.id


@pytest.mark.parametrize("name", programs.COUNTS)
def test_counts_train_and_add_up_with_todays(name):
    stored, options = gce.load(FIXTURES / "counts" / name), programs.COUNTS[name]
    assert stored.id == EXPECTED["folders"][name]["id"]
    model = gce.train([stored, gce.count(NEXT, COLUMNS, **options)])
    assert model.info["rows"] == 180
    if name == "periods":  # They lack the means of their old periods, and keep the old formulas.
        whole = gce.extend(NEXT, FIXTURES / "models/temporal")
        expected = pd.DataFrame(whole.lookup(LAST), columns=whole.feature_names)
        counted = [at for at, own in enumerate(model.feature_names) if "_count" in own]
        expected = expected[[model.feature_names[at] for at in counted]]
        np.testing.assert_allclose(model.lookup(LAST)[:, counted], expected, 1e-5)
    elif name != "pairs":  # Whose weights depend on the folds of each count.
        whole = gce.fit(ROWS.query("day < 10"), COLUMNS, **options)
        np.testing.assert_allclose(model.lookup(LAST), whole.lookup(LAST), rtol=1e-5, atol=1e-6)


def test_a_history_and_its_table_go_on(spark, copy):
    folder, table, append = copy("history"), copy("table"), {"keep": "id,day", "mode": "append"}
    assert list(gce.history(folder)["id"]) == EXPECTED["history"]
    eighth, ninth = (spark.createDataFrame(ROWS.query(f"day == {day}")) for day in (8, 9))
    assert gce.write(eighth, folder, table, run_id="day 8", **append).skipped
    gce.write(ninth, folder, table, run_id="day 9", **append)
    gce.extend(ninth, folder).save(folder, overwrite=True)
    rows = ROWS.query("day < 10")
    backfill = stacked(gce.encode(rows, folder, events=rows)["embedding"])
    written = stacked(read_delta(spark, table).sort_values("id")["embedding"])
    np.testing.assert_allclose(written, backfill, rtol=1e-5, atol=1e-6)


def test_an_exported_table_can_be_exported_over(spark, copy):
    lookup = copy("lookup")
    before = len(read_delta(spark, lookup))
    gce.export(FIXTURES / "models/all", lookup, mode="overwrite")
    assert len(read_delta(spark, lookup)) >= before > 100


def test_a_saved_pipeline_predicts_the_same(spark):
    rows = PipelineModel.load(str(FIXTURES / "pipeline")).transform(spark.createDataFrame(NEXT[:5]))
    assert [row["probability"][1] for row in rows.collect()] == pytest.approx(EXPECTED["pipeline"])
    stage = ml.CategoricalEmbedder.load(str(FIXTURES / "stage"))
    assert stage.fit(spark.createDataFrame(COUNTED)).model.width == 6


def test_pickled_objects_work_and_can_be_pickled_again():
    first = pickle.loads((FIXTURES / "objects.pickle").read_bytes())
    for found in (first, pickle.loads(pickle.dumps(first))):
        for name in ("temporal", "affinity", "vectors"):
            served = found[name].transform(NEXT[[*COLUMNS, "at"]][:5])
            assert same_bits(served, stacked(EXPECTED[name]))
        served = found["model"].lookup(NEXT[:5])
        assert same_bits(served, stacked(EXPECTED["folders"]["all"]["served"]))
        assert gce.train(found["counts"]).info["rows"] == 160


def test_a_logged_mlflow_model_serves_the_same(copy, local_mlflow):
    import mlflow

    logged = copy("mlflow")
    (logged / "code").mkdir()
    served = mlflow.pyfunc.load_model(str(logged)).predict(NEXT[COLUMNS][:5])
    assert same_bits(np.asarray(served), stacked(EXPECTED["folders"]["all"]["served"]))
