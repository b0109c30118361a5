"""Times as people write them, and as periods on a zone's wall clock.

A column's *form* settles what its cells alone cannot: "day_first" or "month_first" for 03/04/2024,
"digits" for 20240312, a unit such as "ms" for a count since 1970, and "number" for any other
numbers, which are their own periods. Dates with the year first or a month's name need no form.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._values.cells import Cells, raw_text
from gce_spark._values.keys import Key, keys_of
from gce_spark._values.numbers import is_missing, parsed_numbers
from gce_spark._values.vocabulary import Doubles, Ints
from gce_spark.errors import InputError

NO_TIME = np.iinfo(np.int64).min  # the moment and the period of a missing cell

_LARGEST = 2**53  # up to which floats hold every whole number
_EPOCH, _SECOND, _MICROS = datetime(1970, 1, 1), timedelta(seconds=1), 10**6
_SECONDS = {"hour": 3_600, "day": 86_400, "week": 604_800}
_FROM_MONDAY = {"week": 3 * 86_400}  # 1970 began on a Thursday.
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_USUAL_SECONDS = 3e8, 4.2e9  # since 1970, of a column's median: the years 1979 to 2103
_POSSIBLE_SECONDS = 1e7, 1e10  # of any cell. Beyond these, it is in another unit.

_WRITTEN = re.compile(
    r"""(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?\ (?=.{0,3}[A-Z]))?
    (?P<date>\d{4}[-/.]\d\d?[-/.]\d\d? | \d{4}-\d\d$ | \d{8}(?=[T\ ])
        | \d\d?[-/.]\d\d?[-/.]\d{4} | \d\d?[/.]\d\d?[/.]\d\d\b
        | \d\d?[-/\ ]?[A-Z]{3,9}[-/,\ ]*(?:\d\d){1,2} | [A-Z]{3,9}\.?[-\ ]\d\d?[-,\ ]+\d{4})
    (?:[T,\ ]+(?P<time>\d[\d:.,]*(?:\ ?[AP]M)?)\ ?(?P<zone>Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)?)?""",
    re.ASCII | re.VERBOSE,
)
_YEAR_FIRST = ("%Y %m %d", "%Y%m%d", "%Y %m")
_NAMED_MONTH = ("%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y")
_ORDERS = {"day_first": ("%d %m %Y", "%d %m %y"), "month_first": ("%m %d %Y", "%m %d %y")}

Moment = tuple[int, bool]  # microseconds since 1970, and whether in UTC or on some wall clock


def time_form(texts: Collection[str], column: str, day_first: bool | None = None) -> str | None:
    """That which most of a column's distinct texts have. The others are refused when read."""
    texts = [text for text in texts if not is_missing(text)]
    numbers = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").dropna()
    if 2 * len(numbers) > len(texts):
        middle, dates = numbers.quantile(interpolation="lower"), _count_times(texts, "digits")
        # 202413 is a week, and then 202403 is no month.
        if dates == len(texts) or (middle > 1e7 and 2 * dates > len(texts)):
            return "digits"
        low, high = _USUAL_SECONDS
        return next((unit for unit, n in _PER_SECOND.items() if low < middle / n < high), "number")
    if day_first is not None:
        return "day_first" if day_first else "month_first"
    plain, days, months = (_count_times(texts, form) for form in (None, *_ORDERS))
    if days == months > plain:
        example = next(t for t in texts if not _moment(t, None) and looks_like_dates([t]))
        raise InputError(
            f"The time {column!r} holds dates such as {example!r}, and does not show whether the "
            "day or the month comes first. Set day_first (--day-first or --no-day-first)."
        )
    return None if days == months else "day_first" if days > months else "month_first"


def looks_like_dates(texts: Collection[str]) -> bool:
    """Whether nearly all of a column's distinct texts are dates or times, and not bare numbers."""
    texts = [text for text in texts if not is_missing(text)]
    return any(_count_times(texts, form) > 0.9 * len(texts) for form in _ORDERS)


def need_no_form(texts: Collection[str]) -> bool:
    return bool(texts) and all(_moment(text, None) for text in texts)


def zone_in(text: str) -> str | None:
    """The offset or the zone that a written time ends with."""
    found = _WRITTEN.fullmatch(text.strip().upper())
    return found["zone"] if found else None


