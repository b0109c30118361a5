"""Inside `foreachBatch`, name an append by its stream and batch, so that a replay is skipped."""

from __future__ import annotations

import sys
from itertools import count

from pyspark.sql import DataFrame, SparkSession

from gce_spark._host.messages import warn
from gce_spark._options.calls import ForWrite
from gce_spark._spark.addresses import Address
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.session import is_connect

_BATCH = "streaming.sql.batchId"
_written: dict[tuple[str, str, str], int] = {}  # the last batch of a stream's run, table and append


def in_stream(spark: SparkSession, address: Address, settings: ForWrite) -> ForWrite:
    """A batch may append to one table several times. Those are told apart by their order."""
    if settings.mode != "append" or settings.run_id:
        return settings
    if is_connect(spark):
        if sys.argv[0].endswith("foreach_batch_worker.py"):
            warn(
                "Spark Connect does not tell which batch this is, so a restart may append it "
                "twice. Pass batch_id, and a run_id that names the stream."
            )
        return settings
    local = spark.sparkContext.getLocalProperty
    query, batch = local("sql.streaming.queryId"), local(_BATCH)
    if not (query and batch):
        return settings
    run_ids = (f"stream {query} {at}" for at in count())
    run_id = next(r for r in run_ids if _written.get(_key(spark, address, r)) != int(batch))
    return settings.model_copy(update={"run_id": run_id, "batch_id": int(batch)})


def consume(df: DataFrame, settings: ForWrite) -> None:
    """Read a batch that is skipped. Spark stops a stream whose state a batch has not updated."""
    spark = df.sparkSession
    if settings.batch_id is not None or (
        not is_connect(spark) and spark.sparkContext.getLocalProperty(_BATCH)
    ):
        df.write.format("noop").mode("overwrite").save()


def note_done(spark: SparkSession, address: Address, settings: ForWrite) -> None:
    if settings.batch_id is not None and not is_connect(spark):
        _written[_key(spark, address, str(settings.run_id))] = settings.batch_id


def _key(spark: SparkSession, address: Address, run_id: str) -> tuple[str, str, str]:
    """The thread's name holds the id of the stream's run, which a restart changes."""
    return Java(spark).jvm.java.lang.Thread.currentThread().getName(), address.text, run_id
