"""Find a path's store, and try whether an executor's pyarrow sees there what Spark sees."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from gce_spark._spark.runtime.failures import explain, from_spark
from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.listing import FileStatus
from gce_spark._spark.runtime.session import is_local
from gce_spark._spark.runtime.shipping import ship_package
from gce_spark._spark.runtime.stores.settings import translate
from gce_spark._workers.stores import UNREACHABLE, Probe, Store, digest_of

_S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem"
_TAIL = 1 << 14  # bytes. A Parquet file ends with the offsets and statistics of its columns.


def describe_store(java: Java, conf: Any, scheme: str, authority: str, *, writing: bool) -> Store:
    """From Hadoop's configuration `conf`. Raises UnsupportedError if pyarrow cannot follow it."""
    if scheme == "file":
        return Store()
    connector = java.jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, conf)
    if connector.getName() != _S3A:
        raise UnsupportedError(f"the store is {connector.getSimpleName()}, and not local or S3A")
    # In one call to the JVM, and not in one for each of a thousand settings.
    mapper = java.jvm.com.fasterxml.jackson.databind.ObjectMapper()
    found = json.loads(mapper.writeValueAsString(conf.getPropsWithPrefix("")))
    settings = {key: value for key, value in found.items() if value is not None}
    return translate(authority, settings, writing=writing)


def probe_of_input(java: Java, conf: Any, store: Store, file: FileStatus, path: str) -> Probe:
    """Nothing may be written beside an input, so the end of one of its files is the proof."""
    tail, seen = min(_TAIL, file.length), java.path(file.path)
    with closing(seen.getFileSystem(conf).open(seen)) as stream:
        stream.seek(file.length - tail)
        digest = digest_of(java.jvm.org.apache.commons.io.IOUtils.toByteArray(stream, tail))
    return Probe(store, "the input's files", path, file.length, tail, digest)


def try_probe(spark: SparkSession, probe: Probe) -> None:
    """In one task that does not fail, before the many that Spark would retry if they did."""
    if probe.store.is_local and is_local(spark):
        return

    def report(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([pa.array([probe.find_fault()], pa.string())], ["fault"])

    ship_package(spark)
    ((fault,),) = spark.range(1, numPartitions=1).mapInArrow(report, "fault string").collect()
    if fault:
        raise UnsupportedError(fault)


@contextmanager
def stepping_aside() -> Iterator[None]:
    """Every task checks the probe again, since executors may differ."""
    try:
        yield
    except Exception as error:
        reason = str(explain(error, "it") if from_spark(error) else error)
        if reason.startswith(UNREACHABLE):
            raise UnsupportedError(reason) from None
        raise
