"""The two passes over events: one finds their periods and classes, and one sums them."""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._features.temporal.events import (
    combination_hashes,
    fingerprint_rows,
    hash_keys,
    read_events,
)
from gce_spark._features.temporal.ledger import Ledger
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.sums import Combinations, Sums
from gce_spark._features.temporal.timeline import Entries
from gce_spark._values.cells import Cells
from gce_spark._values.classes import MOST_CLASSES
from gce_spark._values.keys import as_list
from gce_spark._values.numbers import parsed_numbers
from gce_spark._values.row_format import bytes_of
from gce_spark._values.vocabulary import Doubles, check_lengths, text_array
from gce_spark._workers.broadcast import pack
from gce_spark._workers.job import Batches, fill_batch, partition, quota_of, shards_of

_MOST_LABELS = 10 * MOST_CLASSES  # that are sent, since a class may have several spellings


@dataclass(frozen=True)
class _OnEvents:
    spec: TemporalSpec

    @property
    def columns(self) -> list[str]:
        return self.spec.event_columns

    @property
    def raw(self) -> list[int]:
        return self.spec.raw


class PeriodSummary(NamedTuple):
    ledger: Ledger
    labels: list[str]  # the keys of classes, or a numeric label's least and greatest value

    @property
    def rows(self) -> int:
        return int(self.ledger.rows.sum())


class SurveyPeriods(_OnEvents):
    title = "Finding periods"
    # A row is a line of the ledger, or else one of the label's keys.
    schema = pa.schema(
        {"shard": pa.int32(), **dict.fromkeys(Ledger._fields, pa.int64()), "label": pa.string()}
    )

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]:
        width = len(self.spec.columns)
        for cells in chunks:
            periods = self.spec.clock.known_periods(cells[width])
            ledger = Ledger(
                periods, np.ones(len(periods), np.int64), fingerprint_rows(self.spec, cells)
            )
            labels = self._labels(cells[width + 1]) if self.spec.label else []
            yield from self._rows(PeriodSummary(ledger.by_period(), labels))

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]:
        return self._rows(self.collect(pa.Table.from_batches(list(batches), self.schema)))

    def collect(self, reduced: pa.Table) -> PeriodSummary:
        lines = reduced.filter(pc.is_null(reduced["label"]))
        periods, rows, fingerprints = (lines[name].to_numpy() for name in Ledger._fields)
        ledger = Ledger(periods, rows, fingerprints.view(np.uint64))
        labels = as_list(reduced["label"].drop_null().unique())
        if self.spec.classes is None:
            labels = _extremes(np.array(labels, float))
        return PeriodSummary(ledger.by_period(), labels)

    def _labels(self, cells: Cells) -> list[str]:
        if self.spec.classes is None:
            return _extremes(parsed_numbers(cells, str(self.spec.label)))
        return cells.present_keys()

    def _rows(self, found: PeriodSummary) -> Iterator[pa.RecordBatch]:
        lines = {name: part.view(np.int64) for name, part in found.ledger._asdict().items()}
        labels = sorted(found.labels)[:_MOST_LABELS]
        yield fill_batch(self.schema, np.zeros(len(found.ledger.rows)), **lines)
        yield fill_batch(self.schema, np.zeros(len(labels)), label=labels)


class Summed(NamedTuple):
    sums: Sums
    keys: list[pa.Array]
    rows: int  # that were read, summed or not


