"""Direct counting: executors read Parquet files themselves, where Spark would do no more."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from pyspark.sql import DataFrame

from gce_spark._host.progress import note, say
from gce_spark._spark.columns import column, join_cells
from gce_spark._spark.runtime import delta_adapter
from gce_spark._spark.runtime.fallback import UnsupportedError, falling_back
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.listing import scanned_files
from gce_spark._spark.runtime.session import is_connect
from gce_spark._spark.runtime.stores.probing import (
    describe_store,
    probe_of_input,
    stepping_aside,
    try_probe,
)
from gce_spark._values.wire import Wire
from gce_spark._workers.parquet import TYPES, ParquetCells, Split

_SMALLEST, _LARGEST = 1 << 20, 128 << 20  # bytes of files for a task
_PLAIN_OPTIONS = {"path", "paths", "basepath", "mergeschema", "versionasof", "timestampasof"}
_LOCATION = re.compile(r"(?s)([\w+.-]+):(?://([^/]*))?(/.*)")
_SPARK = "org.apache.spark.sql.execution.datasources"

Reader = Wire | ParquetCells
T = TypeVar("T")


def with_cells(
    df: DataFrame, wire: Wire, job: Callable[[DataFrame, Reader], T], rows: Callable[[T], int]
) -> T:
    """Run `job` on rows and what makes cells of them: the files if they serve, or else the wire.

    `rows` tells how many rows a result stands for.
    """
    try:
        with falling_back(), stepping_aside():
            found = job(*parquet_splits(df, wire))
            if rows(found) != (expected := df.count()):  # Spark reads only footers, or the log.
                raise UnsupportedError(f"the files hold {rows(found):,} rows, not {expected:,}")
    except UnsupportedError as unsupported:
        reason = str(unsupported)
        if unsupported.__cause__:
            say(f"Spark reads the rows itself, since {reason}.")
    else:
        note("counting", {"engine": "direct", "engine_reason": None})
        return found
    note("counting", {"engine": "spark", "engine_reason": reason})
    return job(df.select(join_cells(wire).alias("row")), wire)


def parquet_splits(df: DataFrame, wire: Wire) -> tuple[DataFrame, ParquetCells]:
    """A row for each task, and what reads its files."""
    spark = df.sparkSession
    if is_connect(spark):
        raise UnsupportedError("Spark Connect does not tell which files a frame reads")
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        raise UnsupportedError("Databricks has a scan of its own")
    for at, (name, kind) in enumerate(zip(wire.columns, wire.types, strict=True)):
        if at in wire.bags or at in wire.edges or kind not in TYPES:
            held = "arrays" if at in wire.bags else "bins" if at in wire.edges else f"type {kind}"
            raise UnsupportedError(f"column {name!r} has {held}")
        if name.lower() in wire.decimals:
            raise UnsupportedError(f"column {name!r} has written amounts")
    java = Java(spark)
    files = scanned_files(java, _file_index(java, df.select(*map(column, wire.columns))))
    places = [found.groups("") for file in files if (found := _LOCATION.fullmatch(file.path))]
    stores = {(scheme, authority) for scheme, authority, _ in places}
    if len(stores) != 1:
        raise UnsupportedError("the files are in several stores" if files else "there are no files")
    conf = java.session.sessionState().newHadoopConf()
    store = describe_store(java, conf, *stores.pop(), writing=False)
    paths = [store.prefix + path for _, _, path in places]
    largest = max(range(len(files)), key=lambda at: files[at].length)
    probe = probe_of_input(java, conf, store, files[largest], paths[largest])
    try_probe(spark, probe)
    size, cores = sum(file.length for file in files), spark.sparkContext.defaultParallelism
    tasks = max(min(cores, size // _SMALLEST + 1), size // _LARGEST)
    parts = -(-tasks // len(files))
    splits = [
        Split(path, file.length, at, parts)
        for file, path in zip(files, paths, strict=True)
        for at in range(parts)
    ]
    cells = ParquetCells(wire.columns, wire.types, splits, tasks, probe)
    return spark.range(tasks, numPartitions=tasks), cells


def _file_index(java: Java, rows: DataFrame) -> Any:
    """That of the plan's one relation, if it does nothing but choose columns of its files."""
    plan = java.dataset(rows).queryExecution().optimizedPlan()
    if plan.nodeName() == "Project":
        if any(part.nodeName() != "AttributeReference" for part in java.list(plan.projectList())):
            raise UnsupportedError("a column is computed")
        plan = plan.child()
    relation = plan.relation() if plan.nodeName() == "LogicalRelation" else None
    if relation is None or relation.getClass().getName() != f"{_SPARK}.HadoopFsRelation":
        raise UnsupportedError("the frame is more than a scan of files")
    index, kind = relation.location(), relation.fileFormat().getClass().getName()
    if kind == delta_adapter.FILE_FORMAT:
        if delta_adapter.reader_version(relation) > 1:
            raise UnsupportedError("the Delta table has features that its readers must know")
    elif kind != f"{_SPARK}.parquet.ParquetFileFormat":
        raise UnsupportedError("the files are not Parquet")
    options = set(map(str.lower, java.list(relation.options().keys().toList()))) - _PLAIN_OPTIONS
    if options:
        raise UnsupportedError(f"the frame was read with the option {min(options)}")
    if set(relation.partitionSchema().fieldNames()) & set(rows.columns):
        raise UnsupportedError("a column is a partition column")
    if "parquet.field.id" in relation.dataSchema().json():
        raise UnsupportedError("the schema names columns by field ids")
    return index