def days_of(cells: Cells, column: str, form: str | None) -> Doubles:
    """From raw cells: times in days since 1970, other numbers as they are, and NaN for missing."""
    if form in (None, "number") and not pa.types.is_temporal(cells.raw.type):  # type: ignore[union-attr]
        with suppress(InputError):
            return parsed_numbers(cells, column)
    micros = _moments(cells.raw, column, form)[0]
    return np.where(micros == NO_TIME, np.nan, micros / (_SECONDS["day"] * _MICROS))[cells.codes]


@dataclass(frozen=True)
class Clock:
    """A date, and a time without a zone, are taken to be on the zone's wall clock already."""

    column: str
    period: str | None  # None if the times are numbers
    zone: str = "UTC"
    form: str | None = None

    @property
    def unit(self) -> str:
        return self.period or "period"

    def periods_in(self, days: float) -> int:
        """Numbers count as days."""
        return math.ceil(days * _SECONDS["day"] / _SECONDS[self.period or "day"])

    def periods(self, cells: Cells) -> Ints:
        """Each row's, from raw cells."""
        if not self.period:
            return self._of_numbers(cells.raw)[cells.codes]
        micros, in_utc = _moments(cells.raw, self.column, self.form)
        seconds, is_known = micros // _MICROS, micros != NO_TIME
        if self.zone != "UTC":
            seconds[in_utc & is_known] += self._offsets(seconds[in_utc & is_known])
        return np.where(is_known, self._of_seconds(seconds), NO_TIME)[cells.codes]

    def known_periods(self, cells: Cells) -> Ints:
        periods = self.periods(cells)
        if (periods == NO_TIME).any():
            raise InputError(
                f"The time {self.column!r} is missing in some rows. Fill it in, or filter them out."
            )
        return periods

    def period_of(self, value: Any) -> int:
        """Of one cell."""
        text = raw_text(value, self.column)
        if not self.period:
            return self._of_number(text)
        micros, in_utc = _known_moment(text, self.column, self.form)
        if micros == NO_TIME:
            return NO_TIME
        seconds = micros // _MICROS
        return int(self._of_seconds(seconds + self._offset(seconds) if in_utc else seconds))

    def show(self, period: int) -> str:
        """When the period starts."""
        if not self.period:
            return str(period)
        start = int(period) * _SECONDS[self.period] - _FROM_MONDAY.get(self.period, 0)
        return str(np.datetime64(start, "s").astype("M8[m]" if self.period == "hour" else "M8[D]"))

    def _of_numbers(self, values: pa.Array) -> Ints:
        if values.type != pa.bool_():
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
                if not (np.abs(numbers) >= _LARGEST).any():
                    whole = np.floor(np.nan_to_num(numbers)).astype(np.int64)
                    return np.where(np.isnan(numbers), NO_TIME, whole)
        codes, keys = _distinct(values, self.column)
        return np.array(list(map(self._of_number, keys)), np.int64)[codes]

    def _of_number(self, text: Key) -> int:
        if text is None or is_missing(text):
            return NO_TIME
        with suppress(ValueError):
            if abs(number := float(text)) < _LARGEST:
                return math.floor(number)
        raise InputError(
            f"The time {self.column!r} holds {text[:60]!r}, which is not a finite number, as the "
            "column's other times are. Give all its times one form."
        )

    def _offsets(self, seconds: Ints) -> Ints:
        """Only in an hour in which the clocks change is each second looked up."""
        codes, hours = pd.factorize(seconds // 3_600 * 3_600)
        offsets = np.vectorize(self._offset, [np.int64])
        first, last = offsets(hours), offsets(hours + 3_599)
        found, is_changing = first[codes], (first != last)[codes]
        found[is_changing] = offsets(seconds[is_changing])
        return found

    def _offset(self, seconds: int) -> int:
        if self.zone != "UTC":
            with suppress(OverflowError):  # Outside the years 1 to 9999, no zone has rules.
                instant = (_EPOCH + int(seconds) * _SECOND).replace(tzinfo=timezone.utc)
                offset = instant.astimezone(ZoneInfo(self.zone)).utcoffset()
                return offset // _SECOND if offset else 0
        return 0

    def _of_seconds(self, seconds: Any) -> Any:
        period = str(self.period)
        return (seconds + _FROM_MONDAY.get(period, 0)) // _SECONDS[period]


def _moments(values: pa.Array, column: str, form: str | None) -> tuple[Ints, NDArray[np.bool_]]:
    """Each value's `Moment`. Only what Arrow cannot read is parsed value by value."""
    if (times := _as_timestamps(values, form)) is not None:
        ticks, per_second = times.cast(pa.int64()).fill_null(0), _PER_SECOND[times.type.unit]
        micros = ticks.to_numpy() * max(_MICROS // per_second, 1) // max(per_second // _MICROS, 1)
        micros[np.asarray(pc.is_null(times))] = NO_TIME
        return micros, np.full(len(times), bool(times.type.tz))
    codes, keys = _distinct(values, column)
    found = np.array([_known_moment(key, column, form) for key in keys], np.int64).reshape(-1, 2)
    return found[codes, 0], found[codes, 1].astype(bool)


def _as_timestamps(values: pa.Array, form: str | None) -> pa.Array | None:
    if pa.types.is_timestamp(values.type):
        return values
    if pa.types.is_date(values.type):
        return values.cast(pa.timestamp("s"))
    if form in _PER_SECOND:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            ticks = values.cast(pa.int64())
            ends = pc.min_max(ticks).as_py().values()
            if all(n is None or _is_possible(n, form) for n in ends):
                return ticks.cast(pa.timestamp(form, "UTC"))
    elif values.type in (pa.string(), pa.large_string()):
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):  # ISO 8601
            with suppress(pa.ArrowInvalid):
                values[:100].cast(kind)  # Arrow is slow to fail on many.
                return values.cast(kind)
    return None


def _distinct(values: pa.Array, column: str) -> tuple[Ints, list[Key]]:
    typed = values.cast(pa.large_string()) if values.type == pa.null() else values
    coded = typed.dictionary_encode(null_encoding="encode")
    return coded.indices.to_numpy(), keys_of(coded.dictionary, column)


def _count_times(texts: Collection[str], form: str | None) -> int:
    return sum(_moment(text, form) is not None for text in texts)


def _known_moment(text: Key, column: str, form: str | None) -> Moment:
    if text is None or is_missing(text):
        return NO_TIME, False
    if moment := _moment(text, form):
        return moment
    raise InputError(
        f"The time {column!r} holds {text[:60]!r}, which is not a date or time in the form that "
        "the column was first read in. Correct it, or write it as 2024-02-03 07:05 is."
    )


def _moment(text: str, form: str | None) -> Moment | None:
    with suppress(ValueError, OverflowError):
        if form in _PER_SECOND and _is_possible(number := float(text), form):
            if text.isdigit():  # A float lacks the digits for nanoseconds.
                return int(text) * _MICROS // _PER_SECOND[form], True
            return math.floor(number * (_MICROS / _PER_SECOND[form])), True
        if form == "digits" and (n := f"{math.floor(float(text))}")[:2] in ("19", "20"):
            text = f"{n[:4]}-{n[4:6]}-{n[6:8] or 1} {n[8:]}" if len(n) in range(6, 15, 2) else text
    if found := _WRITTEN.fullmatch(text.strip().upper()):
        date, time, zone = found.groups()
        day, within = _start_of(date, form), _time_of_day(time, zone) if time else 0
        if day is not None and within is not None:
            return day + within, zone is not None
    return None


def _is_possible(ticks: float, unit: str) -> bool:
    return _POSSIBLE_SECONDS[0] <= ticks / _PER_SECOND[unit] < _POSSIBLE_SECONDS[1]


# A column has far fewer dates, and far fewer times of day, than it has moments.
@lru_cache(maxsize=50_000)
def _start_of(date: str, form: str | None) -> int | None:
    fields = " ".join(re.findall(r"\d+|[A-Z]+", date))
    for pattern in (*_ORDERS.get(str(form), ()), *_YEAR_FIRST, *_NAMED_MONTH):
        with suppress(ValueError):
            return (datetime.strptime(fields, pattern) - _EPOCH) // _SECOND * _MICROS
    return None


@lru_cache(maxsize=100_000)
def _time_of_day(time: str, zone: str | None) -> int | None:
    hour = "0" * (not time[1:2].isdigit())
    offset = zone if zone and zone[0] in "+-" else ""
    with suppress(ValueError, OverflowError):
        return int(pd.Timestamp(f"1970-01-01T{hour}{time}{offset}").value) // 1_000
    return None
