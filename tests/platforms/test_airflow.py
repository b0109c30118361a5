"""Real Airflow, in its own venv, submitting to a local Spark."""

import json

from deltalake import DeltaTable

import gce_spark as gce
from tests import support
from tests.platforms.dag import Deployment, in_airflow
from tests.support import same_bits, stacked

FRIDAY, SATURDAY, SUNDAY = "2026-01-02", "2026-01-03", "2026-01-04"


def deploy(jars, tmp_path, rows, **options):
    """A function that runs one day, and the variables that it runs with."""
    (tmp_path / "in").mkdir()
    config = {
        "input": f"{tmp_path}/in",
        "columns": ["sku", "shop"],
        "output": f"{tmp_path}/t",
        "partition_by": ["day"],
        **options,
    }
    deployment = Deployment(
        *(tmp_path, jars, "local[2]", support.QUICK_SPARK | support.QUICK_DAEMON),
        AIRFLOW_VAR_GCE_CONFIG=support.save(tmp_path, json.dumps(config), "job.yaml"),
        AIRFLOW_VAR_GCE_MODEL=tmp_path / "m",
    )

    def run(day):
        rows[rows["day"] == day].to_parquet(tmp_path / f"in/{day}.parquet", index=False)
        return deployment.run(day)

    return run, deployment.variables


def test_no_run_takes_an_unfinished_day_and_one_pool_holds_the_models_writers(tmp_path):
    code = """
import json, sys, types, pendulum
from gce_embeddings import dag, day_of
days = [
    str(day_of(types.SimpleNamespace(
        logical_date=logical and pendulum.parse(logical), run_after=pendulum.parse(after)
    )))
    for logical, after in json.loads(sys.argv[1])
]
pools = {task.pool for task in dag.tasks if "--overwrite-model" in task.application_args}
print(json.dumps([days, sorted(pools)]))
"""
    noon = f"{SUNDAY}T12:00"
    scheduled, from_the_form, undated = (SATURDAY, SUNDAY), (noon, noon), (None, noon)
    runs = json.dumps([scheduled, from_the_form, undated, (FRIDAY, noon)])
    days, pools = json.loads(in_airflow(tmp_path, "python", "-c", code, runs).splitlines()[-1])
    assert days == [SATURDAY, SATURDAY, SATURDAY, FRIDAY]
    assert pools == ["gce_model"]


def test_temporal_features_score_a_day_and_then_count_it(jars, tmp_path):
    rows = support.sales(1_200).assign(day=[FRIDAY, SATURDAY] * 600)
    options = {"features": ["temporal"], "time_column": "day", "label": "y"}
    run, _ = deploy(jars, tmp_path, rows, **options)
    # Friday's labels come late, and its first run is of a day that the fit has counted.
    labels, rows["y"] = rows["y"].copy(), rows["y"].mask(rows["id"] % 3 == 0)
    assert run(FRIDAY) == ["add_labels", "encode", "rebuild"]
    scored = gce.load(tmp_path / "m").lookup(rows[1::2])
    rows["y"] = labels.astype(float)
    rows[::2].to_parquet(tmp_path / f"in/{FRIDAY}.parquet", index=False)
    assert run(SATURDAY) == ["add_labels", "encode"]
    model, written = gce.load(tmp_path / "m"), DeltaTable(tmp_path / "t").to_pandas()
    assert same_bits(stacked(written.sort_values("id")["embedding"][1::2]), scored)
    tomorrow = rows.assign(day=SUNDAY)
    backfilled = gce.encode(tomorrow, model, events=rows)["embedding"]
    assert same_bits(model.lookup(tomorrow), stacked(backfilled))


def test_two_days_and_a_rerun_double_no_row(jars, tmp_path):
    rows = support.sales(1_200).assign(day=[SATURDAY, SUNDAY] * 600)
    rows.loc[(rows["day"] == SUNDAY) & (rows["sku"] == "g0-p0"), "sku"] = "g0-new"
    run, variables = deploy(jars, tmp_path, rows, method="spectral")
    assert run(SATURDAY) == ["encode", "rebuild"]
    assert run(SUNDAY) == ["drift", "encode", "extend"]
    # A worker that cannot see the model asks Spark, which finds the table and leaves it.
    extended = gce.load(tmp_path / "m").id
    variables |= {"AIRFLOW_VAR_GCE_MODEL": "~/m", "HOME": tmp_path}  # Airflow does not expand it.
    assert run(SATURDAY) == ["encode", "rebuild"]
    assert (gce.load(tmp_path / "m").id, support.versions(tmp_path / "t")) == (extended, 4)
    model, written = (
        gce.load(tmp_path / "m"),
        DeltaTable(tmp_path / "t").to_pandas().sort_values("id"),
    )
    assert list(written["id"]) == list(rows["id"])
    assert "g0-new" in set(model.vectors("sku")["value"])
    assert same_bits(stacked(written["embedding"]), model.lookup(rows))
