"""From rows to entries. A combination goes by a hash of its keys, and needs no vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.timeline import Entries, Timeline, accumulate
from gce_spark._values.cells import Cells
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import Hashes, key_hashes, mix_hashes, row_hashes
from gce_spark._values.keys import Key, usual_spellings
from gce_spark._values.numbers import parsed_numbers
from gce_spark._values.vocabulary import Cross, Doubles, Ints
from gce_spark.errors import InputError

_PERIOD_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Events(NamedTuple):
    """Some rows, of which each array has one entry for each."""

    values: Hashes  # [columns, rows]
    periods: Ints
    sums: Doubles  # [slots, rows]

    def take(self, which: NDArray[np.bool_]) -> Events:
        return Events(self.values[:, which], self.periods[which], self.sums[:, which])

    def sum_by(self, cross: Cross) -> tuple[NDArray[np.intp], Doubles]:
        """For each combination and period: one of its rows, and its sums [entries, slots]."""
        hashes = combination_hashes(self.values, cross)
        codes, rows = distinct_rows(tags_of(hashes, self.periods))
        return rows, np.column_stack([np.bincount(codes, slot, len(rows)) for slot in self.sums])


@lru_cache(maxsize=4_096)
def column_factor(name: str) -> int:
    return int(key_hashes([name.lower()])[0]) | 1


def hash_keys(name: str, keys: Sequence[Key]) -> Hashes:
    """Under their usual spelling, so that a value is the same in every kind of frame."""
    return key_hashes(usual_spellings(keys)) * np.uint64(column_factor(name))


def hash_values(names: Sequence[str], columns: Sequence[Cells]) -> Hashes:
    """[columns, rows]"""
    return np.array([hash_keys(n, c.keys)[c.codes] for n, c in zip(names, columns, strict=False)])


def combination_hashes(values: Hashes, cross: Cross) -> Hashes:
    """The sum of its values' hashes, which is the same in whichever order the columns come."""
    return values[list(cross)].sum(axis=0, dtype=np.uint64)


def tags_of(hashes: Hashes, periods: Ints) -> Hashes:
    """One number for a combination in a period."""
    return hashes + periods.view(np.uint64) * _PERIOD_FACTOR


def distinct_rows(tags: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Each row's number among the distinct tags, and a row for each of those."""
    codes, distinct = pd.factorize(tags)
    rows = np.empty(len(distinct), np.intp)
    rows[codes] = np.arange(len(codes))
    return codes, rows


def read_events(
    spec: TemporalSpec, cells: Sequence[Cells], *, knows_all_classes: bool = True
) -> Events:
    """From the cells of `spec.event_columns`. A class that it lacks is refused, or else missing."""
    width = len(spec.columns)
    periods = spec.clock.known_periods(cells[width])
    sums, others = [np.ones(len(periods))], list(zip(spec.event_columns, cells, strict=True))
    if spec.classes is not None:
        labels = cells[width + 1]
        classes = find_classes(labels.keys, spec.classes)[labels.codes]
        for key in Cells(labels.codes[classes < 0], labels.keys).present_keys() * knows_all_classes:
            raise new_class_error(spec, key)
        sums += [(classes == at).astype(float) for at in range(len(spec.classes))]
    for name, own in (others[at] for at in spec.raw[1:]):
        numbers = _numbers(own, name)
        sums += [(~np.isnan(numbers)).astype(float), np.nan_to_num(numbers).astype(float)]
    return Events(hash_values(spec.columns, cells), periods, np.array(sums))


def timeline_of(spec: TemporalSpec, events: Events, cross: Cross) -> Timeline:
    rows, sums = events.sum_by(cross)
    own = Entries(combination_hashes(events.values[:, rows], cross), events.periods[rows], sums)
    return Timeline(spec, accumulate(spec, own))


def fingerprint_rows(spec: TemporalSpec, cells: Sequence[Cells]) -> Hashes:
    """Of all that a row adds to its period's sums, whichever the crosses and the other classes."""
    width = len(spec.columns)
    parts = [hash_values(spec.columns, cells).sum(axis=0, dtype=np.uint64)] if width else []
    if spec.classes is not None:
        parts.append(row_hashes([cells[width + 1]]))
    for at in spec.raw[1:]:
        numbers = _numbers(cells[at], spec.event_columns[at])
        parts.append((np.nan_to_num(numbers, nan=np.inf) + 0).view(np.uint32))
    return mix_hashes([np.zeros(cells[width].rows, np.uint64), *parts])


def _numbers(cells: Cells, name: str) -> NDArray[np.float32]:
    """At float32's precision, their sums are exact or very nearly so, in whichever order."""
    numbers = parsed_numbers(cells, name)
    if (np.abs(numbers) > np.finfo(np.float32).max).any():
        raise InputError(f"Column {name!r} is not always finite. Make those cells null.")
    return numbers.astype(np.float32)


def new_class_error(spec: TemporalSpec, name: str) -> InputError:
    return InputError(
        f"The label {spec.label!r} has a class that the model lacks ({name[:60]!r}), so the "
        "features would change. Fit anew, or make those labels null."
    )
