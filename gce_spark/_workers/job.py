"""What jobs on executors share: batches, records in blobs, and the protocol of a survey."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar
from zipimport import zipimporter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.vocabulary import Ints

Batches = Iterable[pa.RecordBatch]

_GROUP_BYTES = 32 << 20

# Spark 3.5 batches by rows alone, ten thousand at a time, so a blob for an executor is small.
BLOB_RECORDS = 256


class Result(Protocol):
    @property
    def rows(self) -> int:
        """How many rows it stands for."""


R = TypeVar("R", bound=Result, covariant=True)


class Survey(Protocol[R]):
    """A pass over any kind of frame that has a small result. It holds no arrays."""

    @property
    def title(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def raw(self) -> Sequence[int]:
        """The positions of the columns that need no keys."""

    @property
    def schema(self) -> pa.Schema: ...

    def map(self, chunks: Iterable[list[Cells]]) -> Iterator[pa.RecordBatch]: ...

    def collect(self, reduced: pa.Table) -> R:
        """On the driver."""


def group_batches(batches: Iterable[pa.RecordBatch], output_bytes: int) -> Iterator[pa.Table]:
    """Bounded by bytes, however many rows Spark sends at once. `output_bytes` are a row's."""
    held, size, step = [], 0, max(1, _GROUP_BYTES // 4 // output_bytes)
    for batch in batches:
        for start in range(0, len(batch), step):
            held.append(batch[start : start + step])
            size += len(held[-1]) * (output_bytes + batch.nbytes // len(batch))
            if size >= _GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


# Records cross Spark's shuffle packed into byte strings, so that the JVM never sees one.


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


def partition(
    records: NDArray[np.void], shard: NDArray[np.uint16]
) -> tuple[NDArray[np.int32], pa.Array]:
    """Records in any order, as blobs for their shards."""
    as_bytes = records.view(f"V{records.itemsize}")  # Which numpy moves much faster than fields.
    return cut(as_bytes[np.argsort(shard, kind="stable")], np.bincount(shard), BLOB_RECORDS)


def forget_zip_importers() -> None:
    """Spark invalidates Python's import caches before each task.

    From Python 3.10 to 3.12, every package that came from a zip or a jar then reads that archive's
    index again, which takes longer than a small task. Python makes importers anew as it needs them.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
