"""What a row adds, under which crosses, and in which slot."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._sums.shards import Sums
from gce_spark._values.cells import Cells
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import (
    Hashes,
    column_factor,
    folds_of,
    mix_hashes,
    row_hashes,
    usual_hashes,
)
from gce_spark._values.numbers import parsed_numbers
from gce_spark._values.row_ids import ROW_ID, folds_of_ids
from gce_spark._values.times import NO_TIME, Clock
from gce_spark._values.vocabulary import Cross, Doubles, Ints
from gce_spark.errors import InputError

Input = tuple[str, bool]  # a column, and whether it comes raw, as numbers and times do
Name = tuple[str, ...]  # a cross's columns, in lower case and in order

_LAGS = 2**16  # the slots of a period, where each label has a time of its own


class Rows:
    """Some rows' cells."""

    def __init__(self, cells: Mapping[Input, Cells]) -> None:
        self._cells, self._hashes = dict(cells), dict[str | tuple[str, ...], Hashes]()
        self.size = next(iter(cells.values())).rows

    def cells(self, name: str, *, raw: bool = False) -> Cells:
        """All are missing if the column was not read."""
        if (name, raw) in self._cells:
            return self._cells[name, raw]
        return Cells(np.zeros(self.size, np.int32), [None], raw=pa.nulls(1) if raw else None)

    def without(self, *names: str) -> Rows:
        rows = Rows({key: cells for key, cells in self._cells.items() if key[0] not in names})
        rows._hashes = self._hashes
        return rows

    def hashes(self, name: str) -> Hashes:
        """Of a column's keys, by code."""
        return self._usual(name) * np.uint64(column_factor(name))

    def combination(self, columns: Sequence[str]) -> Hashes:
        """Each row's key: the sum of its values' hashes, whichever order the columns have."""
        if (key := tuple(columns)) not in self._hashes:
            total = np.zeros(self.size, np.uint64)
            for name in columns:
                codes, _, starts, _ = self.cells(name)
                hashes = self.hashes(name).take(codes)
                total += hashes if starts is None else np.add.reduceat(hashes, starts[:-1])
            self._hashes[key] = total
        return self._hashes[key]

    def mixed(self, columns: Sequence[str]) -> Hashes:
        """A hash of each row's values, in which their columns have no say."""
        return mix_hashes([sum(self._usual(c).take(self.cells(c).codes) for c in columns)])  # type: ignore[list-item]

    def _usual(self, name: str) -> Hashes:
        if name not in self._hashes:
            self._hashes[name] = np.asarray(usual_hashes(self.cells(name).keys), np.uint64)
        return self._hashes[name]

    def numbers(self, name: str) -> NDArray[np.float32]:
        """At float32's precision their sums are exact, or very nearly, in whichever order."""
        if (name, True) not in self._cells:
            return np.full(self.size, np.nan, np.float32)
        numbers = parsed_numbers(self.cells(name, raw=True), name)
        if (np.abs(numbers) > np.finfo(np.float32).max).any():
            raise InputError(f"Column {name!r} is not always finite. Make those cells null.")
        return numbers.astype(np.float32)


class Label(NamedTuple):
    """Its lanes are the rows of each class, or else the labelled rows, their sum and squares."""

    name: str
    classes: tuple[str, ...] | None  # None for a number

    @property
    def lanes(self) -> int:
        return 3 if self.classes is None else len(self.classes)

    @property
    def rates(self) -> int:
        """One serves two classes."""
        return 1 if self.classes is None or self.lanes == 2 else self.lanes

    def summands(self, rows: Rows) -> list[NDArray[Any]]:
        """A class that it lacks adds nothing."""
        if self.classes is None:
            numbers = rows.numbers(self.name)
            known = np.nan_to_num(numbers).astype(np.float64)
            return [~np.isnan(numbers), known, known**2]
        cells = rows.cells(self.name)
        found = find_classes(cells.keys, self.classes)[cells.codes]
        return [found == at for at in range(self.lanes)]

    def hashes(self, rows: Rows) -> NDArray[np.integer]:
        if self.classes is None:
            return _bits(rows.numbers(self.name))
        return row_hashes([rows.cells(self.name)])

    def is_known(self, rows: Rows) -> NDArray[np.bool_]:
        if self.classes is None:
            return ~np.isnan(rows.numbers(self.name))
        cells = rows.cells(self.name)
        return np.array([key is not None for key in cells.keys])[cells.codes]

    def split(self, sums: Doubles) -> tuple[Doubles, Doubles]:
        """From sums [..., lanes] to the labelled rows [..., 1] and their outcomes [..., rates]."""
        own = sums[..., 1 : 1 + self.lanes]
        if self.classes is None:
            return own[..., :1], own[..., 1:2]
        n = own[..., :1] + own[..., 1:] if self.lanes == 2 else own.sum(axis=-1, keepdims=True)
        return n, own[..., -self.rates :]

    def squares(self, sums: Doubles) -> Doubles:
        return sums[..., 3:4] if self.classes is None else self.split(sums)[1]


