"""The DAG in real Airflow, which has a venv of its own."""

import json
import os
import sys

from tests import support
from tests.platforms import servers
from tests.support import ROOT

AIRFLOW = ROOT / ".venv-airflow/bin"
RUN_ONE_DAY = """
import datetime, json, sys, pendulum
from gce_embeddings import dag
for task in dag.tasks:
    task.retries, task.retry_delay = 1, datetime.timedelta(0)
run = dag.test(logical_date=pendulum.parse(sys.argv[1]), run_conf=json.loads(sys.argv[2]))
tries = {t.task_id: t.try_number for t in run.get_task_instances() if t.state == "success"}
print("\\nRESULT", json.dumps([run.state, tries]))
"""


class Deployment:
    def __init__(self, folder, jars, master, properties, **variables):
        """`properties` are added to the file in conf/spark that is for this master."""
        properties = properties | {"spark.jars.packages": "", "spark.jars": servers.jar_list(jars)}
        shipped = (ROOT / f"conf/spark/{master.partition('[')[0]}.conf").read_text()
        lines = "".join(f"{key} {value}\n" for key, value in properties.items())
        path = [f"{servers.SPARK_HOME}/bin", str(AIRFLOW), os.environ["PATH"]]
        self.folder = folder
        self.variables = variables | {
            "PATH": os.pathsep.join(path),
            "SPARK_HOME": servers.SPARK_HOME,
            "PYSPARK_PYTHON": sys.executable,
            "AIRFLOW_CONN_SPARK_DEFAULT": json.dumps({"conn_type": "spark", "host": master}),
            "AIRFLOW_VAR_GCE_HOME": ROOT,
            "AIRFLOW_VAR_GCE_PROPERTIES": support.save(folder, shipped + lines, "spark.conf"),
        }
        in_airflow(folder, "airflow", "db", "migrate")

    def run(self, day, **params):
        """The tries that each task took, unless it was skipped."""
        command = "python", "-c", RUN_ONE_DAY, day, json.dumps(params)
        out = in_airflow(self.folder, *command, **self.variables)
        state, ran = json.loads(out.rpartition("\nRESULT")[2].splitlines()[0])
        assert state == "success", out[-8000:]
        return ran


def in_airflow(folder, program, *arguments, **variables):
    return support.run(
        AIRFLOW / program,
        *arguments,
        cwd=folder,
        PYTHONPATH=os.pathsep.join([f"{ROOT}/jobs/airflow", str(support.WORKER_PATH)]),
        AIRFLOW_HOME=folder / "airflow",
        AIRFLOW__CORE__DAGS_FOLDER=ROOT / "jobs/airflow",
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        **variables,
    ).stdout
