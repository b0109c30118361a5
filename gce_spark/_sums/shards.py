"""One cross's sums at any size: runs of shards, which lie in memory or in files.

Nothing here is ever changed. New rows add a run, and the sums are those of all runs together, so a
new version of a model shares the shards of the last. A shard holds a range of a run's keys. Keys
are hashes, so every range is as full as any other, and is a fair sample of the combinations.
"""

from __future__ import annotations

import hashlib
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gce_spark._sums.table import KEY_SPACE, Table, concatenate, key_ranges
from gce_spark._values.hashing import Hashes
from gce_spark.errors import StorageError

_SHARD_FLOATS = 1 << 19
RANGE_FLOATS = 8_000_000  # that one process adds up at a time
_SAMPLE_FLOATS = 1_500_000


def weight_of(entries: int, lanes: int) -> int:
    """About how many floats they take in memory, with their keys and slots."""
    return entries * (lanes + 3)


def digest_of(data: Any) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


@dataclass(frozen=True, eq=False)
class File:
    """A Parquet file of shards, which Spark reads as rows and others at their offsets."""

    folder: str  # the model's, as `name_of` spells it
    name: str
    size: int
    sha256: str
    address: str  # for Spark
    path: str | None  # if it is on this machine
    open: Callable[[], pa.NativeFile] | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("open", "mapped")}

    @cached_property
    def mapped(self) -> pa.Buffer:
        """It stays readable even if the file is deleted."""
        with pa.memory_map(self.path) as file:
            return file.read_buffer()

    @property
    def is_gone(self) -> bool:
        return self.path is not None and not os.path.exists(self.path)


class Place(NamedTuple):
    file: File
    offset: int
    length: int
    row: int  # its number in the file

    def read(self, *, mapped: bool = False) -> Any:
        file = self.file
        try:
            if file.path and (mapped or file.is_gone or not file.open):
                return file.mapped[self.offset : self.offset + self.length]
            with file.open() as source:  # type: ignore[misc]
                return source.read_at(self.length, self.offset)
        except OSError as error:
            raise StorageError(f"Cannot read {file.address}: {error}. Load it again.") from error


@dataclass(frozen=True, eq=False)
class Shard:
    first: int  # key
    last: int
    low: int  # slot
    high: int
    keys: int
    entries: int
    lanes: int
    digest: str
    data: bytes | Place = field(repr=False)

    @classmethod
    def of(cls, data: bytes) -> Shard:
        table = Table.from_bytes(data, in_place=True)
        bounds = table.keys[0], table.keys[-1], table.slots.min(), table.slots.max()
        sizes = len(table.keys), table.size, table.lanes
        return cls(*map(int, (*bounds, *sizes)), digest_of(data), data)  # type: ignore[call-arg, arg-type]

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "searched"}

    @property
    def weight(self) -> int:
        return weight_of(self.entries, self.lanes)

    @property
    def file(self) -> File | None:
        return self.data.file if isinstance(self.data, Place) else None

    def read(self, *, mapped: bool = False) -> Any:
        if not isinstance(self.data, Place):
            return self.data
        if digest_of(data := self.data.read(mapped=mapped)) != self.digest:
            raise damaged_error(self.data.file.address)
        return data

    @cached_property
    def searched(self) -> Table:
        return Table.from_bytes(self.read(mapped=True), in_place=True)

    def in_memory(self) -> Shard:
        return replace(self, data=bytes(self.read())) if self.file else self


def damaged_error(address: str) -> StorageError:
    return StorageError(
        f"{address} is damaged: it does not match its checksum. Restore it, or build it again."
    )


def locate_shards(content: bytes, shards: Iterable[bytes]) -> Iterator[int]:
    """Where each lies in a file that holds them in this order."""
    offset = 0
    for data in shards:
        if (offset := content.find(data, offset)) < 0:
            raise StorageError(
                "This Spark compresses or encrypts every Parquet file. Turn that off."
            )
        yield offset
        offset += len(data)


