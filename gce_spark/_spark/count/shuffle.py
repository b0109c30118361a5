"""The one driver that maps rows on the executors, shuffles them by shard, and reduces them."""

from __future__ import annotations

from collections.abc import Callable

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from gce_spark._spark.count.parquet import Reader, with_cells
from gce_spark._spark.runtime.mapping import map_batches
from gce_spark._spark.runtime.shipping import ship_package
from gce_spark._spark.runtime.transfer import to_arrow
from gce_spark._values.wire import Wire
from gce_spark._workers.job import Batches, MapReduce, R

_SHARDS_A_REDUCER = 16  # Spark deals shards out by hash, which is even only with many.
_MOST_REDUCERS = 4_096
_ENTRIES_A_REDUCER = 1_200_000

Step = Callable[[Batches, int], Batches]  # It is also told how many shards there are.


def shuffle(
    rows: DataFrame, map_step: Step, reduce_step: Step, schema: pa.Schema, reducers: int
) -> pa.Table:
    reducers, columns = min(reducers, _MOST_REDUCERS), from_arrow_schema(schema)
    shards = reducers * _SHARDS_A_REDUCER
    mapped = map_batches(rows, lambda batches: map_step(batches, shards), columns)
    dealt = mapped.repartition(reducers, "shard")
    reduced = map_batches(dealt, lambda batches: reduce_step(batches, shards), columns)
    return to_arrow(reduced, schema)


def run_job(df: DataFrame, wire: Wire, job: MapReduce[R], expected: int) -> R:
    """`expected` is about how many entries there will be, which sets the number of reducers."""
    ship_package(df.sparkSession)

    def run(rows: DataFrame, given: Reader) -> R:
        source, reducers = given.as_raw(*job.raw), expected // _ENTRIES_A_REDUCER + 1

        def map_step(batches: Batches, shards: int) -> Batches:
            return job.map(source.split_all(batches), shards)

        return job.collect(shuffle(rows, map_step, job.reduce, job.schema, reducers))

    return with_cells(df, wire, run, lambda found: found.rows)
