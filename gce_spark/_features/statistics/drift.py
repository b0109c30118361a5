"""How far the label's rates have moved."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.stats import hypergeom

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import LISTED, Finding, Findings, ValueRef, ValueTable
from gce_spark._features.statistics.rates import by_output, moments
from gce_spark._features.statistics.sums import LabelSums, add_sums
from gce_spark._features.statistics.views import describe_rate, format_rate
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.vocabulary import Doubles, Ints, Vocabulary

_WELL_SEEN = 20
_SURE = 5  # standard errors
_TIMES, _UNLIKELY = 2, 1e-3


class LabelShift(NamedTuple):
    """The root mean square change in a column's rates, in standard deviations of the label."""

    size: float = np.nan  # less what chance gives; NaN where there are no labels to compare
    is_uncertain: bool = False


class Compared(NamedTuple):
    """A column's values that were well seen then, and have labels now."""

    nodes: Ints
    rows_then: Doubles
    rows_now: Doubles
    then: Doubles  # [values, outputs]
    now: Doubles


def compare_labels(model: ModelRecord, counts: CountsRecord, limit: float, family: str) -> Findings:
    old = model.parts[family].aggregate, model.vocabularies
    new = counts.aggregates[family], counts.vocabularies
    # Each with the other's classes, and numbered as the model is.
    then = add_sums([old, (new[0].empty_like(), new[1])], model.vocabularies)
    now = add_sums([(old[0].empty_like(), old[1]), new], model.vocabularies)
    compared = [_compare_rates(then, now, at) for at in range(len(model.columns))]
    shifts = [_shift(then, rates) for rates in compared]
    known = old[0].target_spec.classes or ()
    added = [name for name in then.target_spec.classes or () if name not in known]
    found = []
    if added:
        reason = f"The label has a new class: {names.listing(list(map(repr, added)))}"
        found.append(Finding(None, "refit", reason))
    if moved := _moved_class(then, now):
        found.append(Finding(None, "extend", moved))
    for at, shift in enumerate(shifts):
        if shift.size > limit and not shift.is_uncertain:
            reason = (
                f"the label's rates have moved by {shift.size:.2f} standard deviations (to forget "
                "the old rates, extend with --refresh replace)"
            )
            found.append(Finding(at, "extend", reason))
    sizes, uncertain = zip(*shifts, strict=True)
    tables = [
        _list_movers(then, at, model.vocabularies[at], own) for at, own in enumerate(compared)
    ]
    measures = {"label_shift": sizes, "label_shift_uncertain": uncertain}
    return Findings(found, measures, value_tables=tables)


def _moved_class(then: LabelSums, now: LabelSums) -> str | None:
    """A rare class can vanish, and still move the rates by little beside the label's spread."""
    before, after = (sums.groups[0].sums.sum(axis=(0, 1)) for sums in (then, now))
    for name, old, new in zip(then.target_spec.classes or (), before, after, strict=False):
        shares = old / before.sum(), new / max(after.sum(), 1)
        if old and max(shares) > _TIMES * min(shares):
            chance = hypergeom(before.sum() + after.sum(), old + new, after.sum())
            if min(chance.cdf(new), chance.sf(new - 1)) < _UNLIKELY / len(before):
                return (
                    f"The share of class {name!r} has gone from {shares[0]:.1%} to {shares[1]:.1%}"
                )
    return None


def _compare_rates(old: LabelSums, new: LabelSums, column: int) -> Compared:
    then, now = old.groups[column + 1], new.groups[column + 1]
    nodes, before, after = np.intersect1d(then.nodes[:, 0], now.nodes[:, 0], return_indices=True)
    (n, s), (m, t) = (
        (part.sum(axis=1) for part in by_output(combinations, old)[:2])
        for combinations in (then.take(before), now.take(after))
    )
    kept = (n >= _WELL_SEEN) & (m > 0)
    n, s, m, t = n[kept], s[kept], m[kept], t[kept]
    return Compared(nodes[kept], n, m, s / n[:, None], t / m[:, None])


def _list_movers(
    sums: LabelSums, column: int, vocabulary: Vocabulary, rates: Compared
) -> ValueTable:
    """By the change in standard errors. Of many classes, in the one that has moved most."""
    spec, (nodes, n, m, then, now) = sums.target_spec, rates
    surprise = np.square(now - then) / (1 / n + 1 / m)[:, None]
    output = int(surprise.sum(axis=0).argmax())
    rows = [
        (
            ValueRef(vocabulary, int(nodes[at])),
            format_rate(spec, then[at, output]),
            format_rate(spec, now[at, output]),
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
        f"The {describe_rate(spec, output)}, with the surest changes first.",
    )


def _shift(sums: LabelSums, rates: Compared) -> LabelShift:
    nodes, n, m, then, now = rates
    if not len(nodes):
        return LabelShift()
    change = np.square(now - then).sum(axis=1) / moments(sums)[1].sum()
    chance = 1 + m / n
    excess = (m * change - chance).sum()
    is_sure = excess > _SURE * np.sqrt(2 * chance @ chance)
    return LabelShift(float(np.sqrt(max(excess, 0) / m.sum())), not is_sure)
