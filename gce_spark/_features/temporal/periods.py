"""Which of the periods that a model is given it counts, and which it refuses."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

from gce_spark._features.temporal.ledger import Ledger
from gce_spark._features.temporal.state import State
from gce_spark._values import names
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import InputError

_STRAY_SHARE = 0.01
_NUMERIC_GAP = 10_000


class Overlap(NamedTuple):
    repeated: Ints  # periods that come again with the same rows
    replaced: Ints


def find_overlap(held: State, given: Ledger, on_overlap: str) -> Overlap:
    clock, open_periods = held.spec.clock, held.spec.open_periods
    repeated = held.ledger.repeats(given, of_batches=on_overlap != "replace")
    changed = np.intersect1d(given.without(repeated).periods, held.ledger.periods)
    if len(changed) and on_overlap == "error":
        raise InputError(
            f"The model has counted {_listing(clock, changed)} already, with other rows. If these "
            "are all the rows of those periods, pass --on-overlap replace. If they are further "
            "rows, pass --on-overlap add."
        )
    if on_overlap == "add":
        return Overlap(repeated, changed[:0])
    if len(closed := changed[changed <= held.ledger.last - open_periods]):
        raise InputError(
            f"The model cannot replace {_listing(clock, closed)}, since it keeps only its last "
            f"{open_periods} {clock.unit}s apart. Leave those rows out, add only the new ones with "
            "--on-overlap add, or fit anew with a larger --open-periods."
        )
    return Overlap(repeated, changed)


def check_gaps(clock: Clock, held: Ledger | None, given: Ledger, max_gap: int | None) -> None:
    """A time far past the others would become the model's last, and shut out every true row."""
    known = given.periods[:0] if held is None else np.array([held.periods.min(), held.last])
    periods = np.union1d(given.periods, known)
    for at in np.flatnonzero(np.diff(periods) > (max_gap or clock.periods_in(31))):
        before, after = periods[at : at + 2].tolist()
        gap, later = after - before, int(given.rows[given.periods >= after].sum())
        if held is not None and after <= held.last:
            continue
        share = later / given.rows.sum()
        is_stray = gap > clock.periods_in(366) and share < _STRAY_SHARE
        if clock.period:
            is_far = after > clock.period_of(datetime.now(timezone.utc)) + clock.periods_in(1)
        else:  # Unless it is the few early rows that stray, which does no harm.
            is_far = gap > max(_NUMERIC_GAP, before - periods[0])
            is_far &= held is not None or share < 1 - _STRAY_SHARE
        if max_gap or is_stray or is_far:
            raise InputError(
                f"The time {clock.column!r} jumps from {clock.show(before)} to "
                f"{clock.show(after)}, for {later:,} rows. A model that counted them would refuse "
                "to serve all earlier rows. If those times are wrong, filter them out. If they "
                f"are right, pass --max-gap {gap}."
            )


def _listing(clock: Clock, periods: Ints) -> str:
    return names.listing(list(map(clock.show, periods.tolist())))
