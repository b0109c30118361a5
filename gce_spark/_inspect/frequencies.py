"""A column's values, then and now."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import jensenshannon

from gce_spark._values.vocabulary import Ints, Vocabulary, nodes_in

_DRAWS = 3
_MOVERS = 8
_COMMON = 0.005


class Mover(NamedTuple):
    text: str
    then: float
    now: float


class Frequencies(NamedTuple):
    unseen: float
    unseen_by_chance: float
    distance: float
    shift: float  # the distance among the model's own values, less what chance gives
    movers: list[Mover]


def compare_frequencies(old: Vocabulary, new: Vocabulary) -> Frequencies:
    nodes = nodes_in(old, new)
    then, now = np.append(old.counts, 0), np.bincount(nodes, new.counts, len(old) + 1)
    unseen = new.counts[(nodes == len(old)) & (np.arange(len(new)) != new.missing)].sum()
    # By Good and Turing, new rows hold as many new values as the old ones held values just once.
    once = np.count_nonzero(old.counts == 1) + old.counts[old.rare :].sum()
    # Missing cells that the model never saw are a shift, and nothing that `extend` would fix.
    known = np.append(now[:-1], now[-1] - unseen)
    shift = _shift(then, known) if known.sum() else 0.0
    shares = then / then.sum(), now / now.sum()
    return Frequencies(
        float(unseen / now.sum()),
        float(once / then.sum()),
        _distance(then, now),
        shift,
        _movers(old, *shares),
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


def _movers(old: Vocabulary, then: NDArray[Any], now: NDArray[Any]) -> list[Mover]:
    special = dict(enumerate([*old.kinds[len(old.values) :], "unseen"], len(old.values)))
    return [
        Mover(
            f"({special[at]})" if at in special else old.values[at].as_py()[:120], then[at], now[at]
        )
        for at in np.argsort(-np.abs(now - then), kind="stable")[:_MOVERS].tolist()
        if now[at] != then[at]
    ]