@dataclass(frozen=True)
class SumEvents(_OnEvents):
    title = "Summing events"
    # A row is a blob of a cross's records, or a column's key. From a reducer, a blob is its sums.
    # A row with neither says in `number` how many rows a task has read.
    schema = pa.schema(
        {"shard": pa.int32(), "number": pa.int32(), "blob": pa.binary(), "key": pa.string()}
    )

    last: int  # the latest period
    budget: int
    charted: tuple[int, ...] = ()
    left_out: tuple[int, ...] = ()  # periods

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]:
        spec = self.spec
        for cells in chunks:
            events = read_events(spec, cells)
            yield fill_batch(self.schema, np.zeros(1), number=[len(events.periods)])
            if self.left_out:
                events = events.take(~np.isin(events.periods, self.left_out))
            for at, name in enumerate(spec.columns):
                keys = cells[at].present_keys()
                check_lengths(name, text_array(keys))
                homes = shards_of(hash_keys(name, keys), shards)
                yield fill_batch(self.schema, homes, number=np.full(len(keys), at), key=keys)
            for number, cross in enumerate(spec.crosses):
                rows, sums = events.sum_by(cross)
                values, records = events.values[:, rows], np.empty(len(rows), self._layout(number))
                records["members"][:, : len(cross)] = values[list(cross)].T
                records["period"], records["sums"] = events.periods[rows], sums
                shard, blobs = partition(
                    records, shards_of(combination_hashes(values, cross), shards)
                )
                yield fill_batch(self.schema, shard, number=np.full(len(shard), number), blob=blobs)

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]:
        spec, own, blobs = self.spec, set(), defaultdict[int, list[Any]](list)
        keys = [set[str]() for _ in spec.columns]
        for batch in filter(len, batches):
            own.update(batch["shard"].unique().to_pylist())
            yield batch.filter(pc.and_(pc.is_null(batch["blob"]), pc.is_null(batch["key"])))
            for number, found in _by_number(batch, "key"):
                keys[number].update(as_list(found))
            for number, found in _by_number(batch, "blob"):
                blobs[number].append(bytes_of(found))
        quota, sums = quota_of(self.budget, len(own), shards), Sums.empty(spec)
        for number in sorted(blobs):
            found = self._sums(
                number, np.frombuffer(b"".join(blobs.pop(number)), self._layout(number))
            )
            sums = Sums.join([sums, found]).prune(spec, self.last, quota)
        yield fill_batch(self.schema, np.zeros(1), number=[0], blob=[pack(sums).data])
        for at, (name, seen) in enumerate(zip(spec.columns, map(list, keys), strict=True)):
            is_held = pd.Index(hash_keys(name, seen)).isin(sums.combinations.hashes)
            held = pa.array(seen, pa.string()).filter(pa.array(is_held))
            yield fill_batch(
                self.schema, np.zeros(len(held)), number=np.full(len(held), at), key=held
            )

    def collect(self, reduced: pa.Table) -> Summed:
        spec, keys = self.spec, dict(_by_number(reduced, "key"))
        parts = [pickle.loads(blob.as_buffer()) for blob in reduced["blob"].drop_null()]
        every = Sums.join([Sums.empty(spec), *parts])
        del parts
        sums = Sums(every.combinations, every.closed.add_up(), every.open.add_up())
        counts = reduced.filter(pc.and_(pc.is_null(reduced["blob"]), pc.is_null(reduced["key"])))
        return Summed(
            sums.prune(spec, self.last, self.budget),
            [
                text_array([*as_list(keys.get(at, text_array([]))), None])
                for at in range(len(spec.columns))
            ],
            pc.sum(counts["number"]).as_py() or 0,
        )

    def _layout(self, number: int) -> np.dtype[np.void]:
        members = ("members", "<u8", (len(self.spec.crosses[number]),))
        return np.dtype([members, ("period", "<i8"), ("sums", "<f8", (self.spec.slots,))])

    def _sums(self, number: int, records: np.ndarray) -> Sums:
        members = records["members"]
        hashes = members.sum(axis=1, dtype=np.uint64)
        distinct, first = np.unique(hashes, return_index=True)
        padded = np.pad(members[first], [(0, 0), (0, 3 - members.shape[1])])
        combinations = Combinations(distinct, np.full(len(first), number, np.int32), padded)
        own = Entries(hashes, records["period"].copy(), records["sums"].copy())
        found = Sums.empty(self.spec)._replace(combinations=combinations, open=own)
        return found.close(self.spec, self.last, self.charted)


def _extremes(numbers: Doubles) -> list[str]:
    known = numbers[~np.isnan(numbers)]
    return list({repr(float(known.min())), repr(float(known.max()))}) if len(known) else []


def _by_number(rows: pa.Table | pa.RecordBatch, column: str) -> Iterator[tuple[int, pa.Array]]:
    rows = rows.filter(pc.is_valid(rows[column]))
    for number in rows["number"].unique().to_pylist():
        yield number, rows[column].filter(pc.equal(rows["number"], number))
