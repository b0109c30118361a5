"""A table's Parquet files, as an executor writes them with pyarrow."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from gce_spark._workers.file_stats import Stats, is_ordered
from gce_spark._workers.stores import Probe, Store

_LONGEST_NAME = 255
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

Partition = Mapping[str, str | None]


@dataclass(frozen=True)
class Destination:
    store: Store
    root: str  # the table's folder, as pyarrow names it
    write_id: str  # in the name of every file, so that those of a refused write can be found
    spark_version: str

    @property
    def probe_name(self) -> str:
        """That of an empty file, which the driver makes through Hadoop."""
        return f"probe-{self.write_id}"

    @property
    def probe(self) -> Probe:
        return Probe(self.store, "the table's folder", f"{self.root}/{self.probe_name}")

    def opened(self) -> fs.FileSystem:
        return self.probe.open_store()


def _folder(name: str, value: str | None) -> str:
    """Readers take the value from the log, so a name that is too long can be cut short."""
    parts = quote(name, safe=""), _NULL_FOLDER if value is None else quote(value, safe=" ")
    whole = "=".join(parts)
    if len(whole) <= _LONGEST_NAME:
        return whole
    return f"{parts[0][:60]}={parts[1][:120]}-{hashlib.sha256(whole.encode()).hexdigest()[:16]}"


class DataFile:
    """One file, under a name that no other attempt at its task can have."""

    def __init__(
        self, store: fs.FileSystem, where: Destination, partition: Partition, schema: pa.Schema
    ) -> None:
        folders = "".join(f"{_folder(name, value)}/" for name, value in partition.items())
        self.partition, self._stats = partition, Stats(schema)
        self._name = f"{folders}part-{uuid.uuid4().hex[:16]}-{where.write_id}.zstd.parquet"
        if where.store.is_local:  # Object stores have no folders.
            store.create_dir(f"{where.root}/{folders}")
        self._sink = store.open_output_stream(f"{where.root}/{self._name}", compression=None)
        # Not floats: pyarrow leaves NaN out of their bounds, and Spark would then skip its rows.
        keys = [f.name for f in schema if is_ordered(f.type) and not pa.types.is_floating(f.type)]
        self._writer = pq.ParquetWriter(
            self._sink,
            # Spark takes the dates of a file that names no release of its own for the old calendar.
            schema.with_metadata({"org.apache.spark.version": where.spark_version}),
            compression="zstd",
            # The vectors repeat, and these let zstd see that at no cost in time.
            compression_level=2,
            data_page_size=4 << 20,
            write_batch_size=1 << 16,
            use_dictionary=keys,
            write_statistics=keys,
        )

    @property
    def size(self) -> int:
        return int(self._sink.tell())

    def add(self, rows: pa.Table) -> None:
        self._stats.add(rows)
        self._writer.write_table(rows, row_group_size=len(rows))

    def close(self) -> dict[str, Any]:
        """What Delta's log is to say of it."""
        self._writer.close()
        size = self.size
        self._sink.close()
        return {
            "path": quote(self._name, safe="/="),
            "partitionValues": dict(self.partition),
            "size": size,
            "modificationTime": int(1_000 * time.time()),
            "dataChange": True,
            "stats": self._stats.json(),
        }
