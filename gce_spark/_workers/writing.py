"""What executors run in the direct engine: check, encode and write their rows in one pass."""

from __future__ import annotations

import datetime as dt
import hashlib
import json
import math
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import fs

from gce_spark._model.block import Batch
from gce_spark._model.layouts import Shape
from gce_spark._model.lookup import Lookup
from gce_spark._values.cells import arrow_cells, raw_cells
from gce_spark._workers.broadcast import Broadcast
from gce_spark._workers.encoding import EncodeStats
from gce_spark._workers.job import group_batches
from gce_spark._workers.stores import Probe, Store

RESULT_SCHEMA = "result string"
_FILE_BYTES = 512 << 20

_LONGEST_NAME = 255
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"

Partition = Mapping[str, str | None]

_INDEXED_COLUMNS = 32  # Delta's default
_PREFIX = 32  # characters of a text
_LAST = "\U0010ffff"


@dataclass(frozen=True)
class WriteJob:
    """Columns arrive under plain names. Each mapping leads from the table's name to that."""

    lookup: Broadcast
    shape: Shape
    model_id: str
    cells: Sequence[tuple[str, str]]  # the lookup's input columns
    stored: Mapping[str, str]  # the input columns that the files hold
    outputs: Sequence[str]
    partitions: Mapping[str, str]  # as text, and sorted
    faults: Sequence[str]  # true in rows that the driver should hear of
    destination: Destination

    def run(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """One result, at the very end: Spark keeps that of a single attempt, which has finished."""
        lookup: Lookup = self.lookup.value
        store, file, files = self.destination.opened(), None, []
        tally, faults = EncodeStats(lookup), np.zeros(len(self.faults), bool)
        for table in group_batches(batches, lookup.row_bytes):
            cells = [
                raw_cells(table[plain], name)
                if at in lookup.raw
                else arrow_cells(pa.table({name: table[plain]}), [name], lookup.bags)[0]
                for at, (name, plain) in enumerate(self.cells)
            ]
            batch = lookup.batch(cells)
            encoded = self._encoded(_in_utc(table), lookup, batch)
            tally.add(batch)
            faults |= np.array([pc.any(table[name]).as_py() for name in self.faults], bool)
            for partition, run in self._runs(table):
                if file and (file.partition != partition or file.size > _FILE_BYTES):
                    files.append(file.close())
                    file = None
                file = file or DataFile(store, self.destination, partition, encoded.schema)
                file.add(encoded[run])
        result = tally.as_dict() | {"faults": faults.tolist()}
        result["files"] = [*files, file.close()] if file else files
        yield pa.RecordBatch.from_pydict({"result": [json.dumps(result)]})

    def _encoded(self, table: pa.Table, lookup: Lookup, batch: Batch) -> pa.Table:
        outputs = self.shape.arrays(lookup, batch, self.model_id).values()
        arrays = [*(table[plain] for plain in self.stored.values()), *outputs]
        return pa.table(arrays, names=[*self.stored, *self.outputs])

    def _runs(self, table: pa.Table) -> Iterator[tuple[Partition, slice]]:
        changes = np.zeros(len(table) - 1, bool)
        for plain in self.partitions.values():
            text = table[plain].fill_null("")  # Empty text is refused.
            changes |= np.asarray(pc.not_equal(text[1:], text[:-1]), bool)
        for start, stop in pairwise([0, *(np.flatnonzero(changes) + 1).tolist(), len(table)]):
            values = {name: table[plain][start].as_py() for name, plain in self.partitions.items()}
            yield values, slice(start, stop)


def _in_utc(table: pa.Table) -> pa.Table:
    """Spark labels instants with the session's zone, by names that only Java may know."""

    def relabel(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_list(kind):
            return pa.list_(kind.value_field.with_type(relabel(kind.value_type)))
        return pa.timestamp(kind.unit, "UTC") if pa.types.is_timestamp(kind) and kind.tz else kind

    schema = pa.schema([field.with_type(relabel(field.type)) for field in table.schema])
    return table if schema == table.schema else table.cast(schema)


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


class Stats:
    """A bound that is left out only means that the file is never skipped by it.

    Instants must come in UTC: Python compares those of one zone by their wall clock.
    """

    def __init__(self, schema: pa.Schema) -> None:
        fields = list(schema)[:_INDEXED_COLUMNS]
        self._rows, self._nulls = 0, {field.name: 0 for field in fields}
        self._extremes: dict[str, list[pa.Scalar]] = {
            field.name: [] for field in fields if is_ordered(field.type)
        }

    def add(self, rows: pa.Table) -> None:
        self._rows += len(rows)
        for name in self._nulls:
            self._nulls[name] += rows[name].null_count
        for name in list(self._extremes):
            cells = rows[name]
            if pa.types.is_floating(cells.type) and pc.any(pc.is_nan(cells)).as_py():
                del self._extremes[name]  # To Spark it is the greatest of numbers.
            else:
                self._extremes[name] += pc.min_max(cells).values()

    def json(self) -> str:
        lows, highs = {}, {}
        for name, scalars in self._extremes.items():
            with suppress(ValueError, OverflowError):  # No value, bad text, or a year past 9999.
                values = [scalar.as_py() for scalar in scalars if scalar.is_valid]
                if pa.types.is_float32(scalars[0].type):  # By its own digits, as Spark logs it.
                    values = [float(str(np.float32(value))) for value in values]
                low, high = _bound(min(values), is_upper=False), _bound(max(values), is_upper=True)
                if low is not None and high is not None:
                    lows[name], highs[name] = low, high
        found = {"minValues": lows, "maxValues": highs, "nullCount": self._nulls}
        return _json({"numRecords": self._rows, **found})


def is_ordered(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and kind not in (pa.bool_(), pa.binary(), pa.large_binary())


def _json(value: Any) -> str:
    """With decimals as numbers of all their digits, which the json module cannot write."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(k)}:{_json(v)}" for k, v in value.items()) + "}"
    return format(value, "f") if isinstance(value, Decimal) else json.dumps(value)


def _bound(value: Any, *, is_upper: bool) -> Any:
    if isinstance(value, str):
        if is_upper and len(value) > _PREFIX:
            return None if value[_PREFIX] == _LAST else value[:_PREFIX] + _LAST
        return value[:_PREFIX]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, dt.date) and value.year < 1900:  # Readers' calendars differ there.
        return None
    if isinstance(value, dt.datetime):  # Cut to milliseconds, which readers allow for.
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(value) if isinstance(value, dt.date) else value
