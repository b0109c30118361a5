"""Sum a label over combinations in one pass, as a job for any frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._features.statistics.kernel import (
    EntryCounter,
    Keys,
    Labelled,
    Records,
    Reduced,
    Reducer,
    combination_hashes,
    combination_layout,
    entry_layout,
    joined_records,
)
from gce_spark._features.statistics.sums import TargetSpec
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import key_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.numbers import finite_labels, parsed_numbers
from gce_spark._values.row_format import bytes_of
from gce_spark._workers.job import Batches, partition, quota_of, shards_of

_RESULT_RECORDS = 1 << 14


@dataclass(frozen=True)
class SumLabels:
    title = "Summing labels"
    # A row is a blob of records, or else a column's key. From a reducer, `shard` is its floor.
    schema = pa.schema(
        {"shard": pa.int32(), "records": pa.binary(), "column": pa.int32(), "key": pa.string()}
    )

    categories: Sequence[str]
    target_spec: TargetSpec
    id_columns: Sequence[str]

    @property
    def columns(self) -> list[str]:
        return [*self.categories, self.target_spec.label, *self.id_columns]

    @property
    def raw(self) -> list[int]:
        return [len(self.categories)] * (self.target_spec.classes is None)

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]:
        target_spec, width = self.target_spec, len(self.categories)
        counter, label = EntryCounter(self.categories, target_spec), target_spec.label
        for cells in chunks:
            labels: Any = cells[width]
            if target_spec.classes is None:
                labels = finite_labels(parsed_numbers(labels, label), label)
            for found in counter.add(Labelled(cells[:width], labels, cells[width + 1 :])):
                yield _partition(found, target_spec, shards)
        for found in counter.flush():
            yield _partition(found, target_spec, shards)

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]:
        """Send the combinations that have most rows."""
        reducer, own = Reducer(self.target_spec), set()
        for batch in filter(len, batches):
            own.update(batch.column(0).unique().to_pylist())
            reducer.add(np.frombuffer(bytes_of(batch.column(1)), entry_layout(self.target_spec)))
            for keys in keys_in(pa.Table.from_batches([batch])):
                reducer.add(keys)
        if own:
            yield from self.send(reducer.total(quota_of(self.target_spec.budget, len(own), shards)))

    def send(self, reduced: Reduced) -> Iterator[pa.RecordBatch]:
        cells, found, floor = reduced
        yield _rows(np.array([floor]), pa.array([b""]))
        for start in range(0, len(cells), _RESULT_RECORDS):
            blob = cells[start : start + _RESULT_RECORDS].tobytes()
            yield _rows(np.array([floor]), pa.array([blob]))
        for keys in found:
            yield _rows(np.full(len(keys.keys), floor), keys=keys)

    def collect(self, reduced: pa.Table) -> Reduced:
        blobs = [bytes_of(chunk) for chunk in reduced["records"].chunks if len(chunk)]
        cells = joined_records(blobs, combination_layout(self.target_spec))
        return Reduced(cells, list(keys_in(reduced)), pc.max(reduced["shard"]).as_py() or 1)


def keys_in(rows: pa.Table) -> Iterator[Keys]:
    keyed = rows.select(["column", "key"]).filter(pc.is_valid(rows["column"]))
    for column in keyed["column"].unique().to_pylist():
        yield Keys(column, as_list(keyed["key"].filter(pc.equal(keyed["column"], column))))


def _partition(found: Records | Keys, target_spec: TargetSpec, shards: int) -> pa.RecordBatch:
    """A key goes to the shard that its own combination goes to."""
    if isinstance(found, Keys):
        cells = np.zeros(len(found.keys), entry_layout(target_spec))
        cells["group"], cells["members"][:, 0] = 1 + found.column, key_hashes(found.keys)
        return _rows(shards_of(combination_hashes(cells), shards), keys=found)
    return _rows(*partition(found, shards_of(combination_hashes(found), shards)))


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
