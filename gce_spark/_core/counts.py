"""Counts: the co-occurrence graph of a table."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from gce_spark._core import formats, names, storage
from gce_spark._core.cells import Cells
from gce_spark._core.kernel import count_pairs
from gce_spark._core.keys import as_list, key_of
from gce_spark._core.pairs import Accumulator, Pairs, ordered, pruned, summed
from gce_spark._core.vocabulary import (
    Ints,
    Limits,
    Vocabulary,
    check_size,
    fold,
    offsets_of,
    text_array,
    vocabulary_of,
)
from gce_spark.errors import DataCheckError, InputError

BLOCK_CELLS = 12_000_000  # Rows are counted in blocks of about this many cells.


class Counts:
    """How often each value occurs, and how often two values share a row.

    Get one from `gce_spark.count` or `gce_spark.load`; the constructor is private.
    """

    def __init__(
        self, vocabularies: Sequence[Vocabulary], pairs: Pairs, info: Mapping[str, Any]
    ) -> None:
        self._vocabularies = tuple(vocabularies)
        self._offsets = offsets_of(vocabularies)
        self._pairs = pairs
        self._info = dict(info)

    @property
    def columns(self) -> list[str]:
        return [vocabulary.name for vocabulary in self._vocabularies]

    @property
    def rows(self) -> int:
        return int(self._vocabularies[0].counts.sum())

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each column."""
        return {vocabulary.name: len(vocabulary) for vocabulary in self._vocabularies}

    @property
    def n_pairs(self) -> int:
        return self._pairs.size

    @property
    def dropped_share(self) -> float:
        """The share of all co-occurrences that pruning to `max_pairs` dropped."""
        whole = total_count(self.rows, len(self.columns))
        return (whole - int(self._pairs.counts.sum())) / max(whole, 1)

    @property
    def info(self) -> dict[str, Any]:
        """The settings and the source, as the manifest records them."""
        return dict(self._info)

    @cached_property
    def id(self) -> str:
        """A hash of the content."""
        return formats.content_id(self._vocabularies, self._pairs)

    def pair(self, a: tuple[str, Any], b: tuple[str, Any]) -> int:
        """The number of rows that hold both (column, value) pairs.

        None is the missing node, and a folded value gives the rare node's count.
        """
        first, second = self._node(*a), self._node(*b)
        if first is None or second is None:
            return 0
        if first == second:
            return int(self._node_counts[first])
        code = min(first, second) << 32 | max(first, second)
        at = int(np.searchsorted(self._pairs.codes, code))
        return int(self._pairs.counts[at]) if code in self._pairs.codes[at : at + 1] else 0

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a folder. Different counts there are refused unless `overwrite` is set."""
        tables = {
            "nodes": formats.nodes_table(self._vocabularies),
            "pairs": formats.pairs_table(self._pairs),
        }
        fields = {"id": self.id, "columns": self.columns, "info": self._info}
        storage.write(path, "counts", fields, tables, overwrite=overwrite)

    def __repr__(self) -> str:
        return (
            f"Counts(rows={self.rows:,}, columns={len(self.columns)}, "
            f"values={self._offsets[-1]:,}, pairs={self.n_pairs:,})"
        )

    @classmethod
    def _restore(cls, manifest: dict[str, Any], tables: dict[str, pa.Table]) -> Counts:
        vocabularies = formats.read_nodes(tables["nodes"], manifest["columns"])
        return cls(vocabularies, formats.read_pairs(tables["pairs"]), manifest["info"])

    @cached_property
    def _node_counts(self) -> Ints:
        return np.concatenate([vocabulary.counts for vocabulary in self._vocabularies])

    def _node(self, column: str, value: Any) -> int | None:
        at = names.position(column, self.columns)
        vocabulary = self._vocabularies[at]
        node = vocabulary.index.get(key_of(value, column), len(vocabulary))
        return int(self._offsets[at]) + node if node < len(vocabulary) else None


def total_count(rows: int, columns: int) -> int:
    """What the pair counts of a table add up to."""
    return rows * columns * (columns - 1) // 2


def check_total(counted: int, vocabularies: Sequence[Vocabulary]) -> None:
    """The pass that counted pairs must have seen the rows of the pass that counted values."""
    if counted != total_count(int(vocabularies[0].counts.sum()), len(vocabularies)):
        raise DataCheckError(
            "The input changed between two passes over it. Read a fixed version, as "
            "gce.read does with Delta, and keep rand() and limit() out of the frame."
        )


def no_rows() -> InputError:
    return InputError("The input has no rows. Check the path and the filter (--where).")


def count_cells(
    columns: Sequence[str], cells: Sequence[Cells], limits: Limits
) -> tuple[list[Vocabulary], Pairs]:
    """Count a table that is in memory."""
    rows = len(cells[0].codes)
    if not rows:
        raise no_rows()
    vocabularies = [
        vocabulary_of(name, column, limits) for name, column in zip(columns, cells, strict=True)
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    nodes = [v.nodes(column, v.rare) for v, column in zip(vocabularies, cells, strict=True)]
    total, step = Accumulator(), BLOCK_CELLS // len(columns)
    for start in range(0, rows, step):
        for pairs in count_pairs([column[start : start + step] for column in nodes], offsets):
            total.add(pairs)
    return vocabularies, pruned(total.total(), vocabularies, limits.max_pairs)


def add_counts(parts: Sequence[Counts], limits: Limits) -> tuple[list[Vocabulary], Pairs]:
    """The counts of the union of tables. What a part folded or pruned stays so."""
    columns = parts[0].columns
    for part in parts[1:]:
        if sorted(map(str.lower, part.columns)) != sorted(map(str.lower, columns)):
            raise InputError(
                f"Counts of different columns cannot be summed: {names.listing(columns)} against "
                f"{names.listing(part.columns)}. Count every part with the same columns."
            )
    rows = sum(part.rows for part in parts)
    vocabularies = [
        _union([p._vocabularies[names.position(c, p.columns)] for p in parts], rows, limits)
        for c in columns
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    total = summed([])
    for part in parts:
        places = [names.position(name, columns) for name in part.columns]
        node = np.concatenate(
            [
                offsets[at] + renumbering(old, vocabularies[at])
                for old, at in zip(part._vocabularies, places, strict=True)
            ]
        )
        pairs = part._pairs
        total = summed([total, ordered(node[pairs.first], node[pairs.second], pairs.counts)])
    return vocabularies, pruned(total, vocabularies, limits.max_pairs)


def renumbering(old: Vocabulary, new: Vocabulary) -> Ints:
    """The node in `new` of each node in `old`. Values that `new` lacks become rare."""
    special = [new.missing] * old.has_missing + [new.rare] * old.has_rare
    return np.append(new.find(as_list(old.values), new.rare), np.array(special, np.int64))


def _union(parts: Sequence[Vocabulary], rows: int, limits: Limits) -> Vocabulary:
    counted = [len(part) - part.has_rare for part in parts]
    keys = pa.concat_arrays([part.keys[:n] for part, n in zip(parts, counted, strict=True)])
    counts = np.concatenate([part.counts[:n] for part, n in zip(parts, counted, strict=True)])
    union = fold(parts[0].name, keys, counts, rows, limits)
    folded = {key for part in (union, *parts) for key in as_list(part.folded)}
    return union.remembering(text_array(sorted(folded)))
