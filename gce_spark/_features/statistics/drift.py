"""How far the label's rates have moved."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.stats import hypergeom

from gce_spark._features.family import LISTED, Finding, Findings, ValueRef, ValueTable
from gce_spark._features.labels import all_crosses, label_of
from gce_spark._features.statistics.views import describe_rate, format_rate
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import InProcess
from gce_spark._sums.spec import Label
from gce_spark._sums.table import add_up
from gce_spark._values import names
from gce_spark._values.classes import list_classes
from gce_spark._values.hashing import MISSING_TEXT
from gce_spark._values.vocabulary import Doubles, Vocabulary, text_array

_WELL_SEEN = 20
_SURE = 5  # standard errors
_TIMES, _UNLIKELY = 2, 1e-3


class LabelShift(NamedTuple):
    """The root mean square change in a column's rates, in standard deviations of the label."""

    size: float = np.nan  # less what chance gives; NaN where there are no labels to compare
    is_uncertain: bool = False


class Compared(NamedTuple):
    """A column's values that were well seen then, and have labels now."""

    texts: pa.Array
    rows_then: Doubles
    rows_now: Doubles
    then: Doubles  # [values, outputs]
    now: Doubles


def compare_labels(old: Aggregate, new: Aggregate, limit: float) -> Findings:
    columns, label = old.spec.columns, label_of(old)
    known = label.classes or ()
    if label.classes is not None:
        label = label._replace(classes=list_classes(label_of(new).classes or (), known))
    then, now = (
        own.with_spec(replace(own.spec, crosses=all_crosses(len(columns), ()))).with_label(
            label, InProcess()
        )
        for own in (old, new)
    )
    compared = [_compare_rates(then, now, at) for at in range(len(columns))]
    shifts = [_shift(then, rates) for rates in compared]
    added = [name for name in label.classes or () if name not in known]
    found = []
    if added:
        reason = f"The label has a new class: {names.listing(list(map(repr, added)))}"
        found.append(Finding(None, "refit", reason))
    if moved := _moved_class(then, now):
        found.append(Finding(None, "extend", moved))
    for at, shift in enumerate(shifts):
        if shift.size > limit and not shift.is_uncertain:
            reason = f"the label's rates have moved by {shift.size:.2f} standard deviations"
            found.append(Finding(at, "extend", reason))
    sizes, uncertain = zip(*shifts, strict=True)
    tables = [_list_movers(label, at, columns[at], own) for at, own in enumerate(compared)]
    measures = {"label_shift": sizes, "label_shift_uncertain": uncertain}
    return Findings(found, measures, value_tables=tables)


def _moved_class(then: Aggregate, now: Aggregate) -> str | None:
    """A rare class can vanish, and still move the rates by little beside the label's spread."""
    before, after = (own.totals.sum(axis=0)[1:] for own in (then, now))
    for name, old, new in zip(label_of(then).classes or (), before, after, strict=False):
        shares = old / before.sum(), new / max(after.sum(), 1)
        if old and max(shares) > _TIMES * min(shares):
            chance = hypergeom(before.sum() + after.sum(), old + new, after.sum())
            if min(chance.cdf(new), chance.sf(new - 1)) < _UNLIKELY / len(before):
                return (
                    f"The share of class {name!r} has gone from {shares[0]:.1%} to {shares[1]:.1%}"
                )
    return None


def _compare_rates(old: Aggregate, new: Aggregate, column: int) -> Compared:
    now, label = add_up(new.of((column,)).apart.read()), label_of(old)
    then = add_up(old.of((column,)).apart.fetch(now.keys))
    places = now.find(then.keys)
    (n, s), (m, t) = label.split(then.totals()), label.split(now.totals()[places])
    kept = np.flatnonzero((n >= _WELL_SEEN) & (m > 0))
    texts = (now.texts or text_array([])).take(places[kept])
    return Compared(texts, n[kept, 0], m[kept, 0], s[kept] / n[kept], t[kept] / m[kept])


def _refer(column: str, text: str) -> ValueRef:
    is_missing = text == MISSING_TEXT
    values = text_array([text] * (not is_missing))
    return ValueRef(Vocabulary(column, values, np.ones(1, np.int64), is_missing), 0)


def _list_movers(label: Label, column: int, name: str, rates: Compared) -> ValueTable:
    """By the change in standard errors. Of many classes, in the one that has moved most."""
    texts, n, m, then, now = rates
    surprise = np.square(now - then) / (1 / n + 1 / m)[:, None]
    output = int(surprise.sum(axis=0).argmax())
    rows = [
        (
            _refer(name, texts[at].as_py()),
            format_rate(label, then[at, output]),
            format_rate(label, now[at, output]),
            f"{n[at]:,.0f}",
            f"{m[at]:,.0f}",
        )
        for at in np.argsort(-surprise[:, output], kind="stable")[:LISTED]
        if not np.isclose(then[at, output], now[at, output], rtol=1e-9, atol=0)
    ]
    return ValueTable(
        column,
        "Values whose label rate moved most",
        ("value", "then", "now", "rows then", "rows now"),
        rows,
        f"The {describe_rate(label, output)}, with the surest changes first.",
    )


def _shift(sums: Aggregate, rates: Compared) -> LabelShift:
    _, n, m, then, now = rates
    if not len(n):
        return LabelShift()
    change = np.square(now - then).sum(axis=1) / sums.moments()[1].sum()
    chance = 1 + m / n
    excess = (m * change - chance).sum()
    is_sure = excess > _SURE * np.sqrt(2 * chance @ chance)
    return LabelShift(float(np.sqrt(max(excess, 0) / m.sum())), not is_sure)
