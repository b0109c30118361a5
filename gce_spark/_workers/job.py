"""What a family gives a frame to aggregate its rows: the same code for pandas and for Spark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, TypeVar

import pyarrow as pa

from gce_spark._values.cells import Cells

Batches = Iterable[pa.RecordBatch]

_GROUP_BYTES = 32 << 20


class Result(Protocol):
    @property
    def rows(self) -> int:
        """How many rows it stands for."""


R = TypeVar("R", bound=Result, covariant=True)


class MapReduce(Protocol[R]):
    """It is sent to executors, so it holds plain Python values and no arrays."""

    @property
    def title(self) -> str: ...

    @property
    def columns(self) -> Sequence[str]: ...

    @property
    def raw(self) -> Sequence[int]:
        """The positions of the columns that need no keys."""

    @property
    def schema(self) -> pa.Schema:
        """Of what `map` and `reduce` yield. Rows of one `shard` meet in one reducer."""

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]: ...

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]: ...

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
