"""What executors run to join rows with floats that are made from another table.

Every batch starts with an integer `key` and bytes of `data`. Half the key is a shard or a block,
and Spark sorts by the key, so that the even part of each is all there before its odd part streams
by: a shard's events before the questions about them, and a block's answers before its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import run_starts
from gce_spark._model.block import Matrix
from gce_spark._model.layouts import pack_floats
from gce_spark._values.cells import Cells
from gce_spark._values.numbers import Decimals
from gce_spark._values.row_format import RowFormat, bytes_of
from gce_spark._workers.job import Batches, group_batches, partition

SCHEMA = "key int, data binary"

Partitioned = tuple[NDArray[np.void], NDArray[np.uint16]]  # records, and where each is to go


class LookupJoin(Protocol):
    @property
    def event_columns(self) -> tuple[list[str], list[int]]:
        """Their names, and the positions of those that need no keys."""

    @property
    def row_columns(self) -> tuple[list[str], list[int]]: ...

    @property
    def decimals(self) -> Decimals: ...

    @property
    def row_bytes(self) -> int:
        """Of a row's floats."""

    @property
    def event_bytes(self) -> int:
        """The most that an event takes in the memory of `answer`."""

    def sum_events(self, cells: list[Cells], shards: int) -> Iterator[Partitioned]: ...

    def ask(
        self, cells: list[Cells], blocks: NDArray[np.integer], shards: int
    ) -> Iterator[Partitioned]: ...

    def answer(self, summed: bytes, questions: Iterable[bytes]) -> Iterator[Partitioned]: ...

    def assembler(self, answers: bytes) -> Callable[[list[Cells]], Matrix]: ...


@dataclass(frozen=True)
class JoinTasks:
    job: LookupJoin
    events_format: RowFormat
    rows_format: RowFormat
    shards: int

    def sum_events(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for cells in self.events_format.split_all(batches):
            yield from _blobs(self.job.sum_events(cells, self.shards), 0)

    def ask(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for rows in group_batches(batches, 64):
            cells = self.rows_format.split(rows["data"].combine_chunks())
            yield from _blobs(self.job.ask(cells, rows["key"].to_numpy() // 2, self.shards), 1)

    def answer(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        for summed, questions in _odd_parts(batches):
            asked = (_data(rows.to_batches()) for rows in group_batches(questions, 1 << 14))
            yield from _blobs(self.job.answer(summed, asked), 0)

    def assemble(self, batches: Batches) -> Iterator[pa.RecordBatch]:
        """The rows' further columns, followed by their floats as bytes."""
        for answers, own in _odd_parts(batches):
            assemble = self.job.assembler(answers)
            for rows in group_batches(own, self.job.row_bytes):
                floats = assemble(self.rows_format.split(rows["data"].combine_chunks()))
                found = rows.append_column("floats", pack_floats(floats, "float32"))
                yield from found.drop(["key", "data"]).to_batches()


def _blobs(parts: Iterable[Partitioned], parity: int) -> Iterator[pa.RecordBatch]:
    for places, data in (partition(*part) for part in parts):
        yield pa.RecordBatch.from_pydict({"key": 2 * places + parity, "data": data})


def _data(batches: Batches) -> bytes:
    return b"".join(bytes_of(batch["data"]) for batch in batches)


def _odd_parts(batches: Batches) -> Iterator[tuple[bytes, Batches]]:
    """The rows of each odd key, with the data of the even key before it."""
    runs = (
        (int(keys[start]), batch[start:stop])
        for batch in filter(len, batches)
        for keys in [batch["key"].to_numpy()]
        for start, stop in pairwise([*run_starts(keys).tolist(), len(keys)])
    )
    even, held = -1, b""
    for key, parts in groupby(runs, lambda run: run[0]):
        rows = (part for _, part in parts)
        if key % 2:
            yield held if even == key - 1 else b"", rows
        else:
            even, held = key, _data(rows)
