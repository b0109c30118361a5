"""Keep a model, and a Delta table of features, in agreement with a table: one `update` a night.

The first run fits. Each later one finds what has changed by itself, so retries, missed nights and
late rows or labels need nothing, and there is nothing to backfill.

When the DAG is triggered with `refit`, it first fits anew and rewrites the whole table. That makes
a new space, so models downstream have to be retrained.

Airflow Variables:
    gce_home        a clone of gce_spark on the workers, after `make zip`
    gce_config      the job's YAML, like conf/nightly.yaml, readable by the Spark driver
    gce_properties  a file of Spark properties, like those in conf/spark
    gce_model       the model's folder

The master comes from the connection `spark_default`.
"""

from __future__ import annotations

import re
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import DAG, Param

HOME, CONFIG, MODEL = (f"{{{{ var.value.gce_{name} }}}}" for name in ("home", "config", "model"))


class CheckedSubmit(SparkSubmitOperator):
    """On Kubernetes in cluster mode, spark-submit exits with 0 after its driver has failed.

    Airflow then reads the driver's exit code from the log, but only if it knows of the mode.
    """

    def execute(self, context: Any) -> Any:
        properties = Path(str(self.properties_file)).read_text("utf-8")
        if re.search(r"^\s*spark\.submit\.deployMode[\s=:]+cluster\b", properties, re.MULTILINE):
            self._deploy_mode = "cluster"
        # Or YARN's cluster mode needs the resource manager's REST API. Older providers would
        # refuse this as an argument.
        self.durable = False
        return super().execute(context)


def submit(name: str, script: str, *arguments: str, **options: Any) -> SparkSubmitOperator:
    return CheckedSubmit(
        task_id=name,
        name=f"gce_spark {name}",
        application=f"{HOME}/jobs/{script}.py",
        py_files=f"{HOME}/dist/gce_spark.zip",
        properties_file="{{ var.value.gce_properties }}",
        application_args=["--config", CONFIG, "--model", MODEL, *arguments],
        **options,
    )


def skip_unless_asked(context: Any) -> None:
    if not context["params"]["refit"]:
        raise AirflowSkipException("No refit was asked for.")


with DAG(
    "gce_embeddings",
    schedule="0 0 * * *",
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
    params={"refit": Param(False, type="boolean", description="Fit anew and rewrite the table")},
    doc_md=__doc__,
) as dag:
    anew = "--mode=overwrite", "--overwrite-model"
    refit = submit("refit", "run", *anew, pre_execute=skip_unless_asked)
    refit >> submit("update", "update", trigger_rule="none_failed")
