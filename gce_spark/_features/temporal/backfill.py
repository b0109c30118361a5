"""What executors run to give any rows their features from a log of events.

    events ──sum by combination and period──┐
                                            ├─ by combination: answer ──┐
    rows ──ask for combination and period───┘                           ├─ by block: assemble
    rows ───────────────────────────────────────────────────────────────┘

A row's features depend only on its values and its period. So an answer goes by those, to the block
of rows that asked for it, and rows need no ids that a retried task would have to repeat. A hot
combination is summed before the shuffle, and the questions about it are answered as they stream by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._features.temporal.events import (
    combination_hashes,
    distinct_rows,
    hash_values,
    read_events,
    tags_of,
)
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.timeline import Entries, Timeline, accumulate
from gce_spark._model.block import Matrix
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import Hashes
from gce_spark._values.numbers import Decimals, Edges, assign_bins
from gce_spark._values.vocabulary import Ints
from gce_spark._workers.encoding import CHANGED
from gce_spark._workers.job import shards_of
from gce_spark._workers.lookup_join import Partitioned
from gce_spark.errors import DataCheckError

_QUESTION = np.dtype([("hash", "<u8"), ("period", "<i8"), ("block", "<u2")])


@dataclass(frozen=True)
class Backfill:
    spec: TemporalSpec
    edges: Mapping[str, Edges]  # of the columns that are binned
    decimals: Decimals

    @property
    def event_columns(self) -> tuple[list[str], list[int]]:
        return self.spec.event_columns, self.spec.raw

    @property
    def row_columns(self) -> tuple[list[str], list[int]]:
        return [*self.spec.columns, self.spec.clock.column], self.spec.raw[:1]

    @property
    def records_per_row(self) -> int:
        return len(self.spec.crosses) - 1

    @property
    def row_bytes(self) -> int:
        return 4 * len(self.spec.feature_ends) * self.records_per_row

    @property
    def event_bytes(self) -> int:
        return 8 * self.spec.slots * (2 + len(self.spec.half_lives)) * self.records_per_row

    def sum_events(self, cells: list[Cells], shards: int) -> Iterator[Partitioned]:
        events = read_events(self.spec, self._binned(cells))
        for cross in self.spec.crosses[1:]:
            rows, sums = events.sum_by(cross)
            hashes = combination_hashes(events.values, cross)[rows]
            records = np.empty(len(rows), self._entry)
            records["hash"], records["period"], records["sums"] = hashes, events.periods[rows], sums
            yield records, shards_of(hashes, shards)

    def ask(
        self, cells: list[Cells], blocks: NDArray[np.integer], shards: int
    ) -> Iterator[Partitioned]:
        salt = blocks.astype(np.uint64) * np.uint64(0xD1B54A32D192ED03)
        for hashes, periods in self._combinations(cells):
            rows = distinct_rows(tags_of(hashes, periods) + salt)[1]
            records = np.empty(len(rows), _QUESTION)
            records["hash"], records["period"] = hashes[rows], periods[rows]
            records["block"] = blocks[rows]
            yield records, shards_of(hashes[rows], shards)

    def answer(self, summed: bytes, questions: Iterable[bytes]) -> Iterator[Partitioned]:
        """For the combinations of one shard."""
        found = np.frombuffer(summed, self._entry)
        entries = Entries(*(found[name].copy() for name in ("hash", "period", "sums")))
        timeline = Timeline(self.spec, accumulate(self.spec, entries))
        for data in questions:
            asked = np.frombuffer(data, _QUESTION)
            order = np.argsort(asked["hash"])  # In order, the searches stay in the CPU's cache.
            hashes, periods, blocks = (asked[name][order] for name in ("hash", "period", "block"))
            records = np.empty(len(asked), self._answer)
            records["tag"], records["floats"] = (
                tags_of(hashes, periods),
                timeline.features(hashes, periods),
            )
            yield records, blocks

    def assembler(self, answers: bytes) -> Callable[[list[Cells]], Matrix]:
        """For the rows of one block."""
        found = np.frombuffer(answers, self._answer)
        tags, floats = pa.array(found["tag"].copy()), np.ascontiguousarray(found["floats"])

        def assemble(cells: list[Cells]) -> Matrix:
            wanted = np.column_stack([tags_of(*own) for own in self._combinations(cells)])
            places = pc.index_in(wanted.ravel(), tags)
            if places.null_count:
                raise DataCheckError(CHANGED)
            return floats.take(places.to_numpy(), axis=0).reshape(len(wanted), -1)

        return assemble

    def _binned(self, cells: list[Cells]) -> list[Cells]:
        binned = list(cells)
        for name, edges in self.edges.items():
            at = self.spec.columns.index(name)
            binned[at] = cells[at]._replace(keys=assign_bins(cells[at].keys, edges, name))
        return binned

    def _combinations(self, cells: list[Cells]) -> Iterator[tuple[Hashes, Ints]]:
        values = hash_values(self.spec.columns, self._binned(cells))
        periods = self.spec.clock.known_periods(cells[-1])
        return ((combination_hashes(values, cross), periods) for cross in self.spec.crosses[1:])

    @property
    def _entry(self) -> np.dtype[np.void]:
        return np.dtype([("hash", "<u8"), ("period", "<i8"), ("sums", "<f8", (self.spec.slots,))])

    @property
    def _answer(self) -> np.dtype[np.void]:
        return np.dtype([("tag", "<u8"), ("floats", "<f4", (len(self.spec.feature_ends),))])
