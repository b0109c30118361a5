"""Keep a Delta table of embeddings up to date, one day's partition at a time.

- Every day, `encode` replaces that day's partition, so retries and backfills double no row.
- Once a week, `extend` first adds that week's rows to the model. Old vectors stay as they are.
  `drift` then looks at the week too, and fails if it is time to refit. That holds nothing else up.
- A model with temporal features is extended every night in place of that: once the day is scored,
  `add_labels` replaces the last week's periods, so that late rows and labels count too. A day that
  the model has counted already is backfilled from the input.
- When triggered with `refit`, or when Spark finds no table, `rebuild` fits a model. That makes a
  new space, so it rewrites the whole table, and models downstream have to be retrained.

The config gives vectors, or with `label` and `time_column` temporal features. A label alone gives
statistics, which stay as they were fitted.

Airflow Variables:
    gce_home        a clone of gce_spark on the workers, after `make zip`
    gce_config      the job's YAML, like conf/nightly.yaml, readable by the Spark driver
    gce_properties  a file of Spark properties, like those in conf/spark
    gce_model       the model's folder
    gce_temporal    true, if the model has temporal features and the workers cannot read its folder

The master comes from the connection `spark_default`. The tasks that change the model take turns in
a pool, and wait until it exists: `airflow pools set gce_model 1 "Changes to the model"`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import AirflowSkipException
from airflow.sdk import DAG, ObjectStoragePath, Param, Variable
from airflow.timetables.interval import CronDataIntervalTimetable

DAY_COLUMN = "day"
REFRESH_WEEKDAY = 6  # Sunday
REFRESH_DAYS = 7
MODEL_POOL = "gce_model"  # A backfill runs days side by side, whatever `max_active_runs` is.

HOME, CONFIG, MODEL = (f"{{{{ var.value.gce_{name} }}}}" for name in ("home", "config", "model"))
DAY, WINDOW_START = (f"'{{{{ day_of(dag_run, {days}) }}}}'" for days in (0, REFRESH_DAYS - 1))
THE_DAY = f"{DAY_COLUMN} = {DAY}"
RECENT_DAYS = f"{DAY_COLUMN} BETWEEN {WINDOW_START} AND {DAY}"


def day_of(dag_run: Any, days_before: int = 0) -> date:
    """The run's logical date, if that day is over. The trigger form fills in now, or nothing."""
    yesterday = dag_run.run_after - timedelta(days=1)
    return min(dag_run.logical_date or yesterday, yesterday).date() - timedelta(days=days_before)


def skip_if_there_is_a_model(context: Any) -> None:
    """This worker may lack the mount or the keys, so where it sees none, Spark is asked."""
    found = False
    with suppress(Exception):
        found = (ObjectStoragePath(Variable.get("gce_model")) / "manifest.json").exists()
    if found and not context["params"]["refit"]:
        raise AirflowSkipException("There is a model.")


def skip_on_other_days(context: Any) -> None:
    if day_of(context["dag_run"]).weekday() != REFRESH_WEEKDAY:
        raise AirflowSkipException("Most days the model stays as it is.")


def read_model_info() -> dict[str, Any]:
    """Where this worker cannot see the model, any day may have been counted."""
    with suppress(Exception):
        manifest = ObjectStoragePath(Variable.get("gce_model")) / "manifest.json"
        return json.loads(manifest.read_text())["info"]
    return {"temporal": {}} if Variable.get("gce_temporal", "false") == "true" else {}


def days_ahead(context: Any) -> int | None:
    """From the last period that temporal features have counted to the run's day, if known."""
    with suppress(KeyError, ValueError):  # A numeric time is no date.
        last = date.fromisoformat(read_model_info()["temporal"]["last"][:10])
        return (day_of(context["dag_run"]) - last).days
    return None


def skip_weekly_extension(context: Any) -> None:
    skip_on_other_days(context)
    if "temporal" in read_model_info():
        raise AirflowSkipException("Temporal features must score a day before they count it.")


