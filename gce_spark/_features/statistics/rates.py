"""From label sums to smoothed rates.

A combination of n rows whose labels add up to s gets the rate q = (s + mp) / (n + m), where p is
the overall mean. m is the labels' variance within combinations over that between them, by moments:

    τ = Σ [(s − np)² − Σ(y − p)²] / n  ÷  Σ (n − 1)        m = σ²/τ − 1

A cross-fitted row of fold k gets the same of the other folds: (s − s_k + mp) / (n − n_k + m).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gce_spark._counts.record import CrossInfo, Source, StatisticsInfo
from gce_spark._features.statistics.block import Statistics
from gce_spark._features.statistics.sums import CrossSums, LabelSums, combination_codes
from gce_spark._model.block import stem_of
from gce_spark._values.hashing import FOLDS
from gce_spark._values.numbers import check_precision
from gce_spark._values.vocabulary import Cross, Doubles, Vocabulary
from gce_spark.errors import InputError, SettingsError

_LEAST, _MOST = 1.0, 1_000.0
_CELLS_AT_ONCE = 200_000


def smoothing(
    n: Doubles, s: Doubles, squares: Doubles, mean: Doubles, variance: Doubles
) -> Doubles:
    """m for each output. n is [combinations], and s and squares are [combinations, outputs]."""
    many = n >= 2
    n, s, squares = n[many, None], s[many], squares[many]
    within = squares - 2 * mean * s + n * mean**2
    between = (((s - n * mean) ** 2 - within) / n).sum(axis=0) / max((n - 1).sum(), 1)
    return np.clip(variance / between.clip(variance / (_MOST + 1) + 1e-300) - 1, _LEAST, _MOST)


def check_usable(sums: LabelSums) -> None:
    target_spec = sums.target_spec
    n, _, _ = by_output(sums.groups[0], sums)
    label, by = target_spec.label, ", ".join(target_spec.fold_by)
    if not n.any():
        raise InputError(f"The label {label!r} is missing in every row. Check the column's name.")
    mean, variance = moments(sums)
    if target_spec.classes is None:
        check_precision(label, mean[0], variance[0] ** 0.5)
    if (variance <= 1e-14 * mean**2).all():
        raise InputError(f"The label {label!r} is constant. Check the column and the filter.")
    if by and (len(sums.fold_values) < FOLDS or np.count_nonzero(n) < 2):
        raise InputError(
            f"fold_by ({by}) has too few values to make {FOLDS} folds of the labelled rows. "
            "Name a column with many, such as an id of the row."
        )


def drop_sparse_triples(sums: LabelSums, vocabularies: Sequence[Vocabulary]) -> LabelSums:
    """Without the automatic triples that have more possible combinations than there are rows."""
    target_spec, rows = sums.target_spec, int(sums.groups[0].rows.sum())
    kept = [
        (cross, combinations)
        for cross, combinations in zip(target_spec.groups, sums.groups, strict=True)
        if len(cross) < 3
        or not target_spec.automatic
        or math.prod(len(vocabularies[at]) for at in cross) <= rows
    ]
    groups, combinations = zip(*kept, strict=True)
    return replace(sums, target_spec=replace(target_spec, groups=groups), groups=combinations)


def statistics_of(
    sums: LabelSums, vocabularies: Sequence[Vocabulary], sources: list[Source]
) -> tuple[list[Statistics], StatisticsInfo]:
    """A block for each cross, and what `info` says of them."""
    target_spec, (mean, variance) = sums.target_spec, moments(sums)
    found = [
        _block(cross, combinations, sums, vocabularies, mean, variance)
        for cross, combinations in zip(target_spec.groups[1:], sums.groups[1:], strict=True)
    ]
    if sum(math.prod(block.sizes) + 1 for block, _ in found) >= 2**63:
        raise SettingsError("A triple has too many possible cells. Drop it, or lower max_values.")
    return [block for block, _ in found], {
        "label": target_spec.label,
        "classes": None if target_spec.classes is None else list(target_spec.classes),
        "fold_by": list(target_spec.fold_by),
        "mean": mean.tolist(),
        "floor": sums.floor,
        "groups": [record for _, record in found],
        "sources": sources,
    }


def by_output(combinations: CrossSums, sums: LabelSums) -> tuple[Doubles, Doubles, Doubles]:
    """For each combination: n [folds], s [folds, outputs], and the squares [outputs]."""
    if sums.target_spec.classes is None:
        return (
            combinations.sums[:, :, 0],
            combinations.sums[:, :, 1:],
            combinations.squares[:, None],
        )
    s = combinations.sums[:, :, 1:] if sums.target_spec.slots == 2 else combinations.sums
    return np.einsum("cfk->cf", combinations.sums), s, np.einsum("cfk->ck", s)


def moments(sums: LabelSums) -> tuple[Doubles, Doubles]:
    n, s, squares = by_output(sums.groups[0], sums)
    mean = s.sum(axis=(0, 1)) / n.sum()
    variance = (squares[0] / n.sum() - mean**2).clip(0)
    return (mean if sums.target_spec.classes else _steady(mean)), variance


def _steady(values: Doubles) -> Doubles:
    """Every rate depends on these, and their last bits on the order in which floats were added."""
    return values.astype(np.float32).astype(np.float64)


def _block(
    cross: Cross,
    combinations: CrossSums,
    sums: LabelSums,
    vocabularies: Sequence[Vocabulary],
    mean: Doubles,
    variance: Doubles,
) -> tuple[Statistics, CrossInfo]:
    def output(rates: Doubles) -> Doubles:
        return rates if sums.target_spec.classes is None else np.log(rates / (1 - rates))

    n_fold, s_fold, squares = by_output(combinations, sums)
    n, s = np.einsum("cf->c", n_fold), np.einsum("cfk->ck", s_fold)
    m = _steady(smoothing(n, s, squares, mean, variance))
    full = np.empty((len(n) + 1, len(mean) + 1), np.float32)
    out_of_fold = np.empty((len(n) + 1, FOLDS * len(mean) + 1), np.float32)
    full[:-1, :-1] = output((s + m * mean) / (n[:, None] + m))
    full[:-1, -1], out_of_fold[:-1, -1] = np.log1p(combinations.rows), np.log(combinations.rows)
    full[-1], out_of_fold[-1] = [*output(mean), 0], [*np.tile(output(mean), FOLDS), 0]
    gain = 0.0  # By how much the cross-fitted rates lower the squared error of the mean.
    for start in range(0, len(n), _CELLS_AT_ONCE):
        part = slice(start, min(start + _CELLS_AT_ONCE, len(n)))
        own_n, own_s = n_fold[part, :, None], s_fold[part]
        rates = (s[part, None] - own_s + m * mean) / (n[part, None, None] - own_n + m)
        out_of_fold[part, :-1] = output(rates).reshape(len(rates), -1)
        gain += float(((rates - mean) * (2 * own_s - own_n * (rates + mean))).sum())
    columns, sizes = (
        [v.name for v in vocabularies],
        tuple(len(vocabularies[at]) + 1 for at in cross),
    )
    name, codes = (
        f"{stem_of(cross, columns)}_statistics",
        combination_codes(list(combinations.nodes.T), sizes),
    )
    total = by_output(sums.groups[0], sums)[0].sum() * variance.sum()
    return Statistics(name, cross, sizes, codes, full, out_of_fold), {
        "columns": [columns[at] for at in cross],
        "cells": len(n),
        "smoothing": m.round(2).tolist(),
        "signal": round(float(gain / total), 5),
    }
