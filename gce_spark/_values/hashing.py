"""Hashes of keys, the same in every process and release. Stored models' folds rest on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, usual_spelling, usual_spellings

FOLDS = 5
ALL_FOLDS = FOLDS  # in place of the fold of a row that was not counted
MISSING_TEXT = "e\u0301"  # It is decomposed, which no key ever is.

Hashes = NDArray[np.uint64]

_FEW, _REMEMBERED = 20, 200_000
_known: dict[Key, int] = {}  # Serving meets the same keys again and again.


def key_hashes(keys: Sequence[Key]) -> Hashes:
    """pandas' SipHash."""
    texts = np.array([MISSING_TEXT if key is None else key for key in keys], object)
    return pd.util.hash_array(texts, hash_key="0123456789123456", categorize=False)


def usual_hashes(keys: Sequence[Key]) -> list[int] | Hashes:
    """Under their usual spelling, so that a value is the same in every kind of frame."""
    if len(keys) > _REMEMBERED // 4:
        return key_hashes(usual_spellings(keys))
    found: list[Any] = list(map(_known.get, keys))
    if None in found:
        places = [at for at, own in enumerate(found) if own is None]
        new = [keys[at] for at in places]
        usual = list(map(usual_spelling, new)) if len(new) < _FEW else usual_spellings(new)
        if len(_known) > _REMEMBERED:
            _known.clear()
        for at, key, own in zip(places, new, key_hashes(usual).tolist(), strict=True):
            found[at] = _known[key] = own
    return found


@lru_cache(maxsize=4_096)
def column_factor(name: str) -> int:
    return int(key_hashes([name.lower()])[0]) | 1


def value_hashes(column: str, keys: Sequence[Key]) -> Hashes:
    """Each column has its own, so the sum of a combination's is a hash of that."""
    return np.asarray(usual_hashes(keys), np.uint64) * np.uint64(column_factor(column))


def mix_hashes(parts: Iterable[NDArray[np.integer]]) -> Hashes:
    """One hash of several numbers for each row, by SplitMix64's finaliser."""
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = state + part.astype(np.uint64, copy=False) + np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return state


def row_hashes(columns: Sequence[Cells], *, exact_keys: bool = False) -> Hashes:
    """Of each row's cells, however they are spelled and in whichever order the columns come."""
    total = np.zeros(len(columns[0].codes), np.uint64)
    for cells in columns:
        hashes = key_hashes(cells.keys) if exact_keys else usual_hashes(cells.keys)
        total += np.asarray(hashes, np.uint64)[cells.codes]
    return mix_hashes([total])


def folds_of(hashes: Hashes) -> NDArray[np.int64]:
    return (hashes % np.uint64(FOLDS)).astype(np.int64)
