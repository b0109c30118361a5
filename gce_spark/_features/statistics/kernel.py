"""Sum a label over combinations in one pass, with no vocabulary: each goes by its keys' hashes.

An `EntryCounter` turns rows into entries, a `Reducer` adds those up, and `assign_nodes` gives them
nodes. pandas runs one of each. Spark runs many, with a shuffle between.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import run_starts
from gce_spark._features.statistics.sums import (
    CrossSums,
    LabelSums,
    TargetSpec,
    combination_codes,
    floor_within,
    in_order,
)
from gce_spark._values.cells import Cells
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import FOLDS, Hashes, folds_of, key_hashes, mix_hashes, row_hashes
from gce_spark._values.keys import Key, as_list
from gce_spark._values.vocabulary import (
    Doubles,
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    check_lengths,
    check_size,
    text_array,
)

Records = NDArray[np.void]

NEW_CLASS = -1  # in place of a column, for a label that is none of the classes that were expected
_FOLD_VALUES = 0xFFFF  # in place of a cross, for the lowest hashes of `fold_by`
_WITNESSES = 16  # as many of those hashes are kept
_BLOCK_ROWS, _BLOCK_CELLS = 1_000_000, 16_000_000
_SLACK = 2_000_000
_CELL = [("members", "<u8", (3,)), ("group", "<u2"), ("rows", "<i8")]


def entry_layout(target_spec: TargetSpec) -> np.dtype[np.void]:
    """A combination's rows of one fold and class. The last slot is for rows with no label."""
    totals = [("sum", "<f8"), ("squares", "<f8")] * (target_spec.classes is None)
    return np.dtype([*_CELL, ("slot", "<u2"), *totals])


def combination_layout(target_spec: TargetSpec) -> np.dtype[np.void]:
    return np.dtype([*_CELL, ("squares", "<f8"), ("sums", "<f8", (FOLDS, target_spec.slots))])


def combination_hashes(records: Records) -> Hashes:
    return mix_hashes([records["group"], *records["members"].T])


class Labelled(NamedTuple):
    """Some rows."""

    columns: Sequence[Cells]
    labels: Cells | Doubles  # classes, or numbers with NaN for missing
    fold_by: Sequence[Cells]


class Keys(NamedTuple):
    column: int
    keys: list[Key]


class EntryCounter:
    """Numbers keys as it meets them, and starts afresh with each block of rows."""

    def __init__(self, columns: Sequence[str], target_spec: TargetSpec) -> None:
        self._columns, self._target_spec = columns, target_spec
        self._block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // len(columns))
        self._reset()

    def _reset(self) -> None:
        self._ids: list[dict[Key, int]] = [defaultdict(count().__next__) for _ in self._columns]
        self._nodes: list[NDArray[np.int32]] = []
        self._slots: list[Ints] = []
        self._numbers: list[Doubles] = []
        self._lowest = np.zeros(0, np.uint64)  # hashes of `fold_by`
        self._contents: dict[int, int] = defaultdict(int)  # for each, a hash of its rows

    def add(self, rows: Labelled) -> Iterator[Records | Keys]:
        nodes = np.empty((len(self._ids), len(rows.columns[0].codes)), np.int32)
        for at, (ids, cells) in enumerate(zip(self._ids, rows.columns, strict=True)):
            found = np.fromiter(map(ids.__getitem__, cells.keys), np.int32, len(cells.keys))
            nodes[at] = found[cells.codes]
        hashes = row_hashes(rows.fold_by or rows.columns, exact_keys=self._target_spec.exact_folds)
        self._note_witnesses(rows, hashes)
        if isinstance(rows.labels, Cells):
            keys, width = rows.labels.keys, self._target_spec.slots
            classes = find_classes(keys, self._target_spec.classes or ())[rows.labels.codes]
            new = {keys[code] for code in np.unique(rows.labels.codes[classes < 0])} - {None}
            if new:
                yield Keys(NEW_CLASS, list(new))
            slots = np.where(classes < 0, FOLDS * width, folds_of(hashes) * width + classes)
        else:
            slots = np.where(np.isnan(rows.labels), FOLDS, folds_of(hashes))
            # At float32's precision, sums of a few thousand are exact, in whichever order.
            self._numbers.append(np.nan_to_num(rows.labels).astype(np.float32).astype(np.float64))
        self._nodes.append(nodes)
        self._slots.append(slots)
        if sum(map(len, self._slots)) >= self._block_rows:
            yield from self.flush()

    def _note_witnesses(self, rows: Labelled, hashes: Hashes) -> None:
        lower = hashes[hashes < self._lowest[-1]] if len(self._lowest) == _WITNESSES else hashes
        known = np.sort(np.concatenate([self._lowest, lower]))  # `union1d` is many times slower.
        self._lowest = known[run_starts(known)[:_WITNESSES]]
        if not (rows.fold_by and len(hashes)):
            return
        chosen = np.flatnonzero(hashes <= self._lowest[-1])

        def take(cells: Cells) -> Cells:
            used, codes = np.unique(cells.codes[chosen], return_inverse=True)
            return Cells(codes, [cells.keys[code] for code in used.tolist()])

        if isinstance(rows.labels, Cells):
            labels = row_hashes([take(rows.labels)])
        else:
            labels = (np.nan_to_num(rows.labels[chosen]).astype(np.float32) + 0).view(np.uint32)
        contents = mix_hashes([row_hashes(list(map(take, rows.columns))), labels]) >> np.uint64(40)
        for value in np.unique(hashes[chosen]):
            self._contents[int(value)] += int(contents[hashes[chosen] == value].sum())

    def flush(self) -> Iterator[Records | Keys]:
        if not self._nodes:
            return
        nodes, slots = np.hstack(self._nodes), np.concatenate(self._slots)
        numbers = np.concatenate(self._numbers) if self._numbers else None
        keys, lowest = [list(ids) for ids in self._ids], self._lowest
        contents = [self._contents[value] for value in lowest.tolist()]
        self._reset()
        for at, name in enumerate(self._columns):
            check_lengths(name, text_array(keys[at]))
            yield Keys(at, keys[at])
        hashes, layout = list(map(key_hashes, keys)), entry_layout(self._target_spec)
        for number, cross in enumerate(self._target_spec.groups):
            entries = _entries(
                [nodes[at] for at in cross], [hashes[at] for at in cross], slots, numbers, layout
            )
            entries["group"] = number
            yield entries
        witnesses = np.zeros(len(lowest), layout)
        witnesses["group"], witnesses["members"][:, 0] = _FOLD_VALUES, lowest
        witnesses["rows"] = contents  # They add up over blocks just as rows do.
        yield witnesses


