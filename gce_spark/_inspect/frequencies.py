"""A column's values, then and now."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import jensenshannon

from gce_spark._features.value_table import LISTED, ValueRef, ValueTable
from gce_spark._values.vocabulary import Ints, Vocabulary, nodes_in

_DRAWS = 3
_COMMON = 0.005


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
