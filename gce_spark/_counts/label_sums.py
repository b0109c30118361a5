"""The label, summed for each cell of each group and each fold. Such sums add up over tables.

A group is a column, a pair or a triple, and a cell is one combination of its values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.classes import find_classes, list_classes, sort_classes
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Ints, Vocabulary, renumbering
from gce_spark.errors import InputError

MOST_CLASSES = 100
_MOST_WITNESSES = 1_600

Group = tuple[int, ...]  # positions among the columns
Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Supervision:
    """What is summed, and how."""

    label: str
    classes: tuple[str, ...] | None  # in order; None for a regression
    fold_by: tuple[str, ...]  # If there are none, folds are a hash of the row's categories.
    groups: tuple[Group, ...]  # first the empty one, whose only cell is the whole table
    max_cells: int
    automatic: bool = False  # whether the groups were chosen for the user
    exact_folds: bool = False  # Release 0.1.0 hashed keys as they were spelled.

    @property
    def slots(self) -> int:
        """The sums of a cell and fold: each class's rows, or else the rows and their total."""
        return len(self.classes or ()) if self.classes is not None else 2

    @property
    def budget(self) -> int:
        """A cell of many classes takes the room of several."""
        return max(1, self.max_cells * 2 // max(2, self.slots))


class GroupSums(NamedTuple):
    nodes: NDArray[np.int32]  # [cells, the group's columns], in order
    rows: Ints  # with a label or without
    sums: Doubles  # [cells, folds, slots]
    squares: Doubles  # of a regression's labels

    def take(self, which: NDArray[Any]) -> GroupSums:
        return GroupSums(*(part[which] for part in self))


@dataclass(frozen=True, eq=False)
class LabelSums:
    supervision: Supervision
    groups: tuple[GroupSums, ...]
    fold_values: tuple[int, ...]  # the few lowest hashes of `fold_by`, to tell if it has enough
    floor: int = 1  # Cells of fewer rows were dropped, to stay within the budget.
    # For the lowest hashes of `fold_by` in each recent batch, "hash:a hash of its rows".
    witnesses: tuple[str, ...] = ()

    @property
    def cells(self) -> int:
        return sum(len(group.rows) for group in self.groups[1:])

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """For a hash, without the last bits of a sum of floats, which depend on its order."""
        return [
            array
            for group in self.groups
            for array in (group.nodes, group.rows, group.sums.astype(np.float32))
        ]

    def emptied(self) -> LabelSums:
        """No rows, but the same classes and groups."""
        nothing = tuple(group.take(np.zeros(0, int)) for group in self.groups)
        return replace(self, groups=nothing, fold_values=(), floor=1, witnesses=())


def floor_within(rows: Ints, budget: int) -> int:
    """The fewest rows that a cell must have, so that at most `budget` cells do."""
    return 1 if len(rows) <= budget else int(np.partition(rows, -budget - 1)[-budget - 1]) + 1


def cell_codes(nodes: Sequence[NDArray[Any]], sizes: Sequence[int]) -> Ints:
    """One number for each combination of nodes, in their order."""
    codes = np.zeros(1, np.int64)
    for column, size in zip(nodes, sizes, strict=True):
        codes = codes * size + column
    return codes


def in_order(group: GroupSums) -> GroupSums:
    """Each cell once, sorted by its nodes."""
    nodes = group.nodes
    order = np.lexsort(nodes.T[::-1]) if nodes.shape[1] else np.arange(len(nodes))
    group = group.take(order)
    starts = np.flatnonzero(np.append(True, (np.diff(group.nodes, axis=0) != 0).any(axis=1)))
    if len(starts) >= len(nodes):
        return group
    return GroupSums(group.nodes[starts], *(np.add.reduceat(part, starts) for part in group[1:]))


def add_sums(
    parts: Sequence[tuple[LabelSums, Sequence[Vocabulary]]],
    vocabularies: Sequence[Vocabulary],
    max_cells: int | None = None,
) -> LabelSums:
    """The sums of the groups that all parts have, numbered as `vocabularies` are."""
    first = parts[0][0].supervision
    for sums, _ in parts[1:]:
        _check_alike(first, sums.supervision)
    named = {name for sums, _ in parts for name in sums.supervision.classes or ()}
    classes = list_classes(named, first.classes or ())
    moved = [_renumbered(*part, vocabularies, classes) for part in parts]
    shared = [group for group in moved[0] if all(group in part for part in moved)]
    supervision = replace(
        first,
        classes=None if first.classes is None else classes,
        exact_folds=any(sums.supervision.exact_folds for sums, _ in parts),
        groups=tuple(sorted(shared, key=lambda group: (len(group), group))),
        max_cells=max_cells or max(sums.supervision.max_cells for sums, _ in parts),
    )
    groups = [
        in_order(
            GroupSums(*map(np.concatenate, zip(*(part.pop(group) for part in moved), strict=True)))
        )
        for group in supervision.groups
    ]
    floor = floor_within(np.concatenate([group.rows for group in groups[1:]]), supervision.budget)
    return LabelSums(
        supervision,
        (groups[0], *(group.take(group.rows >= floor) for group in groups[1:])),
        tuple(sorted({value for sums, _ in parts for value in sums.fold_values})[:FOLDS]),
        max(floor, *(sums.floor for sums, _ in parts)),
        tuple(witness for sums, _ in parts for witness in sums.witnesses)[-_MOST_WITNESSES:],
    )


def with_sorted_classes(sums: LabelSums) -> LabelSums:
    """Counts of release 0.1.0 have classes that are numbers in the order of their text."""
    supervision = sums.supervision
    if (
        not supervision.classes
        or (classes := sort_classes(supervision.classes)) == supervision.classes
    ):
        return sums
    order = list(map(supervision.classes.index, classes))
    groups = tuple(group._replace(sums=group.sums[:, :, order]) for group in sums.groups)
    return replace(sums, supervision=replace(supervision, classes=classes), groups=groups)


def _check_alike(a: Supervision, b: Supervision) -> None:
    def described(s: Supervision) -> str:
        task = "regression" if s.classes is None else "classification"
        return (
            f"{task} of {s.label!r}, folded by {', '.join(sorted(s.fold_by)) or 'the categories'}"
        )

    if described(a).lower() != described(b).lower():
        raise InputError(
            f"Label sums cannot be added up: {described(a)}, against {described(b)}. "
            "Count every part with the same label, task and fold_by."
        )


def _renumbered(
    sums: LabelSums, old: Sequence[Vocabulary], new: Sequence[Vocabulary], classes: tuple[str, ...]
) -> dict[Group, GroupSums]:
    """Cells of a value that has no node in `new` are dropped."""
    position = {v.name.lower(): at for at, v in enumerate(new)}
    targets = [position[v.name.lower()] for v in old]
    moves = [renumbering(v, new[at], any_spelling=True) for v, at in zip(old, targets, strict=True)]
    found = {}
    for group, cells in zip(sums.supervision.groups, sums.groups, strict=True):
        nodes, kept = np.empty_like(cells.nodes), np.ones(len(cells.rows), bool)
        for at, was in enumerate(np.argsort([targets[column] for column in group])):
            nodes[:, at] = moves[group[was]][cells.nodes[:, was]]
            kept &= nodes[:, at] < new[targets[group[was]]].rare
        totals = cells.sums
        if sums.supervision.classes not in (None, classes):
            totals = np.zeros((len(nodes), FOLDS, len(classes)))
            for own, at in enumerate(find_classes(sums.supervision.classes or (), classes)):
                totals[:, :, at] += cells.sums[:, :, own]
        moved = cells._replace(nodes=nodes, sums=totals).take(kept)
        found[tuple(sorted(targets[column] for column in group))] = moved
    return found