def _entries(
    nodes: list[NDArray[np.int32]],
    hashes: list[Hashes],
    slots: Ints,
    numbers: Doubles | None,
    layout: np.dtype[np.void],
) -> Records:
    # Three columns of a million keys, and the slots, would not fit one word.
    sizes, names = [*map(len, hashes), int(slots.max()) + 1], None
    if math.prod(sizes) >= 2**63:
        names, both = np.unique(combination_codes(nodes[:2], sizes[:2]), return_inverse=True)
        codes = combination_codes([both, nodes[2], slots], [len(names), *sizes[2:]])
    else:
        codes = combination_codes([*nodes, slots], sizes)
    if math.prod(sizes) <= 4 * len(codes):
        rows = np.bincount(codes)
        found, which = np.flatnonzero(rows), codes
        rows, chosen = rows[found], found
    elif numbers is None:
        codes.sort()
        starts = run_starts(codes)
        found, rows = codes[starts], np.diff(starts, append=len(codes))
    else:
        found, which, rows = np.unique(codes, return_inverse=True, return_counts=True)
        chosen = np.arange(len(found))
    entries = np.zeros(len(found), layout)
    entries["rows"] = rows
    if numbers is not None:
        entries["sum"] = np.bincount(which, numbers)[chosen]
        entries["squares"] = np.bincount(which, numbers**2)[chosen]
    found, entries["slot"] = np.divmod(found, sizes[-1])
    for at in reversed(range(len(nodes))):
        found, member = np.divmod(found, sizes[at])
        entries["members"][:, at] = hashes[at][member]
        if names is not None and at == 2:
            found = names[found]
    return entries


class Reduced(NamedTuple):
    cells: Records
    keys: list[Keys]  # of the combinations of single columns, and new classes
    floor: int

    @property
    def rows(self) -> int:
        return int(self.cells["rows"][self.cells["group"] == 0].sum())


