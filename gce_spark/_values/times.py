"""Times as periods: hours, days or weeks on a zone's wall clock, or whole units of a number."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._host.messages import warn
from gce_spark._values.cells import Cells, raw_text
from gce_spark._values.keys import keys_of
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import InputError

NO_TIME = np.iinfo(np.int64).min  # the period of a missing cell

_LARGEST = 2**53  # up to which floats hold every whole number
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_SECONDS = {"hour": 3_600, "day": 86_400, "week": 604_800}
_FROM_MONDAY = {"week": 3 * 86_400}  # 1970 began on a Thursday.
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_OFFSET_STEP = 900  # Zones have been whole quarter hours from UTC, and changed on one, since 1980.
_WRITTEN = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d)(?:[.,]\d+)?)?)?"
    r" ?(Z|UTC|([-+])(\d\d)(?::?(\d\d))?)?)?",
    re.ASCII | re.IGNORECASE,
)
# A year, and then a week or month, or a date with any of hours, minutes and seconds.
_CALENDAR_DIGITS = re.compile(
    r"(19[7-9]|20\d)\d([0-4]\d|5[0-3]|(0[1-9]|1[0-2])[0-3]\d([0-5]\d){0,3})"
)
_EPOCH_SECONDS = 1e8


@dataclass(frozen=True)
class Clock:
    """A date, and a time without a zone, are taken to be on the zone's wall clock already."""

    column: str
    period: str | None  # None if the times are numbers
    zone: str = "UTC"

    @property
    def unit(self) -> str:
        return self.period or "period"

    def periods_in(self, days: float) -> int:
        """Numbers count as days."""
        return math.ceil(days * _SECONDS["day"] / _SECONDS[self.period or "day"])

    def periods(self, cells: Cells) -> Ints:
        """Each row's, from raw cells."""
        values: pa.Array = cells.raw
        kind = values.type
        if self.period and (pa.types.is_timestamp(kind) or pa.types.is_date(kind)):
            return self._of_times(values)[cells.codes]
        if not self.period and kind != pa.bool_():
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
                if not (np.abs(numbers) >= _LARGEST).any():
                    whole = np.floor(np.nan_to_num(numbers)).astype(np.int64)
                    return np.where(np.isnan(numbers), NO_TIME, whole)[cells.codes]
        coded = values.cast(pa.large_string()) if kind == pa.null() else values
        coded = coded.dictionary_encode(null_encoding="encode")
        found = np.array(list(map(self._of_text, keys_of(coded.dictionary, self.column))), np.int64)
        return found[coded.indices.to_numpy()][cells.codes]

    def known_periods(self, cells: Cells) -> Ints:
        periods = self.periods(cells)
        if (periods == NO_TIME).any():
            raise InputError(
                f"The time {self.column!r} is missing in some rows. Fill it in, or filter them out."
            )
        return periods

    def period_of(self, value: Any) -> int:
        """Of one cell."""
        return self._of_text(raw_text(value, self.column))

    def show(self, period: int) -> str:
        """When the period starts."""
        if not self.period:
            return str(period)
        start = int(period) * _SECONDS[self.period] - _FROM_MONDAY.get(self.period, 0)
        return str(np.datetime64(start, "s").astype("M8[m]" if self.period == "hour" else "M8[D]"))

    def _of_times(self, values: pa.Array) -> Ints:
        if pa.types.is_date(values.type):
            values = values.cast(pa.timestamp("s"))
        seconds = values.cast(pa.int64()).fill_null(0).to_numpy() // _PER_SECOND[values.type.unit]
        if values.type.tz and self.zone != "UTC":
            codes, steps = pd.factorize(seconds // _OFFSET_STEP * _OFFSET_STEP)
            seconds = np.array(list(map(self._on_the_wall, steps.tolist())), np.int64)[codes]
        return np.where(np.asarray(pc.is_null(values)), NO_TIME, self._of_seconds(seconds))

    def _of_text(self, text: str | None) -> int:
        if text is None or not (text := text.strip()):
            return NO_TIME
        with suppress(ValueError):
            if not self.period and abs(number := float(text)) < _LARGEST:
                return math.floor(number)
            if self.period and (found := _WRITTEN.fullmatch(text)):
                *fields, has_zone, sign, hours, minutes = found.groups(0)
                seconds = (datetime(*map(int, fields)) - _EPOCH) // _SECOND  # type: ignore[arg-type]
                if has_zone:
                    offset = 3_600 * int(hours) + 60 * int(minutes)
                    seconds = self._on_the_wall(seconds + (offset if sign == "-" else -offset))
                return int(self._of_seconds(seconds))
        wanted = (
            "a date or timestamp with the year first, as 2024-02-03 is. Convert the column by its "
            "format, as with Spark's to_timestamp or pandas' to_datetime"
            if self.period
            else "a finite number, as the column's other times are. Give all its times one form"
        )
        raise InputError(f"The time {self.column!r} holds {text[:60]!r}, which is not {wanted}.")

    def _on_the_wall(self, seconds: int) -> int:
        if self.zone == "UTC":
            return seconds
        with suppress(OverflowError):  # Outside the years 1 to 9999, no zone has rules.
            instant = (_EPOCH + seconds * _SECOND).replace(tzinfo=timezone.utc)
            seconds += (
                instant.astimezone(ZoneInfo(self.zone)).utcoffset() or 0 * _SECOND
            ) // _SECOND
        return seconds

    def _of_seconds(self, seconds: Any) -> Any:
        period = str(self.period)
        return (seconds + _FROM_MONDAY.get(period, 0)) // _SECONDS[period]


def holds_numbers(keys: list[str]) -> bool:
    """Whether most of these times are numbers."""
    return bool(pd.to_numeric(pd.Series(keys, dtype=object), errors="coerce").notna().mean() > 0.5)


def warn_of_time_units(column: str, latest: float, half_life: float) -> None:
    """A number is a time in its own unit, which may not be what `half_life` was given in."""
    if latest.is_integer() and _CALENDAR_DIGITS.fullmatch(f"{latest:.0f}"):
        warn(
            f"The time {column!r} holds numbers such as {latest:.0f}, and ages are their plain "
            "differences. If those are dates, convert the column to dates or ISO 8601 text."
        )
    elif latest >= _EPOCH_SECONDS and half_life < 1e-6 * latest:
        warn(
            f"The time {column!r} holds numbers such as {latest:.0f}, so half_life {half_life:g} "
            "is in their unit, and not in days. If they count from 1970, make them timestamps."
        )