def skip_nightly_extension(context: Any) -> None:
    if "temporal" not in read_model_info():
        raise AirflowSkipException("The model has no temporal features.")
    if (days_ahead(context) or 0) < 0:
        raise AirflowSkipException("The model has counted later days.")


def backfill_a_counted_day(context: Any) -> list[str]:
    if "temporal" not in (info := read_model_info()):
        return []
    is_new = info["temporal"].get("period") != "week" and (days_ahead(context) or 0) > 0
    return [] if is_new else ["--backfill"]


def keep_statistics(context: Any) -> list[str]:
    return ["--refresh=keep"] * ("statistics" in read_model_info())


class CheckedSubmit(SparkSubmitOperator):
    """On Kubernetes in cluster mode, spark-submit exits with 0 after its driver has failed.

    Airflow then reads the driver's exit code from the log, but only if it knows of the mode.
    """

    def __init__(self, *, more: Callable[[Any], list[str]] = lambda _: [], **options: Any) -> None:
        """`more` gives the arguments that depend on what the model is when the task runs."""
        super().__init__(**options)
        self.more = more

    def execute(self, context: Any) -> Any:
        self.application_args = [*self.application_args, *self.more(context)]
        properties = Path(str(self.properties_file)).read_text("utf-8")
        if re.search(r"^\s*spark\.submit\.deployMode[\s=:]+cluster\b", properties, re.MULTILINE):
            self._deploy_mode = "cluster"
        # Or YARN's cluster mode needs the resource manager's REST API. Older providers would
        # refuse this as an argument.
        self.durable = False
        return super().execute(context)


def submit(name: str, script: str, *arguments: str, **options: Any) -> SparkSubmitOperator:
    return CheckedSubmit(
        trigger_rule="none_failed",
        task_id=name,
        name=f"gce_spark {name}",
        application=f"{HOME}/jobs/{script}.py",
        py_files=f"{HOME}/dist/gce_spark.zip",
        properties_file="{{ var.value.gce_properties }}",
        application_args=["--config", CONFIG, "--model", MODEL, *arguments],
        **options,
    )


with DAG(
    "gce_embeddings",
    schedule=CronDataIntervalTimetable("0 0 * * *", "UTC"),  # A day's run starts once it is over.
    start_date=datetime(2026, 1, 1, tzinfo=timezone.utc),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=10)},
    params={"refit": Param(False, type="boolean", description="Fit anew and rewrite the table")},
    user_defined_macros={"day_of": day_of},
    doc_md=__doc__,
) as dag:
    rebuild = submit(
        "rebuild",
        "run",
        "--mode={{ 'overwrite' if params.refit else 'ignore' }}",
        "--overwrite-model",
        pre_execute=skip_if_there_is_a_model,
        pool=MODEL_POOL,
    )
    extend = submit(
        "extend",
        "extend",
        f"--base={MODEL}",
        f"--where={RECENT_DAYS}",
        "--refresh=keep",  # Today's rows must not see their own labels.
        "--overwrite-model",
        pre_execute=skip_weekly_extension,
        pool=MODEL_POOL,
    )
    encode = submit(
        "encode",
        "encode",
        f"--where={THE_DAY}",
        f"--replace-where={THE_DAY}",
        more=backfill_a_counted_day,
    )
    add_labels = submit(
        "add_labels",
        "extend",
        f"--base={MODEL}",
        f"--where={RECENT_DAYS}",
        "--on-overlap=replace",
        "--overwrite-model",
        more=keep_statistics,
        pre_execute=skip_nightly_extension,
        pool=MODEL_POOL,
    )
    drift = submit(
        "drift", "drift", f"--where={RECENT_DAYS}", pre_execute=skip_on_other_days, retries=0
    )

    rebuild >> extend >> encode >> [add_labels, drift]
