"""Join rows with floats that are made from another table, in two shuffles on the executors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._spark.columns import column, join_cells, row_format_of, survives_arrow
from gce_spark._spark.runtime.persist import is_drawn
from gce_spark._spark.runtime.session import is_connect, version_of
from gce_spark._spark.runtime.shipping import map_batches, ship_package
from gce_spark._workers.encoding import CHANGED
from gce_spark._workers.lookup_join import SCHEMA, JoinTasks, LookupJoin

# That a task holds at once, of a shard's events or of a block's floats. More would leave the cache.
_SHARD_BYTES = 16 << 20
_MOST_SHARDS = 2**16
_FEWEST_SHARDS = 256  # where the number of cores is unknown
_SHARDS_A_TASK = 32  # Spark assigns them by hash, which is even only with several.


def join_floats(
    df: DataFrame, events: DataFrame, job: LookupJoin, kept: Sequence[str], name: str
) -> DataFrame:
    """The `kept` columns, and each row's floats as the bytes of column `name`, in a new order."""
    spark = df.sparkSession
    ship_package(spark)
    cores = None if is_connect(spark) else spark.sparkContext.defaultParallelism
    if is_drawn(df):  # The rows are read up to three times, and must be the same each time.
        is_own_log, df = df.sameSemantics(events), _fixed(df)
        events = df if is_own_log else events
    rows = df.count()
    sizes = (rows if events is df else events.count()) * job.event_bytes, rows * job.row_bytes
    fewest = 4 * cores if cores else _FEWEST_SHARDS
    shards, blocks = (min(max(size // _SHARD_BYTES + 1, fewest), _MOST_SHARDS) for size in sizes)
    events_format, rows_format = (
        replace(row_format_of(frame, columns), raw=tuple(raw), decimals=job.decimals)
        for frame, (columns, raw) in ((events, job.event_columns), (df, job.row_columns))
    )
    tasks = JoinTasks(job, events_format, rows_format, shards)

    def shuffle(rows: DataFrame, count: int) -> DataFrame:
        """Without a number of partitions, adaptive execution fits it to the cluster."""
        by = F.shiftright("key", 1)
        if cores is None:
            return rows.repartition(by).sortWithinPartitions("key")
        return rows.repartition(max(count // _SHARDS_A_TASK, cores), by).sortWithinPartitions("key")

    def with_floats(given: DataFrame) -> DataFrame:
        """From a frame of `data` and further columns to one of those and `floats`."""
        key = (F.pmod(F.xxhash64("data"), F.lit(blocks)) * 2 + 1).cast("int").alias("key")
        keyed = given.select(key, "*")
        summed = events.select(join_cells(events_format).alias("data"))
        summed = map_batches(summed, tasks.sum_events, SCHEMA)
        asked = map_batches(keyed.select("key", "data"), tasks.ask, SCHEMA)
        answers = shuffle(summed.union(asked), shards)
        answers = map_batches(answers, tasks.answer, SCHEMA)
        both = shuffle(keyed.unionByName(answers, allowMissingColumns=True), blocks)
        schema = T.StructType([*both.schema.fields[2:], T.StructField("floats", T.BinaryType())])
        return map_batches(both, tasks.assemble, schema)

    # Under plain names, since mapInArrow cannot take every name that a table can.
    plain = [f"c{at}" for at in range(len(kept))]
    given = df.select(join_cells(rows_format), *map(column, kept)).toDF("data", *plain)
    if survives_arrow(given.schema):
        found = with_floats(given)
    else:
        distinct = given.select("data").distinct().withColumn("row", F.col("data"))
        found = given.join(with_floats(distinct).toDF("data", "floats"), "data", "left")
        found = found.withColumn("floats", F.coalesce("floats", F.raise_error(CHANGED)))
    fields = {field.name: field for field in df.schema.fields}
    named = (
        F.col(c).alias(k, metadata=fields[k].metadata) for c, k in zip(plain, kept, strict=True)
    )
    return found.select(*named, F.col("floats").alias(name))


def _fixed(df: DataFrame) -> DataFrame:
    """Spark frees a checkpoint with the frame. Connect has none before 4.0."""
    is_old = is_connect(df.sparkSession) and version_of(df.sparkSession) < (4, 0)
    return df.persist() if is_old else df.localCheckpoint()
