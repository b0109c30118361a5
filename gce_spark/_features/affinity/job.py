"""Sum a label over values and over pairs in one pass, as a job for any frame.

Rows are mapped as for statistics. Reducers add up the pairs' entries, and send every one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._features.affinity.sums import PairSums, add_entries
from gce_spark._features.statistics.job import SumLabels, keys_in
from gce_spark._features.statistics.kernel import Records, Reduced, Reducer, entry_layout
from gce_spark._features.statistics.sums import TargetSpec
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import key_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.row_format import bytes_of
from gce_spark._values.vocabulary import Cross, Vocabulary
from gce_spark._workers.job import Batches, fill_batch, quota_of
from gce_spark.errors import SettingsError

_OF_PAIRS = -1  # as the `shard` of a reducer's blob of entries
_RESULT_RECORDS = 1 << 16


class Collected(NamedTuple):
    values: Reduced
    entries: list[Records]  # of the pairs

    @property
    def rows(self) -> int:
        return self.values.rows


@dataclass(frozen=True)
class SumPairs:
    title = "Summing labels by pair"
    schema = SumLabels.schema

    labels: SumLabels  # whose crosses end with the pairs
    max_sums: int

    @property
    def columns(self) -> list[str]:
        return self.labels.columns

    @property
    def raw(self) -> list[int]:
        return self.labels.raw

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]:
        return self.labels.map(chunks, shards)

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]:
        spec, own = self.labels.target_spec, set()
        values, pairs = Reducer(spec), Reducer(spec)
        for batch in filter(len, batches):
            own.update(batch.column(0).unique().to_pylist())
            records = np.frombuffer(bytes_of(batch.column(1)), entry_layout(spec))
            groups = records["group"]
            is_pair = (groups > len(self.labels.categories)) & (groups < len(spec.groups))
            values.add(records.compress(~is_pair))
            pairs.add(records.compress(is_pair))
            for keys in keys_in(pa.Table.from_batches([batch])):
                values.add(keys)
        if not own:
            return
        entries = pairs.merge_entries()
        if len(entries) > quota_of(self.max_sums, len(own), shards):  # Before the driver has them.
            raise self._too_many()
        yield from self.labels.send(values.total(spec.budget))
        for start in range(0, len(entries), _RESULT_RECORDS):
            blob = entries[start : start + _RESULT_RECORDS].tobytes()
            yield fill_batch(self.schema, np.array([_OF_PAIRS]), records=[blob])

    def collect(self, reduced: pa.Table) -> Collected:
        layout, entries = entry_layout(self.labels.target_spec), []
        for batch in reduced.to_batches():
            for at in np.flatnonzero(batch.column(0).to_numpy() == _OF_PAIRS).tolist():
                entries.append(np.frombuffer(batch.column(1)[at].as_buffer(), layout))
        if sum(map(len, entries)) > self.max_sums:
            raise self._too_many()
        others = reduced.filter(pc.not_equal(reduced["shard"], _OF_PAIRS))
        return Collected(self.labels.collect(others), entries)

    def _too_many(self) -> SettingsError:
        return SettingsError(
            f"Affinity needs over {self.max_sums:,} label sums of these rows on the driver. Name "
            "fewer pairs in --affinity-pairs, or raise max_affinity_sums."
        )


def assign_pair_nodes(
    entries: Sequence[Records], spec: TargetSpec, vocabularies: Sequence[Vocabulary]
) -> dict[Cross, PairSums]:
    """From the keys' hashes to their nodes. Entries of a rare value are dropped."""
    indexes = [pd.Index(key_hashes(as_list(v.keys[: v.rare]))) for v in vocabularies]

    def with_nodes(records: Records, pair: Cross) -> PairSums:
        first, second = (
            indexes[column].get_indexer(records["members"][:, at]).astype(np.int32)
            for at, column in enumerate(pair)
        )
        slots = np.divmod(records["slot"], 1 if spec.classes is None else spec.slots)
        folds, classes = (part.astype(np.uint8) for part in slots)
        totals = records["sum"] if spec.classes is None else np.zeros(len(records))
        found = PairSums(first, second, folds, classes, records["rows"], totals)
        return found.take((first >= 0) & (second >= 0))

    found: dict[Cross, list[PairSums]] = {pair: [] for pair in spec.groups if len(pair) == 2}
    for records in entries:
        numbers = np.ascontiguousarray(records["group"])
        for pair, parts in found.items():
            parts.append(with_nodes(records.compress(numbers == spec.groups.index(pair)), pair))
    return {pair: add_entries(found.pop(pair)) for pair in list(found)}
