"""Spark's progress and failures in plain lines, and the way back from a fast path that fails."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

from gce_spark import errors
from gce_spark._host.messages import Update, stage
from gce_spark._spark.runtime.session import is_connect

_OURS = re.compile(r"^gce_spark\.errors\.(\w+): (.*)$", re.MULTILINE)
_CLASSIFIED = re.compile(r"\[[A-Z][A-Z0-9_]{5,}(?:\.[A-Z0-9_]+)*\] [^\n]*")
_RAISED = re.compile(r"\b\w+(?:Exception|Error): ([^\n]+)")
_BAD_INPUT = (
    "CAST_",
    "CANNOT_PARSE",
    "CANNOT_READ_FILE",
    "FAILED_READ_FILE",
    "MALFORMED_",
    "is not a Parquet file",
    "Malformed ORC file",
    "Unexpected end of input stream",
)
_FIXES = {
    "OutOfMemoryError": "Give Spark more memory (--driver-memory, spark.executor.memory).",
    "maxResultSize": "Lower max_pairs or max_values, or raise spark.driver.maxResultSize.",
    "ModuleNotFoundError": "The executors' Python needs numpy, pandas and pyarrow.",
    "DATA_SOURCE_NOT_FOUND": "Add Delta's jars to this Spark (spark-submit --packages).",
    "REQUIRES_SINGLE_PART_NAMESPACE": "This Spark has no catalog of that name: check it, or set "
    "spark.sql.catalog.<name>.",
    "FAILED_READ_FILE": "Replace or remove that file, or name the right --format.",
}

# Refusals, which Spark's way would only repeat. A warning is raised only if the user asks for that.
_FINAL = (
    errors.InputError,
    errors.DataCheckError,
    errors.SettingsError,
    errors.StorageError,
    errors.TrainingError,
    errors.GceWarning,
    MemoryError,
)
_CANCELLED = re.compile(r"SPARK_JOB_CANCELLED|Job \d+ cancelled")

_POLL_SECONDS = 1.0


def from_spark(error: BaseException) -> bool:
    return type(error).__module__.startswith(("pyspark", "py4j", "delta", "grpc"))


@contextmanager
def explain_errors(
    doing: str, kind: type[errors.GceError] | None = None, fix: str = ""
) -> Iterator[None]:
    """Say what failed and why. The original stays attached as the cause."""
    try:
        yield
    except Exception as error:
        if not from_spark(error):
            raise
        raise explain(error, doing, kind, fix) from error


def explain(
    error: BaseException, doing: str, kind: type[errors.GceError] | None = None, fix: str = ""
) -> errors.GceError:
    text = str(error)
    if ours := _OURS.search(text):  # Raised on an executor, with its message written already.
        return getattr(errors, ours[1])(ours[2])
    if any(sign in text for sign in _BAD_INPUT):
        kind = errors.InputError
    fix = next((advice for sign, advice in _FIXES.items() if sign in text), fix)
    return (kind or errors.GceError)(f"{doing} failed: {_reason(text)} {fix}".strip())


def _reason(text: str) -> str:
    classified, raised = _CLASSIFIED.search(text), _RAISED.findall(text)
    if classified and not classified[0].startswith("[TASK_WRITE_FAILED"):
        line = classified[0]
    else:
        line = raised[-1] if raised else text.strip().partition("\n")[0]
    return re.sub(r"\s*SQLSTATE.*", "", line)[:400].rstrip(".;: ") + "."


class UnsupportedError(Exception):
    """Says why a fast path steps aside. It has changed nothing. If it failed, that is the cause."""


@contextmanager
def falling_back(is_final: Callable[[Exception], bool] = lambda _: False) -> Iterator[None]:
    """Turn a failure into an UnsupportedError, unless it is a refusal or `is_final` says so."""
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        failure = explain(error, "it") if from_spark(error) else error
        if isinstance(failure, _FINAL) or _CANCELLED.search(str(error)) or is_final(error):
            raise
        reason = str(failure).strip().partition("\n")[0].rpartition(" failed: ")[2][:400]
        raise UnsupportedError(f"the direct engine failed: {reason.rstrip('.')}") from error


@contextmanager
def track_progress(spark: SparkSession, name: str) -> Iterator[None]:
    with stage(name) as update, explain_errors(name):
        if is_connect(spark):  # It has no status tracker.
            yield
            return
        finished = threading.Event()
        watcher = threading.Thread(target=_poll, args=(spark, update, finished), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            finished.set()
            watcher.join()


def _poll(spark: SparkSession, update: Update, finished: threading.Event) -> None:
    with suppress(Exception):  # The main thread reports a JVM that has gone.
        while not finished.wait(_POLL_SECONDS):
            tracker = spark.sparkContext.statusTracker()
            running = list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())))
            if running:
                update(sum(s.numCompletedTasks for s in running), sum(s.numTasks for s in running))
