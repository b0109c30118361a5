"""Count a table that is in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gce_spark._counts.baskets import (
    BasketSpec,
    count_unit_pairs,
    count_unit_totals,
    members_of,
    totals_of,
    unit_numbers,
    weights_of,
)
from gce_spark._counts.pairs import BLOCK_CELLS, Pairs, count_pairs, sum_and_prune
from gce_spark._counts.record import Counted, no_rows
from gce_spark._values.cells import Cells
from gce_spark._values.vocabulary import Limits, Vocabulary, check_size, offsets_of, vocabulary_of


def count_cells(columns: Sequence[str], cells: Sequence[Cells], limits: Limits) -> Counted:
    rows, vocabularies = cells[0].rows, count_values(columns, cells, limits)
    offsets = offsets_of(vocabularies)
    nodes = [v.nodes(column, v.rare) for v, column in zip(vocabularies, cells, strict=True)]
    step = BLOCK_CELLS // len(columns)

    def parts() -> Iterator[Pairs]:
        for start in range(0, rows, step):
            yield from count_pairs([column[start : start + step] for column in nodes], offsets)

    return Counted(vocabularies, sum_and_prune(parts, vocabularies, limits.max_pairs), rows)


def count_baskets(
    columns: Sequence[str],
    cells: Sequence[Cells],
    others: Sequence[Cells],
    basket_spec: BasketSpec,
    limits: Limits,
) -> Counted:
    """`others` are the cells of `basket_spec.columns`."""
    rows, vocabularies = cells[0].rows, count_values(columns, cells, limits)
    units = unit_numbers(others[: len(basket_spec.group_by)], rows)
    members = members_of(vocabularies, cells, units, weights_of(basket_spec, others, rows))
    size, weights = sum(map(len, vocabularies)), list[float]()

    def parts() -> Iterator[Pairs]:
        weights.clear()
        for pairs in count_unit_pairs(members, basket_spec):
            weights.append(float(pairs.counts.sum(dtype=np.float64)))
            yield pairs

    pairs = sum_and_prune(parts, vocabularies, limits.max_pairs, basket_spec.max_group_size)
    totals = totals_of(count_unit_totals(members, size), size, sum(weights))
    return Counted(vocabularies, pairs, rows, totals)


def count_values(
    columns: Sequence[str], cells: Sequence[Cells], limits: Limits
) -> list[Vocabulary]:
    if not cells[0].rows:
        raise no_rows()
    vocabularies = [vocabulary_of(*column, limits) for column in zip(columns, cells, strict=True)]
    check_size(sum(map(len, vocabularies)))
    return vocabularies
