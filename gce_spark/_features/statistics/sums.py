"""The label, summed for each combination of each cross and each fold. Such sums add up over tables.

A cross is a column, a pair or a triple, and a combination is one tuple of its values. Options and
stored files call them groups and cells.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._model.block import list_array
from gce_spark._values.classes import find_classes, list_classes, sort_classes
from gce_spark._values.hashing import FOLDS
from gce_spark._values.row_ids import UNNUMBERED, Numbering
from gce_spark._values.vocabulary import Cross, Doubles, Ints, Vocabulary, renumbering
from gce_spark.errors import InputError

_MOST_WITNESSES = 1_600


@dataclass(frozen=True)
class TargetSpec:
    """What is summed, and how. Its fields are stored under "supervision" by these names."""

    label: str
    classes: tuple[str, ...] | None  # in order; None for a regression
    fold_by: tuple[str, ...]  # If there are none, see `LabelSums.numbering`.
    groups: tuple[Cross, ...]  # first the empty one, whose only combination is the whole table
    max_cells: int
    automatic: bool = False  # whether the crosses were chosen for the user
    exact_folds: bool = False  # Format 1 hashed keys as they were spelled.

    @property
    def slots(self) -> int:
        """The sums in each fold: each class's rows, or else the rows and their total."""
        return len(self.classes or ()) if self.classes is not None else 2

    @property
    def budget(self) -> int:
        """A combination of many classes takes the room of several."""
        return max(1, self.max_cells * 2 // max(2, self.slots))


class CrossSums(NamedTuple):
    nodes: NDArray[np.int32]  # [combinations, the cross's columns], in order
    rows: Ints  # with a label or without
    sums: Doubles  # [combinations, folds, slots]
    squares: Doubles  # of a regression's labels

    def take(self, which: NDArray[Any]) -> CrossSums:
        return CrossSums(*(part[which] for part in self))


@dataclass(frozen=True, eq=False)
class LabelSums:
    target_spec: TargetSpec
    groups: tuple[CrossSums, ...]
    fold_values: tuple[int, ...]  # the few lowest hashes of `fold_by`, to tell if it has enough
    floor: int = 1  # Combinations of fewer rows were dropped, to stay within the budget.
    # For the lowest hashes of `fold_by` in each recent batch, "hash:a hash of its rows".
    witnesses: tuple[str, ...] = ()
    # Of rows without `fold_by`. Up to format 3, their folds were a hash of their categories.
    numbering: Numbering | None = None

    @property
    def folded_by(self) -> str:
        by_default = "the values and the label" if self.numbering else "the categories"
        return ", ".join(self.target_spec.fold_by) or by_default

    @property
    def cells(self) -> int:
        return sum(len(cross.rows) for cross in self.groups[1:])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """For a hash, without the last bits of a sum of floats, which depend on its order."""
        return [
            array
            for cross in self.groups
            for array in (cross.nodes, cross.rows, cross.sums.astype(np.float32))
        ]

    @property
    def is_pruned(self) -> bool:
        return self.floor > 1

    def stored(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        target_spec = asdict(self.target_spec)
        described = {
            "exact_folds": target_spec.pop("exact_folds"),
            "witnesses": " ".join(self.witnesses),
            "supervision": target_spec,
            "cells": [len(group.rows) for group in self.groups],
            "fold_values": list(map(str, self.fold_values)),
            "floor": self.floor,
            "numbering": self.numbering and self.numbering.stored(),
        }
        parts = (
            pa.table(
                {
                    "nodes": list_array(group.nodes),
                    "rows": group.rows,
                    "sums": list_array(
                        group.sums.reshape(len(group.rows), FOLDS * group.sums.shape[2])
                    ),
                    "squares": group.squares,
                }
            )
            for group in self.groups
        )
        return {"sums": described}, {"sums": pa.concat_tables(parts)}

    def empty_like(self) -> LabelSums:
        """No rows, but the same classes and crosses."""
        nothing = tuple(cross.take(np.zeros(0, int)) for cross in self.groups)
        numbering = self.numbering and self.numbering._replace(batches=())
        return replace(
            self, groups=nothing, fold_values=(), floor=1, witnesses=(), numbering=numbering
        )


def read_sums(fields: dict[str, Any], tables: dict[str, pa.Table]) -> LabelSums | None:
    if "sums" not in fields:
        return None
    described, left = fields["sums"], tables["sums"]
    given = described["supervision"]
    target_spec = replace(
        TargetSpec(**given),
        classes=None if given["classes"] is None else tuple(given["classes"]),
        exact_folds=described.get("exact_folds", True),
        fold_by=tuple(given["fold_by"]),
        groups=tuple(map(tuple, given["groups"])),
    )
    groups = []
    for group, size in zip(target_spec.groups, described["cells"], strict=True):
        rows, left = left[:size], left[size:]
        nodes, sums = (pc.list_flatten(rows[name]).to_numpy() for name in ("nodes", "sums"))
        groups.append(
            CrossSums(
                nodes.astype(np.int32, copy=False).reshape(size, len(group)),
                rows["rows"].to_numpy(),
                sums.reshape(size, FOLDS, target_spec.slots),
                rows["squares"].to_numpy(),
            )
        )
    fold_values = tuple(map(int, described["fold_values"]))
    witnesses = tuple(described.get("witnesses", "").split())
    numbering = Numbering.restored(given) if (given := described.get("numbering")) else None
    return LabelSums(
        target_spec, tuple(groups), fold_values, described["floor"], witnesses, numbering
    )


def floor_within(rows: Ints, budget: int) -> int:
    """The fewest rows that a combination must have, so that at most `budget` combinations do."""
    return 1 if len(rows) <= budget else int(np.partition(rows, -budget - 1)[-budget - 1]) + 1


def combination_codes(nodes: Sequence[NDArray[Any]], sizes: Sequence[int]) -> Ints:
    """One number for each combination of nodes, in their order."""
    codes = np.zeros(1, np.int64)
    for column, size in zip(nodes, sizes, strict=True):
        codes = codes * size + column
    return codes


def in_order(cross: CrossSums) -> CrossSums:
    """Each combination once, sorted by its nodes."""
    nodes = cross.nodes
    order = np.lexsort(nodes.T[::-1]) if nodes.shape[1] else np.arange(len(nodes))
    cross = cross.take(order)
    starts = np.flatnonzero(np.append(True, (np.diff(cross.nodes, axis=0) != 0).any(axis=1)))
    if len(starts) >= len(nodes):
        return cross
    return CrossSums(cross.nodes[starts], *(np.add.reduceat(part, starts) for part in cross[1:]))


def add_sums(
    parts: Sequence[tuple[LabelSums, Sequence[Vocabulary]]],
    vocabularies: Sequence[Vocabulary],
    max_cells: int | None = None,
) -> LabelSums:
    """The sums of the crosses that all parts have, numbered as `vocabularies` are."""
    first = parts[0][0].target_spec
    for sums, _ in parts[1:]:
        _check_alike(first, sums.target_spec)
    named = {name for sums, _ in parts for name in sums.target_spec.classes or ()}
    classes = list_classes(named, first.classes or ())
    moved = [_renumber(*part, vocabularies, classes) for part in parts]
    shared = [cross for cross in moved[0] if all(cross in part for part in moved)]
    target_spec = replace(
        first,
        classes=None if first.classes is None else classes,
        exact_folds=any(sums.target_spec.exact_folds for sums, _ in parts),
        groups=tuple(sorted(shared, key=lambda cross: (len(cross), cross))),
        max_cells=max_cells or max(sums.target_spec.max_cells for sums, _ in parts),
    )
    groups = [
        in_order(
            CrossSums(*map(np.concatenate, zip(*(part.pop(cross) for part in moved), strict=True)))
        )
        for cross in target_spec.groups
    ]
    floor = floor_within(np.concatenate([cross.rows for cross in groups[1:]]), target_spec.budget)
    return LabelSums(
        target_spec,
        (groups[0], *(cross.take(cross.rows >= floor) for cross in groups[1:])),
        tuple(sorted({value for sums, _ in parts for value in sums.fold_values})[:FOLDS]),
        max(floor, *(sums.floor for sums, _ in parts)),
        tuple(witness for sums, _ in parts for witness in sums.witnesses)[-_MOST_WITNESSES:],
        _join_numberings([sums.numbering for sums, _ in parts]),
    )


def _join_numberings(parts: Sequence[Numbering | None]) -> Numbering | None:
    batches = tuple(batch for part in parts for batch in (part.batches if part else [UNNUMBERED]))
    return next((part._replace(batches=batches) for part in parts if part), None)


def with_sorted_classes(sums: LabelSums) -> LabelSums:
    """Counts of format 1 have classes that are numbers in the order of their text."""
    target_spec = sums.target_spec
    if (
        not target_spec.classes
        or (classes := sort_classes(target_spec.classes)) == target_spec.classes
    ):
        return sums
    order = list(map(target_spec.classes.index, classes))
    groups = tuple(cross._replace(sums=cross.sums[:, :, order]) for cross in sums.groups)
    return replace(sums, target_spec=replace(target_spec, classes=classes), groups=groups)


def _check_alike(a: TargetSpec, b: TargetSpec) -> None:
    def described(s: TargetSpec) -> str:
        task = "regression" if s.classes is None else "classification"
        return f"{task} of {s.label!r}, with fold_by {', '.join(sorted(s.fold_by)) or 'unset'}"

    if described(a).lower() != described(b).lower():
        raise InputError(
            f"Label sums cannot be added up: {described(a)}, against {described(b)}. "
            "Count every part with the same label, task and fold_by."
        )


def _renumber(
    sums: LabelSums, old: Sequence[Vocabulary], new: Sequence[Vocabulary], classes: tuple[str, ...]
) -> dict[Cross, CrossSums]:
    """Combinations of a value that has no node in `new` are dropped."""
    position = {v.name.lower(): at for at, v in enumerate(new)}
    targets = [position[v.name.lower()] for v in old]
    moves = [renumbering(v, new[at], any_spelling=True) for v, at in zip(old, targets, strict=True)]
    found = {}
    for cross, combinations in zip(sums.target_spec.groups, sums.groups, strict=True):
        nodes, kept = np.empty_like(combinations.nodes), np.ones(len(combinations.rows), bool)
        for at, was in enumerate(np.argsort([targets[column] for column in cross])):
            nodes[:, at] = moves[cross[was]][combinations.nodes[:, was]]
            kept &= nodes[:, at] < new[targets[cross[was]]].rare
        totals = combinations.sums
        if sums.target_spec.classes not in (None, classes):
            totals = np.zeros((len(nodes), FOLDS, len(classes)))
            for own, at in enumerate(find_classes(sums.target_spec.classes or (), classes)):
                totals[:, :, at] += combinations.sums[:, :, own]
        moved = combinations._replace(nodes=nodes, sums=totals).take(kept)
        found[tuple(sorted(targets[column] for column in cross))] = moved
    return found
