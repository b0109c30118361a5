"""What executors run to sum a label."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._counts.label_kernel import (
    Keys,
    Labelled,
    Records,
    Reducer,
    Tally,
    combination_hashes,
    entry_layout,
)
from gce_spark._counts.label_sums import TargetSpec
from gce_spark._values.hashing import key_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.numbers import finite_labels, parsed_numbers
from gce_spark._values.wire import CellSource, bytes_of
from gce_spark._workers.blobs import BLOB_RECORDS, cut, shards_of

# A row is a blob of records, or else a column's key. From a reducer, `shard` is its floor.
SCHEMA = "shard int, records binary, column int, key string"
_RESULT_RECORDS = 1 << 14


def tally(
    batches: Iterable[pa.RecordBatch],
    wire: CellSource,
    columns: Sequence[str],
    target_spec: TargetSpec,
    shards: int,
) -> Iterator[pa.RecordBatch]:
    """The wire holds the columns, the label and then `fold_by`."""
    counter, width, label = Tally(columns, target_spec), len(columns), target_spec.label
    for cells in wire.split_all(batches):
        labels: Any = cells[width]
        if target_spec.classes is None:
            labels = finite_labels(parsed_numbers(labels, label), label)
        for found in counter.add(Labelled(cells[:width], labels, cells[width + 1 :])):
            yield _deal_out(found, target_spec, shards)
    for found in counter.flush():
        yield _deal_out(found, target_spec, shards)


def reduce(
    batches: Iterable[pa.RecordBatch], target_spec: TargetSpec, quota: float
) -> Iterator[pa.RecordBatch]:
    """Send the combinations with most rows: `quota` for each shard, and a margin for chance."""
    reducer, shards = Reducer(target_spec), set()
    for batch in filter(len, batches):
        shards.update(batch.column(0).unique().to_pylist())
        reducer.add(np.frombuffer(bytes_of(batch.column(1)), entry_layout(target_spec)))
        for keys in keys_in(pa.Table.from_batches([batch])):
            reducer.add(keys)
    if not shards:
        return
    share = quota * len(shards)
    cells, found, floor = reducer.total(int(share + 8 * share**0.5) + 100)
    yield _rows(np.array([floor]), pa.array([b""]))
    for start in range(0, len(cells), _RESULT_RECORDS):
        yield _rows(np.array([floor]), pa.array([cells[start : start + _RESULT_RECORDS].tobytes()]))
    for keys in found:
        yield _rows(np.full(len(keys.keys), floor), keys=keys)


def keys_in(rows: pa.Table) -> Iterator[Keys]:
    keyed = rows.select(["column", "key"]).filter(pc.is_valid(rows["column"]))
    for column in keyed["column"].unique().to_pylist():
        yield Keys(column, as_list(keyed["key"].filter(pc.equal(keyed["column"], column))))


def _deal_out(found: Records | Keys, target_spec: TargetSpec, shards: int) -> pa.RecordBatch:
    """A key goes to the shard that its own combination goes to."""
    if isinstance(found, Keys):
        cells = np.zeros(len(found.keys), entry_layout(target_spec))
        cells["group"], cells["members"][:, 0] = 1 + found.column, key_hashes(found.keys)
        return _rows(shards_of(combination_hashes(cells), shards), keys=found)
    shard = shards_of(combination_hashes(found), shards)
    as_bytes = found.view(f"V{found.itemsize}")  # Which numpy moves much faster than fields.
    return _rows(*cut(as_bytes[np.argsort(shard, kind="stable")], np.bincount(shard), BLOB_RECORDS))


def _rows(shard: Any, records: pa.Array | None = None, keys: Keys | None = None) -> pa.RecordBatch:
    size = len(shard)
    return pa.RecordBatch.from_pydict(
        {
            "shard": shard.astype(np.int32),
            "records": pa.repeat(b"", size) if records is None else records,
            "column": pa.repeat(pa.scalar(keys and keys.column, pa.int32()), size),
            "key": pa.array(keys.keys, pa.string()) if keys else pa.nulls(size, pa.string()),
        }
    )
