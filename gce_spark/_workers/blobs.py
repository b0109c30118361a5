"""Records cross Spark's shuffle packed into byte strings, so that the JVM never sees one."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._values.vocabulary import Ints

# Spark 3.5 batches by rows alone, ten thousand at a time, so a blob for an executor is small.
BLOB_RECORDS, BLOB_BYTES = 256, 4_096


def shards_of(hashes: NDArray[np.uint64], shards: int) -> NDArray[np.uint16]:
    """By the high bits. At 16 bits, a stable sort of the result is a radix sort."""
    return ((hashes >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)).astype(np.uint16)


def cut(records: NDArray[Any], sizes: Ints, most: int) -> tuple[NDArray[np.int32], pa.Array]:
    """Records, which come in runs of `sizes` for each shard, as blobs of at most `most`."""
    ends = sizes.cumsum()
    cuts = np.union1d(np.arange(0, len(records), most), np.append(ends, 0))
    shard = np.searchsorted(ends, cuts[:-1], side="right")
    offsets = (cuts * records.itemsize).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))]
    return shard.astype(np.int32), pa.Array.from_buffers(pa.binary(), len(shard), buffers)


def deal(
    records: NDArray[np.void], shard: NDArray[np.uint16]
) -> tuple[NDArray[np.int32], pa.Array]:
    """Records in any order, as blobs for their shards."""
    as_bytes = records.view(f"V{records.itemsize}")  # Which numpy moves much faster than fields.
    return cut(as_bytes[np.argsort(shard, kind="stable")], np.bincount(shard), BLOB_RECORDS)


def quota_of(budget: int, own: int, shards: int) -> int:
    """What a reducer of `own` shards may send of a budget: its share, and a margin for chance."""
    share = budget / shards * own
    return int(share + 8 * share**0.5) + 100


def fill_batch(schema: pa.Schema, shard: NDArray[Any], **given: Any) -> pa.RecordBatch:
    """A row for each entry of `shard`, which is the schema's first column. The others are null."""
    arrays = [
        _as_array(given.get(field.name, pa.nulls(len(shard))), field.type)
        for field in list(schema)[1:]
    ]
    return pa.RecordBatch.from_arrays([pa.array(shard.astype(np.int32)), *arrays], schema=schema)


def _as_array(values: Any, kind: pa.DataType) -> pa.Array:
    return values.cast(kind) if isinstance(values, pa.Array) else pa.array(values, kind)
