"""From a column's values, then and now, and the families' findings to keep, extend or refit.

The verdict is refit only where that gives what `extend` cannot: other vectors, other bins or a new
class. Statistics are sums, which an extension brings up to date just as a refit would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import jensenshannon

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import LISTED, Finding, ValueRef, ValueTable, families
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Drifting
from gce_spark._values.vocabulary import Ints, Vocabulary, nodes_in

VERDICTS = ("keep", "extend", "refit")
_MOSTLY = 0.5  # Past this share of unseen values, a column has been replaced, and has not grown.

_DRAWS = 3
_COMMON = 0.005


@dataclass(frozen=True)
class Drift:
    table: pd.DataFrame
    value_tables: list[ValueTable]
    verdict: str
    reasons: list[str]

    @property
    def sentence(self) -> str:
        return f"Verdict: {self.verdict}. " + (
            " ".join(self.reasons) or "Nothing is past its limit."
        )


def measure_drift(model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Drift:
    both = zip(model.vocabularies, counts.vocabularies, strict=True)
    frequencies = [compare_frequencies(at, old, new) for at, (old, new) in enumerate(both)]
    checked = [family.check_drift(model, counts, limits) for family in families(model.parts)]
    found, needs_refit = [], any(own.needs_refit for own in checked)
    for at, (v, measured) in enumerate(zip(model.vocabularies, frequencies, strict=True)):
        worst = "refit" if needs_refit or v.edges is not None else "extend"
        found += [Finding(at, *finding) for finding in _findings(measured, limits, worst)]
    found += [finding for own in checked for finding in own.found]
    found.sort(key=lambda finding: -1 if finding.column is None else finding.column)
    verdicts = [
        max(
            (f.verdict for f in found if f.column in (None, at)), key=VERDICTS.index, default="keep"
        )
        for at in range(len(model.columns))
    ]
    table = {
        "column": model.columns,
        **{key: [getattr(f, key) for f in frequencies] for key in ("unseen", "distance", "shift")},
        "pairs": np.nan,
        "label_shift": np.nan,
        "verdict": verdicts,
        "label_shift_uncertain": False,
        **{key: values for own in checked for key, values in own.measures.items()},
    }
    reasons = [
        f"{reason}." if at is None else f"In {model.columns[at]!r}, {reason}."
        for at, _, reason in found
    ]
    listed = [values for own in frequencies for values in own.value_tables]
    listed += [values for own in checked for values in own.value_tables]
    return Drift(pd.DataFrame(table), listed, max(verdicts, key=VERDICTS.index), reasons)


def _findings(found: Frequencies, limits: Drifting, worst: str) -> Iterator[tuple[str, str]]:
    """`worst` is the verdict for a column whose values have changed at large."""
    excess = found.unseen - found.unseen_by_chance
    if excess > limits.max_unseen:
        yield worst if excess > _MOSTLY else "extend", f"{found.unseen:.1%} of the cells are unseen"
    if found.shift > limits.max_distance:
        yield worst, f"the values' frequencies have shifted by {found.shift:.2f}"


class Frequencies(NamedTuple):
    unseen: float
    unseen_by_chance: float
    distance: float
    shift: float  # the distance among the model's own values, less what chance gives
    value_tables: list[ValueTable]


def compare_frequencies(column: int, old: Vocabulary, new: Vocabulary) -> Frequencies:
    nodes = nodes_in(old, new)
    then, now = np.append(old.counts, 0), np.bincount(nodes, new.counts, len(old) + 1)
    strangers = np.flatnonzero((nodes == len(old)) & (np.arange(len(new)) != new.missing))
    unseen = new.counts[strangers].sum()
    # By Good and Turing, new rows hold as many new values as the old ones held values just once.
    once = np.count_nonzero(old.counts == 1) + old.counts[old.rare :].sum()
    # Missing cells that the model never saw are a shift, and nothing that `extend` would fix.
    known = np.append(now[:-1], now[-1] - unseen)
    shift = _shift(then, known) if known.sum() else 0.0
    return Frequencies(
        float(unseen / now.sum()),
        float(once / then.sum()),
        _distance(then, now),
        shift,
        [_list_unseen(column, new, strangers), _list_movers(column, old, new, then, known)],
    )


def _distance(a: NDArray[Any], b: NDArray[Any]) -> float:
    with np.errstate(invalid="ignore"):  # Rounding may leave a hair below 0 under the root.
        return float(np.clip(np.nan_to_num(jensenshannon(a, b, base=2)), 0, 1))


def _shift(then: Ints, now: NDArray[Any]) -> float:
    """Rare values go by bands of frequency: their rows come in clumps, as a customer's do."""
    is_common = np.maximum(then / then.sum(), now / now.sum()) >= _COMMON
    band = np.where(is_common, -1 - np.arange(len(then)), np.log2(then + 1).astype(int))
    then, now = (np.bincount(np.unique(band, return_inverse=True)[1], c) for c in (then, now))
    draw, shares = np.random.default_rng(0).multinomial, then / then.sum()
    chance = [_distance(*(draw(int(c.sum()), shares) for c in (then, now))) for _ in range(_DRAWS)]
    return float(max(0.0, _distance(then, now) ** 2 - np.square(chance).mean()) ** 0.5)


def _list_unseen(column: int, new: Vocabulary, nodes: NDArray[Any]) -> ValueTable:
    rows = [
        (ValueRef(new, at), f"{new.counts[at]:,}", f"{new.counts[at] / new.counts.sum():.2%}")
        for at in nodes[np.argsort(-new.counts[nodes], kind="stable")[:LISTED]].tolist()
    ]
    note = f"The {LISTED} most frequent of {len(nodes):,}." * (len(nodes) > LISTED)
    return ValueTable(column, "Unseen values", ("value", "rows", "share"), rows, note)


def _list_movers(
    column: int, old: Vocabulary, new: Vocabulary, then: Ints, known: NDArray[Any]
) -> ValueTable:
    """The place past the nodes has the missing cells, if the model never saw one."""
    before, now = then / then.sum(), known / new.counts.sum()
    rows = [
        (
            ValueRef(old, at) if at < len(old) else ValueRef(new, new.missing),
            f"{before[at]:.2%}",
            f"{now[at]:.2%}",
        )
        for at in np.argsort(-np.abs(now - before), kind="stable")[:LISTED].tolist()
        if now[at] != before[at]
    ]
    return ValueTable(column, "Values whose share changed most", ("value", "then", "now"), rows)
