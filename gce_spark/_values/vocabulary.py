"""A column's nodes: which values get one, and in what order."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, as_list, find_respellings, usual_spelling
from gce_spark._values.numbers import Edges, assign_bins
from gce_spark.errors import InputError

MAX_COLUMNS = 1_000
MAX_NODES = 10_000_000
MAX_VALUE_BYTES = 10_000
# Folded values are remembered, up to this many a column, to tell rare from unseen later.
REMEMBERED = 100_000

_DERIVED = ("index", "_respelled")

Ints = NDArray[np.int64]
Doubles = NDArray[np.float64]
Cross = tuple[int, ...]  # a column, a pair or a triple, by positions among the columns


class Limits(NamedTuple):
    min_count: int
    max_values: int
    max_pairs: int


def text_array(keys: Iterable[Key]) -> pa.Array:
    return pa.array(keys, pa.large_string())


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """Nodes are numbered from 0: the values, then missing, then rare, where those exist.

    Position `len(vocabulary)`, just past them, stands for every cell that has no node.
    """

    name: str
    values: pa.Array
    counts: Ints  # cells, for each node
    has_missing: bool = False
    has_rare: bool = False
    folded: pa.Array = field(default_factory=lambda: text_array([]))
    is_bag: bool = False  # whether its cells are arrays
    edges: Edges | None = None  # of the bins, if its cells are numbers

    def __len__(self) -> int:
        return len(self.counts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _DERIVED}

    @property
    def missing(self) -> int:
        return len(self.values) if self.has_missing else len(self)

    @property
    def rare(self) -> int:
        return len(self) - 1 if self.has_rare else len(self)

    @property
    def kinds(self) -> list[str]:
        special = ["missing"] * self.has_missing + ["rare"] * self.has_rare
        return ["value"] * len(self.values) + special

    @property
    def keys(self) -> pa.Array:
        """The key of each node; null for missing and rare."""
        special = pa.nulls(len(self) - len(self.values), self.values.type)
        return pa.concat_arrays([self.values, special])

    @cached_property
    def index(self) -> dict[Key, int]:
        index: dict[Key, int] = dict.fromkeys(as_list(self.folded), self.rare)
        index.update(zip(as_list(self.values), range(len(self.values)), strict=True))
        index[None] = self.missing
        return index

    @cached_property
    def _respelled(self) -> dict[Key, int]:
        return dict(
            reversed(list(find_respellings(self.values)))
        )  # The most frequent spelling wins.

    def node(self, key: Key) -> int:
        """The node of a key, under any spelling of it, or else `len(self)`."""
        node = self.index.get(key)
        if node is None and self.edges is not None:
            return self.index.get(assign_bins([key], self.edges, self.name)[0], len(self))
        if node is None:
            key = usual_spelling(key)
            node = self.index.get(key, self._respelled.get(key, len(self)))
        return node

    def find(self, keys: Sequence[Key], default: int | None = None) -> NDArray[np.int32]:
        """`node` for each key. With a `default`, as in counting, only exact keys are found."""
        absent = repeat(-1 if default is None else default)
        nodes = np.fromiter(map(self.index.get, keys, absent), np.int32, len(keys))
        missed = np.flatnonzero(nodes < 0).tolist()
        if self.edges is None:
            nodes[missed] = [self.node(keys[at]) for at in missed]
        elif missed:
            numbers = [None if str(keys[at]).startswith("(") else keys[at] for at in missed]
            found = self.find(assign_bins(numbers, self.edges, self.name), len(self))
            nodes[missed] = np.where([key is None for key in numbers], len(self), found)
        return nodes

    def nodes(self, cells: Cells, default: int | None = None) -> NDArray[np.int32]:
        """The node of each row."""
        return self.find(cells.keys, default)[cells.codes]

    def with_values(self, values: pa.Array, counts: Ints) -> Vocabulary:
        """New values come after the old ones, and before missing and rare."""
        grown = replace(
            self,
            values=pa.concat_arrays([self.values, values]),
            counts=np.insert(self.counts, len(self.values), counts),
        )
        return grown.remembering(self.folded)

    def remembering(self, folded: pa.Array) -> Vocabulary:
        """The same nodes, with those of `folded` that are not values remembered as rare."""
        others = folded.filter(pc.invert(pc.is_in(folded, self.values)))
        return replace(self, folded=pa.concat_arrays([others[:REMEMBERED]]))


@dataclass(frozen=True, eq=False)
class Columnar:
    """What counts and models share: a vocabulary for each column, numbered as one graph."""

    vocabularies: tuple[Vocabulary, ...]

    @property
    def columns(self) -> list[str]:
        return [vocabulary.name for vocabulary in self.vocabularies]

    @property
    def sizes(self) -> dict[str, int]:
        return {vocabulary.name: len(vocabulary) for vocabulary in self.vocabularies}

    @property
    def bags(self) -> list[str]:
        return [vocabulary.name for vocabulary in self.vocabularies if vocabulary.is_bag]

    @cached_property
    def offsets(self) -> Ints:
        return offsets_of(self.vocabularies)


def build_vocabulary(
    name: str, keys: pa.Array, counts: Ints, rows: int, limits: Limits
) -> Vocabulary:
    """Give the most frequent values a node each, ties broken by key, and fold the rest.

    Keys may repeat, and null is missing. The least frequent may be left out: whatever of
    `rows` is not accounted for is rare.
    """
    tally = pa.table({"key": keys.cast(pa.large_string()), "n": counts})
    missing = pc.sum(tally["n"].filter(pc.is_null(tally["key"]))).as_py() or 0
    tally = tally.drop_null().group_by("key").aggregate([("n", "sum")])
    tally = tally.filter(pc.greater(tally["n_sum"], 0))
    tally = tally.sort_by([("n_sum", "descending"), ("key", "ascending")])
    ranked, totals = tally["key"].combine_chunks(), tally["n_sum"].to_numpy()
    check_lengths(name, ranked)
    kept = min(limits.max_values, int(np.count_nonzero(totals >= limits.min_count)))
    rare = rows - missing - int(totals[:kept].sum())
    # Copies, since a slice would keep and pickle the whole of its parent.
    values, folded = (pa.concat_arrays([p]) for p in (ranked[:kept], ranked[kept:][:REMEMBERED]))
    node_counts = np.append(totals[:kept], np.array([n for n in (missing, rare) if n], np.int64))
    return Vocabulary(name, values, node_counts, missing > 0, rare > 0, folded)


def vocabulary_of(name: str, cells: Cells, limits: Limits) -> Vocabulary:
    counts = np.bincount(cells.codes, minlength=len(cells.keys))
    vocabulary = build_vocabulary(name, text_array(cells.keys), counts, len(cells.codes), limits)
    return replace(vocabulary, is_bag=cells.starts is not None)


def offsets_of(vocabularies: Iterable[Vocabulary]) -> Ints:
    """Where each column's nodes start in the whole graph; last, the number of nodes."""
    return np.cumsum([0, *map(len, vocabularies)], dtype=np.int64)