class Folding(NamedTuple):
    """What decides a row's fold."""

    fold_by: tuple[str, ...] = ()
    # Without those, the columns by which rows are numbered. Up to format 3 there were neither, and
    # a row's categories decided.
    numbered_by: tuple[str, ...] = ()
    exact_keys: bool = False  # Format 2 hashed keys as they were spelled.

    @property
    def columns(self) -> tuple[str, ...]:
        return (ROW_ID,) if self.numbered_by else self.fold_by

    @property
    def inputs(self) -> list[Input]:
        return [(name, bool(self.numbered_by)) for name in self.columns]

    def folds(self, rows: Rows, categories: Sequence[str]) -> Ints:
        if self.numbered_by:
            ids: Any = rows.cells(ROW_ID, raw=True)
            return folds_of_ids(ids.raw.cast(pa.int64()).to_numpy())[ids.codes]
        if self.exact_keys:
            return folds_of(
                row_hashes(list(map(rows.cells, self.columns or categories)), exact_keys=True)
            )
        return folds_of(rows.mixed(self.columns or categories))


class Timing(NamedTuple):
    """What decides a row's period, and that in which its label became known.

    A period's first slot has its rows, and the next has the labels that came then for earlier rows.
    With a `label_clock`, those have a slot for each lag, so a slot is always of one period's rows.
    """

    clock: Clock
    delay: int = 0
    label_clock: Clock | None = None
    holds_all: bool = False  # Up to format 3, `delay` hid whole rows, and not their labels alone.

    @property
    def lags(self) -> bool:
        return bool(self.label_clock or (self.delay and not self.holds_all))

    def periods(self, rows: Rows) -> Ints:
        return self.clock.known_periods(rows.cells(self.clock.column, raw=True))

    def label_periods(self, rows: Rows, periods: Ints, is_known: NDArray[np.bool_]) -> Ints:
        if (clock := self.label_clock) is None:
            return periods + self.delay
        given = np.where(is_known, clock.periods(rows.cells(clock.column, raw=True)), periods)
        if not self.delay and (given == NO_TIME).any():
            raise InputError(
                f"Some rows have a label and no {clock.column!r}. Fill that in, or set delay to "
                "the number of periods after which such labels are known."
            )
        found = np.where(given == NO_TIME, periods + self.delay, np.maximum(given, periods))
        if (found - periods >= _LAGS - 1).any() or (np.abs(found) >= 2**62 // _LAGS).any():
            raise InputError(
                f"Some labels' {clock.column!r} is over {_LAGS - 2:,} {clock.unit}s after their "
                "rows' time. Correct it, or leave both it and the label empty."
            )
        return found

    @property
    def width(self) -> int:
        """The slots of one period."""
        return _LAGS if self.label_clock else 2

    def label_slots(self, periods: Ints, label_periods: Ints) -> Ints:
        return self.width * label_periods + 1 + (label_periods - periods) * bool(self.label_clock)

    def owners(self, slots: Ints) -> Ints:
        """The period of the rows that each slot's events come from."""
        periods, places = np.divmod(slots, self.width)
        return periods - np.where(places > 0, places - 1 if self.label_clock else self.delay, 0)

    def last_seen(self, periods: Any) -> Any:
        """The last slot that a row of each period sees."""
        return self.width * (periods - self.delay * self.holds_all) - 1


class Events(NamedTuple):
    """Each has a slot, a summand in each lane, and a hash of all that it adds."""

    slots: Ints
    summands: list[NDArray[Any]]
    fingerprints: Hashes
    rows: NDArray[np.intp] | slice = slice(None)  # that they come from

    def take(self, which: NDArray[np.bool_]) -> Events:
        summands = [lane[which] for lane in self.summands]
        return Events(self.slots[which], summands, self.fingerprints[which], np.flatnonzero(which))


@dataclass(frozen=True)
class Spec:
    """A row adds 1, then its label's lanes, and for each number whether it has one, and that."""

    is_by_row: ClassVar[bool] = False  # and otherwise by the combinations of its crosses

    columns: tuple[str, ...]
    crosses: tuple[Cross, ...]
    label: Label | None = None
    numbers: tuple[str, ...] = ()
    folding: Folding | None = None
    timing: Timing | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the family's own, as JSON has them
    lookups: Mapping[str, Sums] = field(default_factory=dict)  # tables that `summands` reads

    @property
    def lanes(self) -> int:
        return self.first_number + 2 * len(self.numbers)

    @property
    def first_number(self) -> int:
        return 1 + (self.label.lanes if self.label else 0)

    @cached_property
    def names(self) -> list[Name]:
        return [name_of(cross, self.columns) for cross in self.crosses]

    @property
    def inputs(self) -> list[Input]:
        keyed, raw = list(self.columns), list[str]()
        if self.label:
            (raw if self.label.classes is None else keyed).append(self.label.name)
        if self.timing:
            raw += [clock.column for clock in (self.timing.clock, self.timing.label_clock) if clock]
        found = [*((name, False) for name in keyed), *((n, True) for n in (*raw, *self.numbers))]
        return [*found, *(self.folding.inputs if self.folding else ())]

    def summands(self, rows: Rows) -> list[NDArray[Any]]:
        """What each row adds to each lane."""
        found = [np.ones(rows.size, bool), *(self.label.summands(rows) if self.label else ())]
        for numbers in map(rows.numbers, self.numbers):
            found += [~np.isnan(numbers), np.nan_to_num(numbers)]
        return found

    def keys(self, rows: Rows) -> Hashes:
        """Each row's own, if it `is_by_row`."""
        raise NotImplementedError

    def events(self, rows: Rows) -> Iterator[Events]:
        """A row is one event, or two if its label comes later."""
        whole = Events(np.zeros(rows.size, np.int64), self.summands(rows), self._fingerprints(rows))
        if self.timing is None:
            yield (
                whole._replace(slots=self.folding.folds(rows, self.columns))
                if self.folding
                else whole
            )
            return
        periods = self.timing.periods(rows)
        if not (self.timing.lags and self.label):
            yield whole._replace(slots=self.timing.width * periods)
            return
        bare, is_known = rows.without(self.label.name), self.label.is_known(rows)
        first = Events(self.timing.width * periods, self.summands(bare), self._fingerprints(bare))
        yield first
        slots = self.timing.label_slots(periods, self.timing.label_periods(rows, periods, is_known))
        both = zip(whole.summands, first.summands, strict=True)
        rest = [np.subtract(a, b, dtype=np.float64) for a, b in both]
        yield Events(slots, rest, whole.fingerprints).take(is_known)

    def among(self, columns: Sequence[str]) -> Spec:
        """For these of its columns, in this order."""
        places = {name.lower(): at for at, name in enumerate(columns)}
        moved = ([places.get(self.columns[at].lower()) for at in own] for own in self.crosses)
        crosses: Any = tuple(tuple(cross) for cross in moved if None not in cross)
        return replace(self, columns=tuple(columns), crosses=crosses)

    def stored(self) -> dict[str, Any]:
        found = asdict(replace(self, lookups={}))
        del found["lookups"]  # They are stored as sums are.
        return found | {k: v._asdict() for k, v in found.items() if hasattr(v, "_asdict")}

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Spec:
        given = {
            key: value if key == "options" else _tuples(value) for key, value in stored.items()
        }
        if timing := given["timing"]:
            clocks = {k: Clock(**timing[k]) for k in ("clock", "label_clock") if timing[k]}
            given["timing"] = Timing(**timing | clocks)
        for key, kind in (("label", Label), ("folding", Folding)):
            given[key] = given[key] and kind(**given[key])
        return cls(**given)

    def _fingerprints(self, rows: Rows) -> Hashes:
        """Format 3 stored their sums too, so they must stay as they are."""
        parts: list[Any] = [np.zeros(rows.size, np.uint64), rows.combination(self.columns)]
        parts += [self.label.hashes(rows)] if self.label else []
        parts += [_bits(rows.numbers(name)) for name in self.numbers]
        return mix_hashes(parts)


def name_of(cross: Cross, columns: Sequence[str]) -> Name:
    return tuple(sorted(columns[at].lower() for at in cross))


def _bits(numbers: NDArray[np.float32]) -> NDArray[np.uint32]:
    return (np.nan_to_num(numbers, nan=np.inf) + 0).view(np.uint32)


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(own) for key, own in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
