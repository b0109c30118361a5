"""Hashes of keys, the same in every process and release. Stored models' folds rest on them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, usual_spellings

FOLDS = 5

Hashes = NDArray[np.uint64]


def key_hashes(keys: Sequence[Key]) -> Hashes:
    """pandas' SipHash. Decomposed text stands for missing, since no key is ever that."""
    texts = np.array(["e\u0301" if key is None else key for key in keys], object)
    return pd.util.hash_array(texts, hash_key="0123456789123456", categorize=False)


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
        total += key_hashes(cells.keys if exact_keys else usual_spellings(cells.keys))[cells.codes]
    return mix_hashes([total])


def folds_of(hashes: Hashes) -> NDArray[np.int64]:
    return (hashes % np.uint64(FOLDS)).astype(np.int64)
