"""Between the driver and the executors: this package, broadcasts, steps to run, and tables."""

from __future__ import annotations

import hashlib
import threading
import uuid
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from gce_spark._model.lookup import Lookup
from gce_spark._spark.runtime.session import is_connect, is_local, scratch, version_of
from gce_spark._workers.broadcast import (
    CONTENT,
    ArtifactBroadcast,
    Broadcast,
    InlineBroadcast,
    pack,
)
from gce_spark._workers.job import Batches, forget_zip_importers

# A closure is sent again with every query and task; an artifact once a session.
_INLINE_BYTES = 1 << 20

_equipping = threading.Lock()
_equipped: WeakSet[Any] = WeakSet()
_lookups: WeakKeyDictionary[Lookup, WeakKeyDictionary[Any, Broadcast]] = WeakKeyDictionary()


def ship_package(spark: SparkSession) -> None:
    """Executors then need only numpy, pandas and pyarrow installed."""
    with _equipping:  # Backfills may run in threads.
        if (owner := _owner(spark)) in _equipped:
            return
        if is_connect(spark):
            spark.addArtifacts(str(_archive()), pyfile=True)
        else:
            owner.addPyFile(str(_archive()))
        _equipped.add(owner)


def ship(spark: SparkSession, value: Any) -> Broadcast:
    """By broadcast on classic Spark; on Connect in the closure, or as an artifact if large."""
    ship_package(spark)
    packed = pack(value)
    if not is_connect(spark):
        return spark.sparkContext.broadcast(packed)
    if len(packed.data) <= _INLINE_BYTES:
        return InlineBroadcast(packed)
    # As a package, like the code: SparkFiles does not work on all of Databricks' compute.
    package = f"gce_spark_broadcast_{uuid.uuid4().hex}"
    path = scratch() / f"{package}.zip"
    try:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(f"{package}/__init__.py", "")
            archive.writestr(f"{package}/{CONTENT}", packed.data)
        spark.addArtifacts(str(path), pyfile=True)
    finally:
        path.unlink()
    return ArtifactBroadcast(package)


def ship_lookup(spark: SparkSession, lookup: Lookup) -> Broadcast:
    """Once for each model and session, however often it encodes."""
    broadcasts, owner = _lookups.setdefault(lookup, WeakKeyDictionary()), _owner(spark)
    if owner not in broadcasts:
        broadcasts[owner] = ship(spark, lookup)
    return broadcasts[owner]


def release(broadcast: Broadcast) -> None:
    if not isinstance(broadcast, InlineBroadcast | ArtifactBroadcast):
        broadcast.destroy()  # type: ignore[attr-defined]


def _owner(spark: SparkSession) -> Any:
    return spark if is_connect(spark) else spark.sparkContext


@cache
def _archive() -> Path:
    """A zip named by its content, so that sending it twice to one session does no harm."""
    draft = scratch() / "package.zip"
    with zipfile.ZipFile(draft, "w") as archive:
        for name, content in sorted(_files(resources.files("gce_spark"), "gce_spark")):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    digest = hashlib.sha256(draft.read_bytes()).hexdigest()[:12]
    return draft.rename(draft.with_name(f"gce_spark-{digest}.zip"))


def _files(folder: Any, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_file():
            yield f"{prefix}/{entry.name}", entry.read_bytes()
        elif entry.name != "__pycache__":
            yield from _files(entry, f"{prefix}/{entry.name}")


def map_batches(
    rows: DataFrame, step: Callable[[Batches], Batches], schema: T.StructType | str
) -> DataFrame:
    def run(batches: Batches) -> Batches:  # Pickled by value: executors import only `_workers`.
        forget_zip_importers()
        return step(batches)

    return rows.mapInArrow(run, schema)


def to_arrow(df: DataFrame, schema: pa.Schema) -> pa.Table:
    """Collect through Arrow, whatever the session's version and settings."""
    if hasattr(type(df), "toArrow"):
        table = df.toArrow()
    elif hasattr(type(df), "_collect_as_arrow"):  # Classic Spark 3.5
        batches = df._collect_as_arrow()  # type: ignore[operator]
        table = pa.Table.from_batches(batches) if batches else schema.empty_table()
    else:  # Spark Connect 3.5
        table = pa.Table.from_pandas(df.toPandas(), schema, preserve_index=False)
    return table.cast(schema)


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    if is_local(spark):  # Much faster than a relation that travels in the plan.
        path = scratch() / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(table, path, row_group_size=50_000)
        return spark.read.parquet(f"file:{path}")
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    if version_of(spark) >= (4, 0):
        return spark.createDataFrame(table, schema)
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return spark.createDataFrame(list(rows), schema)