def cut(table: Table) -> Iterator[bytes]:
    """As the bytes of shards."""
    step = max(1, _SHARD_FLOATS // weight_of(1, table.lanes))
    bounds = table.starts.searchsorted(np.arange(0, table.size, step))
    for start, stop in pairwise(np.unique(np.append(bounds, len(table.keys))).tolist()):
        yield table.slice(start, stop).to_bytes()


Layer = tuple[Shard, ...]  # in the order of their keys, of which no two share one


def layer_of(table: Table) -> Layer:
    return tuple(map(Shard.of, cut(table)))


class Run(NamedTuple):
    """The sums of some rows.

    A run of periods is *closed* once they are old. Keys that have many of them then get a summary,
    which gives a later row what those entries would.
    """

    shards: Layer
    summarised: Layer = ()  # Formats before 4 kept a summary alone.
    summary: Layer = ()
    is_closed: bool = False

    @classmethod
    def of(cls, layers: Iterable[Iterable[Shard]], is_closed: bool) -> Run:
        shards, summarised, summary = map(tuple, layers)
        return cls(shards, summarised, summary, is_closed)

    @property
    def layers(self) -> tuple[Layer, Layer, Layer]:
        return self.shards, self.summarised, self.summary

    @property
    def every(self) -> Layer:
        return (*self.shards, *self.summarised, *self.summary)

    @property
    def weight(self) -> int:
        return sum(shard.weight for shard in (*self.shards, *self.summarised))

    @property
    def low(self) -> int:
        return min(shard.low for shard in self.every)

    @property
    def high(self) -> int:
        return max(shard.high for shard in self.every)

    @property
    def is_whole(self) -> bool:
        return bool(self.summarised) or not self.summary


@dataclass(frozen=True, eq=False)
class Layers:
    """Tables that add up to a cross's sums, none of which need fit in memory."""

    layers: tuple[Layer, ...]
    lanes: int

    @property
    def shards(self) -> list[Shard]:
        return [shard for layer in self.layers for shard in layer]

    @cached_property
    def entries(self) -> int:
        return sum(shard.entries for shard in self.shards)

    @cached_property
    def weight(self) -> int:
        return sum(shard.weight for shard in self.shards)

    def fetch(self, keys: Hashes) -> list[Table]:
        """The entries of these keys, which are distinct and in order."""
        found = [Table.empty(self.lanes)]
        for layer, firsts in zip(self.layers, self._firsts, strict=True):
            bounds = [*keys.searchsorted(np.array(firsts, np.uint64)).tolist(), len(keys)]
            pieces = [
                shard.searched.take(places[places >= 0])
                for shard, (start, stop) in zip(layer, pairwise(bounds), strict=True)
                if start < stop
                for places in [shard.searched.find(keys[start:stop])]
            ]
            found += [concatenate(pieces)] if pieces else []
        return found

    def fetch_one(self, key: int) -> Iterator[tuple[int, Table, slice]]:
        """The same for one key: each layer's number, a table, and the key's entries in that."""
        for at, firsts in enumerate(self._firsts):
            table = self.layers[at][max(0, bisect_right(firsts, key) - 1)].searched
            if entries := table.entries_of(key):
                yield at, table, entries

    def read(self, low: int = 0, high: int = KEY_SPACE - 1) -> list[Table]:
        """With their names."""
        pieces = (
            [Table.from_bytes(s.read()) for s in layer if s.first <= high and s.last >= low]
            for layer in self.layers
        )
        found = [concatenate(own).between(low, high) for own in pieces if own]
        return found or [Table.empty(self.lanes)]

    def scan(self) -> Iterator[list[Table]]:
        """All of them, a range of keys at a time."""
        return (self.read(*bounds) for bounds in key_ranges(self.weight // RANGE_FLOATS + 1))

    def sample(self) -> tuple[list[Table], int]:
        """The entries of one in so many keys: of all, if there are few."""
        count = self.weight // _SAMPLE_FLOATS + 1
        return self.read(0, KEY_SPACE // count - 1), count

    def count_keys(self) -> int:
        """An estimate, if they are many and may be in several layers."""
        if len(self.layers) < 2:
            return sum(shard.keys for shard in self.shards)
        tables, count = self.sample()
        keys = np.sort(np.concatenate([table.keys for table in tables]))
        return count * (len(keys) - int(np.count_nonzero(keys[1:] == keys[:-1])))

    @cached_property
    def _firsts(self) -> list[list[int]]:
        return [[shard.first for shard in layer] for layer in self.layers]


@dataclass(frozen=True, eq=False)
class Sums:
    runs: tuple[Run, ...]
    lanes: int

    @classmethod
    def of(cls, table: Table) -> Sums:
        return cls((), table.lanes).plus([Run(layer_of(table))])

    def plus(self, runs: Sequence[Run]) -> Sums:
        return replace(self, runs=(*self.runs, *(run for run in runs if run.every)))

    def seen_from(self, slot: float = np.inf) -> Layers:
        """For rows that see all entries up to this slot, and maybe more. Summaries serve them."""
        layers = (
            layer
            for run in self.runs
            for layer in (run.shards, run.summary if run.high <= slot else run.summarised)
        )
        return Layers(tuple(filter(None, layers)), self.lanes)

    @property
    def apart(self) -> Layers:
        """Every slot's own entries."""
        return self.seen_from(-np.inf)

    @cached_property
    def summarised_to(self) -> float:
        return max((run.high for run in self.runs if run.summary), default=-np.inf)

    @cached_property
    def lost_to(self) -> float:
        """The last slot of which there is only a summary."""
        return max((run.high for run in self.runs if not run.is_whole), default=-np.inf)

    def with_shards(self, change: Callable[[Shard], Shard]) -> Sums:
        runs = (Run.of((map(change, own) for own in r.layers), r.is_closed) for r in self.runs)
        return replace(self, runs=tuple(runs))
