"""Affinity's aggregate: the label summed for each value, and for every combination of some pairs.

Nearly all of a pair's combinations have one row, so they are kept as sparse entries. None is ever
dropped, since the rare ones are what affinity learns from.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import run_starts
from gce_spark._features.statistics.sums import LabelSums, combination_codes, read_sums
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross, Doubles, Ints, Vocabulary, renumbering


class PairSums(NamedTuple):
    """An entry for each combination, fold and class that has rows."""

    first: NDArray[np.int32]  # nodes
    second: NDArray[np.int32]
    folds: NDArray[np.uint8]  # FOLDS for rows without a label
    classes: NDArray[np.uint8]  # 0 for those, and in a regression
    rows: Ints
    totals: Doubles  # of a regression's labels; otherwise 0

    def take(self, which: NDArray[Any] | slice) -> PairSums:
        if not isinstance(which, slice) and which.dtype == bool:
            which = np.flatnonzero(which)  # Once, and not for each field.
        return PairSums._make(part[which] for part in self)

    def flip(self) -> PairSums:
        return self._replace(first=self.second, second=self.first)


NO_ENTRIES = PairSums._make(np.zeros(0, kind) for kind in ("i4", "i4", "u1", "u1", "i8", "f8"))


@dataclass(frozen=True, eq=False)
class AffinitySums(LabelSums):
    """Its `groups` are the whole table and the single columns."""

    pairs: Mapping[Cross, PairSums] = field(default_factory=dict)
    is_named: bool = False  # whether the user chose the pairs
    max_sums: int = 0  # the most entries that one pass over rows may collect
    is_optional: bool = False  # if nobody asked for affinity, which must then earn its place

    @property
    def arrays(self) -> list[NDArray[Any]]:
        found = super().arrays
        for pair, entries in self.pairs.items():
            found += [np.array(pair, np.int64), *entries[:-1], entries.totals.astype(np.float32)]
        return found

    @property
    def has_entries(self) -> bool:
        return any(len(entries.rows) for entries in self.pairs.values())

    def with_labels(self, labels: LabelSums, pairs: Mapping[Cross, PairSums]) -> AffinitySums:
        return join_sums(labels, pairs, self.is_named, self.max_sums, self.is_optional)

    def stored(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        described, tables = super().stored()
        described |= {
            "pairs": [list(pair) for pair in self.pairs],
            "entries": [len(entries.rows) for entries in self.pairs.values()],
            "named": self.is_named,
            "max_sums": self.max_sums,
            "optional": self.is_optional,
        }
        parts = [pa.table(entries._asdict()) for entries in (NO_ENTRIES, *self.pairs.values())]
        files = {"valuesums": tables["sums"], "pairsums": pa.concat_tables(parts)}
        return {"affinity": described}, files


def join_sums(
    labels: LabelSums,
    pairs: Mapping[Cross, PairSums],
    is_named: bool,
    max_sums: int,
    is_optional: bool,
) -> AffinitySums:
    own = {name: getattr(labels, name) for name in LabelSums.__dataclass_fields__}
    return AffinitySums(
        **own, pairs=pairs, is_named=is_named, max_sums=max_sums, is_optional=is_optional
    )


def read_affinity_sums(fields: dict[str, Any], tables: dict[str, pa.Table]) -> AffinitySums | None:
    if "affinity" not in fields:
        return None
    described, left, pairs = fields["affinity"], tables["pairsums"], {}
    labels = read_sums(described, {"sums": tables["valuesums"]})
    assert labels is not None
    for pair, size in zip(described["pairs"], described["entries"], strict=True):
        rows, left = left[:size], left[size:]
        pairs[tuple(pair)] = PairSums._make(rows[name].to_numpy() for name in PairSums._fields)
    return join_sums(
        labels, pairs, described["named"], described["max_sums"], described.get("optional", False)
    )


def add_entries(parts: Sequence[PairSums]) -> PairSums:
    """Each entry once, sorted by its nodes, fold and class."""
    entries = PairSums._make(map(np.concatenate, zip(NO_ENTRIES, *parts, strict=True)))
    if not len(entries.rows):
        return entries
    codes = combination_codes(entries[:4], [int(key.max()) + 1 for key in entries[:4]])
    order = np.argsort(codes)
    entries, starts = entries.take(order), run_starts(codes[order])
    if len(starts) == len(order):
        return entries
    rows, totals = (np.add.reduceat(part, starts) for part in (entries.rows, entries.totals))
    return entries.take(starts)._replace(rows=rows, totals=totals)


def add_pairs(
    parts: Sequence[tuple[AffinitySums, Sequence[Vocabulary]]],
    vocabularies: Sequence[Vocabulary],
    classes: tuple[str, ...] | None,
) -> dict[Cross, PairSums]:
    """The entries of the pairs that all parts have, numbered as `vocabularies` are."""
    moved = [_renumber(*part, vocabularies, classes) for part in parts]
    shared = sorted(pair for pair in moved[0] if all(pair in part for part in moved))
    return {pair: add_entries([part.pop(pair) for part in moved]) for pair in shared}


def _renumber(
    sums: AffinitySums,
    old: Sequence[Vocabulary],
    new: Sequence[Vocabulary],
    classes: tuple[str, ...] | None,
) -> dict[Cross, PairSums]:
    """Entries of a value that has no node in `new` are dropped."""
    position = {v.name.lower(): at for at, v in enumerate(new)}
    targets = [position[v.name.lower()] for v in old]
    moves = [
        renumbering(v, new[at], any_spelling=True).astype(np.int32)
        for v, at in zip(old, targets, strict=True)
    ]
    own, found = sums.target_spec.classes, dict[Cross, PairSums]()
    codes = (find_classes(own, classes) if own and classes else np.zeros(1)).astype(np.uint8)
    for (a, b), entries in sums.pairs.items():
        first, second = moves[a][entries.first], moves[b][entries.second]
        a, b = targets[a], targets[b]
        is_labelled = entries.folds < FOLDS
        moved = entries._replace(
            first=first, second=second, classes=codes[entries.classes] * is_labelled
        ).take((first < new[a].rare) & (second < new[b].rare))
        found[min(a, b), max(a, b)] = moved if a < b else moved.flip()
    return found
