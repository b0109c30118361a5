"""Whether a frame is just columns of Parquet files, which executors can then read themselves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from pyspark.sql import DataFrame

from gce_spark._spark.columns import column, joined
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.session import is_connect
from gce_spark._store.paths import s3_options
from gce_spark._values.wire import CellSource, Wire
from gce_spark._workers.parquet import TYPES, UNREADABLE, ParquetCells

_SMALLEST, _LARGEST = 1 << 20, 128 << 20  # bytes of files for a task
_PLAIN_OPTIONS = {"path", "paths", "basepath", "mergeschema", "versionasof", "timestampasof"}

T = TypeVar("T")


def with_cells(df: DataFrame, wire: Wire, job: Callable[[DataFrame, CellSource], T]) -> T:
    """Run `job` on rows and what makes cells of them: the files if they serve, or else the wire."""
    if files := parquet_splits(df, wire):
        try:
            return job(*files)
        except Exception as error:
            if UNREADABLE not in str(error):  # Spark then reads them, or says what is wrong.
                raise
    return job(df.select(joined(wire).alias("row")), wire)


def parquet_splits(df: DataFrame, wire: Wire) -> tuple[DataFrame, ParquetCells] | None:
    """A row for each task, and what reads its files. None if Spark has more to do than read."""
    spark = df.sparkSession
    if is_connect(spark) or wire.bags or wire.edges or not set(wire.types) <= set(TYPES):
        return None
    rows = df.select(*map(column, wire.columns))
    relation = _relation(Java(spark), rows)
    uris = [urlsplit(file) for file in rows.inputFiles()] if relation else []
    stores = {(uri.scheme, uri.netloc) for uri in uris}
    if len(stores) != 1 or uris[0].scheme not in ("file", "s3a"):
        return None
    size, cores = relation.sizeInBytes(), spark.sparkContext.defaultParallelism
    tasks = max(min(cores, size // _SMALLEST + 1), size // _LARGEST)
    parts = -(-tasks // len(uris))
    splits = [(uri.netloc + unquote(uri.path), at, parts) for uri in uris for at in range(parts)]
    s3 = s3_options(uris[0].netloc) if uris[0].scheme == "s3a" else None
    cells = ParquetCells(wire.columns, wire.types, splits, tasks, s3)
    return spark.range(tasks, numPartitions=tasks), cells


def _relation(java: Java, rows: DataFrame) -> Any:
    """The files' relation, if the plan does nothing but choose columns that are in them."""
    plan = java.dataset(rows).queryExecution().optimizedPlan()
    if plan.nodeName() == "Project":
        if any(part.nodeName() != "AttributeReference" for part in java.list(plan.projectList())):
            return None
        plan = plan.child()
    if plan.nodeName() != "LogicalRelation" or "fileFormat" not in dir(relation := plan.relation()):
        return None
    files = relation.fileFormat()
    kind = files.getClass().getName().rpartition(".")[2]
    is_simple = kind == "DeltaParquetFileFormat" and files.protocol().minReaderVersion() == 1
    options = set(map(str.lower, java.list(relation.options().keys().toList())))
    is_stored = not set(relation.partitionSchema().fieldNames()) & set(rows.columns)
    return (
        relation
        if (kind == "ParquetFileFormat" or is_simple) and is_stored and options <= _PLAIN_OPTIONS
        else None
    )
