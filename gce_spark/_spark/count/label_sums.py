"""Sum a label over combinations on the executors, in one pass."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from gce_spark._counts.label_kernel import Reduced, combination_layout, joined_records
from gce_spark._counts.label_sums import TargetSpec
from gce_spark._spark.columns import wire_of
from gce_spark._spark.count.parquet import with_cells
from gce_spark._spark.runtime.shipping import ship_package
from gce_spark._spark.runtime.transfer import to_arrow
from gce_spark._values.wire import CellSource, bytes_of
from gce_spark._workers import label_sums as tasks

_ENTRIES_A_REDUCER = 1_200_000
_SHARDS_A_REDUCER = 16
_MOST_REDUCERS = 4_096
_RESULT = pa.schema(
    {"shard": pa.int32(), "records": pa.binary(), "column": pa.int32(), "key": pa.large_string()}
)


def sum_labels(
    df: DataFrame, columns: Sequence[str], target_spec: TargetSpec, expected: int
) -> Reduced:
    """`expected` is about how many entries there will be, which sets the number of reducers."""
    ship_package(df.sparkSession)
    wire = wire_of(df, [*columns, target_spec.label, *target_spec.fold_by])
    return with_cells(
        df,
        wire,
        lambda rows, source: _sum_on_executors(rows, source, columns, target_spec, expected),
        lambda found: found.rows,
    )


def _sum_on_executors(
    rows: DataFrame,
    wire: CellSource,
    columns: Sequence[str],
    target_spec: TargetSpec,
    expected: int,
) -> Reduced:
    if target_spec.classes is None:
        wire = wire.as_numbers(len(columns))
    reducers = min(expected // _ENTRIES_A_REDUCER + 1, _MOST_REDUCERS)
    shards = reducers * _SHARDS_A_REDUCER
    quota = target_spec.budget / shards
    reduced = (
        rows.mapInArrow(
            lambda batches: tasks.tally(batches, wire, columns, target_spec, shards), tasks.SCHEMA
        )
        .repartition(reducers, "shard")
        .mapInArrow(lambda batches: tasks.reduce(batches, target_spec, quota), tasks.SCHEMA)
    )
    result = to_arrow(reduced, _RESULT)
    blobs = [bytes_of(chunk) for chunk in result["records"].chunks if len(chunk)]
    floor = pc.max(result["shard"]).as_py() or 1
    return Reduced(
        joined_records(blobs, combination_layout(target_spec)), list(tasks.keys_in(result)), floor
    )