def check_lengths(name: str, keys: pa.Array) -> None:
    longest = pc.max(pc.binary_length(keys)).as_py() or 0
    if longest > MAX_VALUE_BYTES:
        raise InputError(
            f"Column {name!r} holds a value of {longest:,} bytes; the limit is "
            f"{MAX_VALUE_BYTES:,}. If it is free text, leave it out or hash it first."
        )


def check_size(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(
            f"The columns hold more than {MAX_NODES:,} values, which is the limit. "
            "Lower max_values, raise min_count, or embed fewer columns at once."
        )


def renumbering(old: Vocabulary, new: Vocabulary, *, any_spelling: bool = False) -> Ints:
    """The node in `new` of each node in `old`. Values that `new` lacks become rare."""
    special = [new.missing] * old.has_missing + [new.rare] * old.has_rare
    found = new.find(as_list(old.values), None if any_spelling else new.rare)
    return np.append(np.minimum(found, new.rare), np.array(special, np.int64))


def nodes_in(old: Vocabulary, new: Vocabulary) -> Ints:
    """The node in `old` of each node of `new`, or `len(old)`."""
    special = [old.missing] * new.has_missing + [old.rare] * new.has_rare
    return np.append(old.find(as_list(new.values)), np.array(special, np.int64))


def content_id(vocabularies: Iterable[Vocabulary], arrays: Iterable[NDArray[Any]]) -> str:
    """No library's version, and no file format, has a say in it."""
    digest = hashlib.sha256()
    for v in vocabularies:
        described = [v.name, v.has_missing, v.has_rare, as_list(v.values), as_list(v.folded)]
        described += [v.is_bag, v.edges] if v.is_bag or v.edges is not None else []
        digest.update(json.dumps(described).encode())
        digest.update(v.counts.tobytes())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]
