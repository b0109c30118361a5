"""What executors run to join rows with sums that are too large to broadcast.

    sums ────────────────────────────────┐
                                         ├─ by range of keys: answer ──┐
    rows ──ask for key, and fold or period                             ├─ by group: assemble
    rows ──────────────────────────────────────────────────────────────┘

A row's floats depend only on its key and its fold or period. So an answer goes by those, to the
group of rows that asked for it, and rows need no ids that a retried task would have to repeat.

Half of each `key` is a range or a group, and Spark sorts by it, so that the even part of each is
all there before its odd part streams by: a range's sums before the questions about them, and a
group's answers before its rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._model.block import Batch
from gce_spark._model.keyed import Keyed, distinct_questions, tags_of
from gce_spark._model.layouts import pack_floats
from gce_spark._model.lookup import Lookup
from gce_spark._sums.table import Table
from gce_spark._values.row_format import RowFormat, bytes_of
from gce_spark._workers.broadcast import Broadcast
from gce_spark._workers.encoding import CHANGED
from gce_spark._workers.job import Batches, group_batches, partition
from gce_spark._workers.sums import SCHEMA, by_key, first_keys, tables_in
from gce_spark.errors import DataCheckError

_QUESTION = np.dtype([("key", "<u8"), ("asked", "<i8"), ("group", "<u2")])
_ODD = np.uint64(0xD1B54A32D192ED03)


@dataclass(frozen=True)
class JoinTasks:
    lookup: Broadcast  # whose blocks are the parts, and hold no sums
    row_format: RowFormat
    ranges: int

    def ask(self, batches: Batches) -> Batches:
        lows = first_keys(self.ranges)
        for rows in group_batches(batches, 64):
            batch, groups = self._batch(rows), rows["key"].to_numpy() // 2
            for part, block in enumerate(self._blocks):
                keys, asked = block.formula.ask(batch, block.columns)
                chosen = distinct_questions(keys + groups.astype(np.uint64) * _ODD, asked)[1]
                records = np.empty(len(chosen), _QUESTION)
                records["key"], records["group"] = keys[chosen], groups[chosen]
                records["asked"] = np.broadcast_to(asked, len(keys))[chosen]
                homes = lows.searchsorted(keys[chosen], "right") - 1
                yield _blobs(records, homes.astype(np.uint16), part, parity=1)

    def answer(self, batches: Batches) -> Batches:
        for sums, questions in _odd_parts(batches):
            given, gathered = defaultdict[int, list[Table]](list), {}
            for part, table in tables_in(sums):
                given[part].append(table._replace(members=None, texts=None))
            for rows in group_batches(questions, 1 << 12):
                for part, asked in _by_part(rows.to_batches(), [_QUESTION] * len(self._blocks)):
                    block = self._blocks[part]
                    if part not in gathered:
                        table = block.formula.gather(given[part] or [Table.empty(block.sums.lanes)])
                        gathered[part] = table, pd.Index(table.keys)
                    table, index = gathered[part]
                    keys, slots = asked["key"].copy(), asked["asked"].copy()
                    codes, chosen = distinct_questions(keys, slots)
                    places = index.get_indexer(keys[chosen])
                    floats = np.column_stack(
                        [block.answer(table, places, slots[chosen]), places >= 0]
                    )
                    records = np.empty(len(keys), _answer(block))
                    records["tag"], records["floats"] = tags_of(keys, slots), floats[codes]
                    yield _blobs(records, asked["group"], part, parity=0)

    def assemble(self, batches: Batches) -> Batches:
        """The rows' further columns, followed by the bytes of all the floats that are joined."""
        layouts = list(map(_answer, self._blocks))
        for answers, own in _odd_parts(batches):
            found = dict(_by_part(answers, layouts))
            for rows in group_batches(own, sum(layout.itemsize for layout in layouts)):
                batch = self._batch(rows)
                floats = list(batch.joined.values())
                for part, block in enumerate(self._blocks):
                    records = found.get(part, np.zeros(0, layouts[part]))
                    wanted = tags_of(*block.formula.ask(batch, block.columns))
                    places = pc.index_in(wanted, pa.array(records["tag"].copy()))
                    if places.null_count:
                        raise DataCheckError(CHANGED)
                    floats.append(records["floats"][places.to_numpy()])
                joined = rows.append_column("floats", pack_floats(np.hstack(floats), "float32"))
                yield from joined.drop(SCHEMA.names).to_batches()

    @property
    def _blocks(self) -> list[Keyed]:
        lookup: Lookup = self.lookup.value
        return lookup.keyed

    def _batch(self, rows: pa.Table) -> Batch:
        lookup: Lookup = self.lookup.value
        return lookup.batch(self.row_format.split(rows["data"].combine_chunks()))


def _answer(block: Keyed) -> np.dtype[np.void]:
    return np.dtype([("tag", "<u8"), ("floats", "<f4", (block.width + 1,))])


def _blobs(records: NDArray[Any], homes: NDArray[Any], part: int, parity: int) -> pa.RecordBatch:
    places, data = partition(records, homes)
    return pa.record_batch([2 * places + parity, np.full(len(places), part, "i4"), data], SCHEMA)


def _by_part(batches: Batches, layouts: Sequence[Any]) -> Iterator[tuple[int, NDArray[Any]]]:
    found = defaultdict[int, list[Any]](list)
    for batch in batches:
        for part in batch["part"].unique().to_pylist():
            found[part].append(bytes_of(batch["data"].filter(pc.equal(batch["part"], part))))
    return ((part, np.frombuffer(b"".join(own), layouts[part])) for part, own in found.items())


def _odd_parts(batches: Batches) -> Iterator[tuple[Batches, Batches]]:
    """The rows of each odd key, with those of the even key before it."""
    even, held = -1, list[pa.RecordBatch]()
    for key, rows in by_key(batches):
        if key % 2:
            yield held if even == key - 1 else [], rows
        else:
            even, held = key, list(rows)
