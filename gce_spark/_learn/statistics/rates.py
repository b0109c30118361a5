"""From label sums to smoothed rates.

A cell of n rows whose labels add up to s gets the rate q = (s + mp) / (n + m), where p is the
overall mean. m is the labels' variance within cells over that between them, estimated by moments:

    τ = Σ [(s − np)² − Σ(y − p)²] / n  ÷  Σ (n − 1)        m = σ²/τ − 1

A cross-fitted row of fold k gets the same of the other folds: (s − s_k + mp) / (n − n_k + m).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gce_spark._counts.label_sums import Doubles, Group, GroupSums, LabelSums, cell_codes
from gce_spark._host.messages import warn
from gce_spark._model.statistics import Statistics, stem_of
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

_LEAST, _MOST = 1.0, 1_000.0
_FEWEST_STEPS = 10  # of float32, in a standard deviation
_LARGE_LABEL = 1_000
_CELLS_AT_ONCE = 200_000


def smoothing(
    n: Doubles, s: Doubles, squares: Doubles, mean: Doubles, variance: Doubles
) -> Doubles:
    """m for each output. n is [cells], and s and squares are [cells, outputs]."""
    many = n >= 2
    n, s, squares = n[many, None], s[many], squares[many]
    within = squares - 2 * mean * s + n * mean**2
    between = (((s - n * mean) ** 2 - within) / n).sum(axis=0) / max((n - 1).sum(), 1)
    return np.clip(variance / between.clip(variance / (_MOST + 1) + 1e-300) - 1, _LEAST, _MOST)


def check_usable(sums: LabelSums) -> None:
    supervision = sums.supervision
    n, _, _ = by_output(sums.groups[0], sums)
    label, by = supervision.label, ", ".join(supervision.fold_by)
    if not n.any():
        raise InputError(f"The label {label!r} is missing in every row. Check the column's name.")
    mean, variance = moments(sums)
    if supervision.classes is None:
        _check_precision(label, abs(mean[0]), variance[0] ** 0.5)
    if (variance <= 1e-14 * mean**2).all():
        raise InputError(f"The label {label!r} is constant. Check the column and the filter.")
    if by and (len(sums.fold_values) < FOLDS or np.count_nonzero(n) < 2):
        raise InputError(
            f"fold_by ({by}) has too few values to make {FOLDS} folds of the labelled rows. "
            "Name a column with many, such as an id of the row."
        )


def _check_precision(label: str, mean: float, deviation: float) -> None:
    """Labels and features are float32, which may round a label's whole spread away."""
    step = float(np.spacing(np.float32(mean)))
    message = (
        f"The label {label!r} varies too little for its size, if at all: labels are read at "
        f"float32's precision, which near {mean:.6g} has steps of {step:g}. Subtract an offset."
    )
    if deviation > 1e-7 * mean:
        if deviation < _FEWEST_STEPS * step:
            warn(message)
    elif mean >= _LARGE_LABEL:
        raise InputError(message)


def worth_keeping(sums: LabelSums, vocabularies: Sequence[Vocabulary]) -> LabelSums:
    """Without the automatic triples that have more possible cells than there are rows."""
    supervision, rows = sums.supervision, int(sums.groups[0].rows.sum())
    kept = [
        (group, cells)
        for group, cells in zip(supervision.groups, sums.groups, strict=True)
        if len(group) < 3
        or not supervision.automatic
        or math.prod(len(vocabularies[at]) for at in group) <= rows
    ]
    groups, cells = zip(*kept, strict=True)
    return replace(sums, supervision=replace(supervision, groups=groups), groups=cells)


