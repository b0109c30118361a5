"""The encodings that `benchmarks.features` compares with ours, and the random controls.

Each takes the integer codes of all rows, [rows, columns], and the positions of the training and the
test rows. It returns the features of both, and never sees a test row's label.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

import gce_spark as gce

Features = tuple[Any, Any]
Cross = tuple[int, ...]  # positions of columns


def list_crosses(model: gce.Model, columns: Sequence[str]) -> list[Cross]:
    """The columns, pairs and triples that a model has statistics for."""
    crosses = model.info["statistics"]["groups"]
    return [tuple(map(columns.index, cross["columns"])) for cross in crosses]


def cross_codes(codes: np.ndarray, crosses: Sequence[Cross]) -> np.ndarray:
    """A column for each cross, with a code for each combination of its values."""
    frame = pd.DataFrame(codes)
    return np.column_stack([frame.groupby(list(cross)).ngroup() for cross in crosses])


def target_encode(
    codes: np.ndarray, train: np.ndarray, test: np.ndarray, labels: np.ndarray, classify: bool
) -> Features:
    """scikit-learn's TargetEncoder, out of fold. `labels` are those of the training rows."""
    encoder = TargetEncoder(
        target_type="auto" if classify else "continuous", cv=KFold(5, shuffle=True, random_state=0)
    )
    return encoder.fit_transform(codes[train], labels), encoder.transform(codes[test])


def one_hot_encode(codes: np.ndarray, train: np.ndarray, test: np.ndarray) -> Features:
    encoder = OneHotEncoder(handle_unknown="ignore", dtype=np.float32)
    return encoder.fit_transform(codes[train]), encoder.transform(codes[test])


def draw_narrow_vectors(codes: np.ndarray, train: np.ndarray, test: np.ndarray) -> Features:
    """Eight uniform numbers for each value."""
    generator = np.random.default_rng(0)
    table = np.hstack([generator.random((c.max() + 2, 8), np.float32)[c] for c in codes.T])
    return table[train], table[test]


def draw_wide_vectors(codes: np.ndarray, train: np.ndarray, test: np.ndarray) -> Features:
    """Normal numbers, as many as our vectors have by default. Unseen values get the mean vector."""
    generator, parts = np.random.default_rng(0), []
    for column in codes.T:
        seen = pd.Index(np.unique(column[train]))
        table = generator.standard_normal((len(seen), np.clip(len(seen) - 1, 1, 32)), np.float32)
        parts.append(np.vstack([table, table.mean(axis=0)])[seen.get_indexer(column)])
    table = np.hstack(parts)
    return table[train], table[test]
