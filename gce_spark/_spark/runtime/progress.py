"""A stage of progress that follows Spark's running tasks, and explains its failures."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pyspark.sql import SparkSession

from gce_spark._host.progress import Update, stage
from gce_spark._spark.runtime.failures import explain_errors
from gce_spark._spark.runtime.session import is_connect

_POLL_SECONDS = 1.0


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
