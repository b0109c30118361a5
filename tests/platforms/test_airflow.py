"""Real Airflow, in its own venv, submitting to a local Spark."""

import json
import os
import sys

from deltalake import DeltaTable

import gce_spark as gce
from tests import support
from tests.platforms import servers
from tests.support import ROOT, same_bits, stacked

AIRFLOW = ROOT / ".venv-airflow/bin"
FRIDAY, SATURDAY, SUNDAY = "2026-01-02", "2026-01-03", "2026-01-04"
RUN_ONE_DAY = """
import json, sys, pendulum
from gce_embeddings import dag
run = dag.test(logical_date=pendulum.parse(sys.argv[1]))
ran = sorted(task.task_id for task in run.get_task_instances() if task.state == "success")
print("\\nRESULT", json.dumps([run.state, ran]))
"""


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
    (tmp_path / "job.yaml").write_text(json.dumps(config))
    properties = {
        **support.QUICK_SPARK,
        **support.QUICK_DAEMON,
        "spark.jars.packages": "",
        "spark.jars": servers.jar_list(jars),
    }
    lines = "".join(f"{key} {value}\n" for key, value in properties.items())
    (tmp_path / "spark.conf").write_text((ROOT / "conf/spark/local.conf").read_text() + lines)
    variables = {
        "PATH": os.pathsep.join([f"{servers.SPARK_HOME}/bin", str(AIRFLOW), os.environ["PATH"]]),
        "SPARK_HOME": servers.SPARK_HOME,
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([f"{ROOT}/jobs/airflow", str(support.WORKER_PATH)]),
        "AIRFLOW_HOME": tmp_path / "airflow",
        "AIRFLOW__CORE__DAGS_FOLDER": ROOT / "jobs/airflow",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": "local[2]"}),
        "AIRFLOW_VAR_GCE_HOME": ROOT,
        "AIRFLOW_VAR_GCE_CONFIG": tmp_path / "job.yaml",
        "AIRFLOW_VAR_GCE_PROPERTIES": tmp_path / "spark.conf",
        "AIRFLOW_VAR_GCE_MODEL": tmp_path / "m",
    }
    support.run(AIRFLOW / "airflow", "db", "migrate", cwd=tmp_path, **variables)

    def run(day):
        rows[rows["day"] == day].to_parquet(tmp_path / f"in/{day}.parquet", index=False)
        out = support.run(
            AIRFLOW / "python", "-c", RUN_ONE_DAY, day, cwd=tmp_path, timeout=600, **variables
        ).stdout
        state, ran = json.loads(out.rpartition("\nRESULT")[2].splitlines()[0])
        assert state == "success", out[-8000:]
        return ran

    return run, variables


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