def statistics_of(
    sums: LabelSums, vocabularies: Sequence[Vocabulary]
) -> tuple[list[Statistics], dict[str, Any]]:
    """A block for each group, and what `info` says of them."""
    supervision, (mean, variance) = sums.supervision, moments(sums)
    found = [
        _block(group, cells, sums, vocabularies, mean, variance)
        for group, cells in zip(supervision.groups[1:], sums.groups[1:], strict=True)
    ]
    if sum(math.prod(block.sizes) + 1 for block, _ in found) >= 2**63:
        raise SettingsError("A triple has too many possible cells. Drop it, or lower max_values.")
    return [block for block, _ in found], {
        "label": supervision.label,
        "classes": supervision.classes and list(supervision.classes),
        "fold_by": list(supervision.fold_by),
        "mean": mean.tolist(),
        "floor": sums.floor,
        "groups": [record for _, record in found],
    }


def by_output(cells: GroupSums, sums: LabelSums) -> tuple[Doubles, Doubles, Doubles]:
    """n [cells, folds], s [cells, folds, outputs], and the squares [cells, outputs]."""
    if sums.supervision.classes is None:
        return cells.sums[:, :, 0], cells.sums[:, :, 1:], cells.squares[:, None]
    s = cells.sums[:, :, 1:] if sums.supervision.slots == 2 else cells.sums
    return np.einsum("cfk->cf", cells.sums), s, np.einsum("cfk->ck", s)


def moments(sums: LabelSums) -> tuple[Doubles, Doubles]:
    n, s, squares = by_output(sums.groups[0], sums)
    mean = s.sum(axis=(0, 1)) / n.sum()
    variance = (squares[0] / n.sum() - mean**2).clip(0)
    return (mean if sums.supervision.classes else _steady(mean)), variance


def _steady(values: Doubles) -> Doubles:
    """Every cell depends on these, and their last bits on the order in which floats were added."""
    return values.astype(np.float32).astype(np.float64)


def _block(
    group: Group,
    cells: GroupSums,
    sums: LabelSums,
    vocabularies: Sequence[Vocabulary],
    mean: Doubles,
    variance: Doubles,
) -> tuple[Statistics, dict[str, Any]]:
    def output(rates: Doubles) -> Doubles:
        return rates if sums.supervision.classes is None else np.log(rates / (1 - rates))

    n_fold, s_fold, squares = by_output(cells, sums)
    n, s = np.einsum("cf->c", n_fold), np.einsum("cfk->ck", s_fold)
    m = _steady(smoothing(n, s, squares, mean, variance))
    served = np.empty((len(n) + 1, len(mean) + 1), np.float32)
    crossed = np.empty((len(n) + 1, FOLDS * len(mean) + 1), np.float32)
    served[:-1, :-1] = output((s + m * mean) / (n[:, None] + m))
    served[:-1, -1], crossed[:-1, -1] = np.log1p(cells.rows), np.log(cells.rows)
    served[-1], crossed[-1] = [*output(mean), 0], [*np.tile(output(mean), FOLDS), 0]
    gain = 0.0  # By how much the cross-fitted rates lower the squared error of the mean.
    for start in range(0, len(n), _CELLS_AT_ONCE):
        part = slice(start, min(start + _CELLS_AT_ONCE, len(n)))
        own_n, own_s = n_fold[part, :, None], s_fold[part]
        rates = (s[part, None] - own_s + m * mean) / (n[part, None, None] - own_n + m)
        crossed[part, :-1] = output(rates).reshape(len(rates), -1)
        gain += float(((rates - mean) * (2 * own_s - own_n * (rates + mean))).sum())
    columns, sizes = (
        [v.name for v in vocabularies],
        tuple(len(vocabularies[at]) + 1 for at in group),
    )
    name, codes = f"{stem_of(group, columns)}_statistics", cell_codes(list(cells.nodes.T), sizes)
    total = by_output(sums.groups[0], sums)[0].sum() * variance.sum()
    return Statistics(name, group, sizes, codes, served, crossed), {
        "columns": [columns[at] for at in group],
        "cells": len(n),
        "smoothing": m.round(2).tolist(),
        "signal": round(float(gain / total), 5),
    }
