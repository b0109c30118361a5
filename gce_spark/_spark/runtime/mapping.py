"""Run a step of ours on the Arrow batches of each partition."""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from gce_spark._workers.imports import forget_zip_importers
from gce_spark._workers.job import Batches


def map_batches(
    rows: DataFrame, step: Callable[[Batches], Batches], schema: T.StructType | str
) -> DataFrame:
    def run(batches: Batches) -> Batches:  # Pickled by value: executors import only `_workers`.
        forget_zip_importers()
        return step(batches)

    return rows.mapInArrow(run, schema)