class Reducer:
    """Adds entries up, in memory that follows the distinct ones."""

    def __init__(self, target_spec: TargetSpec) -> None:
        self._target_spec = target_spec
        self._parts: list[Records] = [np.zeros(0, entry_layout(target_spec))]
        self._keys: dict[int, set[Key]] = defaultdict(set)
        self._room = 2 * _SLACK

    def add(self, part: Records | Keys) -> None:
        if isinstance(part, Keys):
            self._keys[part.column].update(part.keys)
            return
        self._parts.append(part)
        self._room -= len(part)
        if self._room < 0:
            self.merge_entries()

    def merge_entries(self) -> Records:
        """All the entries so far, each once."""
        entries = self._pop_all()
        order, starts = _runs(mix_hashes([combination_hashes(entries), entries["slot"]]))
        merged = entries.take(order[starts])  # Indexing would copy them field by field.
        for name in {"rows", "sum", "squares"} & set(entries.dtype.names or ()):
            merged[name] = np.add.reduceat(entries[name][order], starts)
        self._parts, self._room = [merged], max(_SLACK, len(merged))
        return merged

    def total(self, budget: int) -> Reduced:
        """The combinations that have most rows, `budget` of them or fewer."""
        entries, target_spec = self._pop_all(), self._target_spec
        order, starts = _runs(combination_hashes(entries))
        rows = np.add.reduceat(entries["rows"][order], starts)
        exempt = np.isin(entries["group"][order[starts]], (0, _FOLD_VALUES))
        floor = floor_within(rows[~exempt], budget)
        kept = exempt | (rows >= floor)
        cells = np.zeros(np.count_nonzero(kept), combination_layout(target_spec))
        for name in ("members", "group"):
            cells[name] = entries[name][order[starts[kept]]]
        cells["rows"] = rows[kept]

        place = np.empty(len(entries), np.int64)
        place[order] = np.repeat(
            np.where(kept, kept.cumsum() - 1, -1), np.diff(starts, append=len(order))
        )
        width = FOLDS if target_spec.classes is None else FOLDS * target_spec.slots
        used = (place >= 0) & (entries["slot"] < width)
        bins = place[used] * width + entries["slot"][used]

        def summed(name: str) -> NDArray[Any]:
            return np.bincount(bins, entries[name][used], len(cells) * width).reshape(
                len(cells), width
            )

        if target_spec.classes is None:
            cells["sums"][:, :, 0], cells["sums"][:, :, 1] = summed("rows"), summed("sum")
            cells["squares"] = summed("squares").sum(axis=1)
        else:
            cells["sums"] = summed("rows").reshape(cells["sums"].shape)
        return Reduced(cells, [self._keys_among(cells, column) for column in self._keys], floor)

    def _keys_among(self, cells: Records, column: int) -> Keys:
        keys = list(self._keys[column])
        if column == NEW_CLASS:
            return Keys(column, keys)
        alive = pd.Index(key_hashes(keys)).isin(cells["members"][cells["group"] == 1 + column, 0])
        return Keys(column, [keys[at] for at in np.flatnonzero(alive).tolist()])

    def _pop_all(self) -> Records:
        parts, self._parts = self._parts, []
        return joined_records(parts, parts[0].dtype)


def joined_records(parts: Sequence[Any], layout: np.dtype[np.void]) -> Records:
    """As bytes: numpy would copy records field by field."""
    buffers: Any = (part.view(np.uint8) if isinstance(part, np.ndarray) else part for part in parts)
    return np.frombuffer(b"".join(buffers), layout)


def _runs(hashes: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    order = np.argsort(hashes)
    return order, run_starts(hashes[order])


def assign_nodes(
    reduced: Reduced,
    columns: Sequence[str],
    target_spec: TargetSpec,
    limits: Limits,
    given: Sequence[Vocabulary] | None,
) -> tuple[list[Vocabulary], LabelSums]:
    """Without `given` vocabularies, they are made from the combinations of single columns."""
    cells = reduced.cells
    ordinary = ~np.isin(cells["group"], (0, _FOLD_VALUES))
    floor = max(reduced.floor, floor_within(cells["rows"][ordinary], target_spec.budget))
    order = np.flatnonzero(~ordinary | (cells["rows"] >= floor))
    order = order[np.argsort(cells["group"][order], kind="stable")]
    bounds = np.searchsorted(cells["group"][order], np.arange(1, len(target_spec.groups) + 1))
    *places, witnesses = np.split(order, bounds)
    rows = int(cells["rows"][places[0]].sum())
    vocabularies = list(given or ()) or [
        _vocabulary(name, cells[places[1 + at]], reduced.keys, at, rows, limits)
        for at, name in enumerate(columns)
    ]
    check_size(sum(map(len, vocabularies)))
    indexes = [pd.Index(key_hashes(as_list(v.keys[: v.rare]))) for v in vocabularies]
    groups = []
    for cross, place in zip(target_spec.groups, places, strict=True):
        nodes = np.empty((len(place), len(cross)), np.int32)
        for at, column in enumerate(cross):
            nodes[:, at] = indexes[column].get_indexer(cells["members"][place, at])
        known = (nodes >= 0).all(axis=1)
        parts = (cells[name][place[known]] for name in ("rows", "sums", "squares"))
        groups.append(in_order(CrossSums(nodes[known], *parts)))
    found = zip(
        cells["members"][witnesses, 0].tolist(), cells["rows"][witnesses].tolist(), strict=True
    )
    lowest = sorted(found)[:_WITNESSES]
    return vocabularies, LabelSums(
        target_spec,
        tuple(groups),
        tuple(value for value, _ in lowest[:FOLDS]),
        floor,
        tuple(f"{value:x}:{content:x}" for value, content in lowest if target_spec.fold_by),
    )


def _vocabulary(
    name: str, cells: Records, found: list[Keys], column: int, rows: int, limits: Limits
) -> Vocabulary:
    keys = [key for part in found if part.column == column for key in part.keys]
    place = pd.Index(key_hashes(keys)).get_indexer(cells["members"][:, 0])
    return build_vocabulary(
        name, text_array(keys).take(pa.array(place, pa.int64())), cells["rows"], rows, limits
    )
