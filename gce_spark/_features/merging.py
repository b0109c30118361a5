"""The counts of a union of tables, from the counts of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.pairs import NO_PAIRS, Pairs, order_pairs, prune_pairs, sum_pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Family, families
from gce_spark._values import names
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import (
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    check_size,
    offsets_of,
    renumbering,
    text_array,
)
from gce_spark.errors import InputError


def add_counts(
    parts: Sequence[CountsRecord], limits: Limits, max_cells: int | None = None
) -> CountsRecord:
    """What a part folded or pruned stays so. The info is the first part's."""
    columns = parts[0].columns
    for part in parts[1:]:
        if sorted(map(str.lower, part.columns)) != sorted(map(str.lower, columns)):
            raise InputError(
                f"Counts of different columns cannot be summed: {names.listing(columns)} against "
                f"{names.listing(part.columns)}. Count every part with the same columns."
            )
    basket_spec = _shared_basket_spec(parts)
    vocabularies = [
        _union([p.vocabularies[names.position(c, p.columns)] for p in parts], limits)
        for c in columns
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    total, totals = sum_pairs([]), Totals(np.zeros(offsets[-1], np.int64), 0, 0.0)
    for part in parts:
        positions = [names.position(name, columns) for name in part.columns]
        node = np.concatenate(
            [
                offsets[at] + renumbering(old, vocabularies[at])
                for old, at in zip(part.vocabularies, positions, strict=True)
            ]
        )
        pairs = part.pairs
        moved = order_pairs(node[pairs.first], node[pairs.second], pairs.counts)
        if basket_spec and part.basket_spec and part.totals:
            age = (basket_spec.now - part.basket_spec.now) / (basket_spec.half_life or np.inf)
            np.add.at(totals.nodes, node, _decay(part.totals.nodes, age))
            moved = Pairs(moved.codes, _decay(moved.counts, age))
            # Two values of one column that have both become rare are no pair.
            is_pair = (moved.first != moved.second) & (moved.counts > 0)
            kept = moved.counts[is_pair].sum(dtype=np.float64) / (1 - part.dropped_share)
            moved, units = moved.take(is_pair), round(part.totals.units * 0.5**age)
            totals = Totals(totals.nodes, totals.units + units, totals.pairs + float(kept))
        total = sum_pairs([total, moved])
    merged = {f.name: f.merge(parts, vocabularies, max_cells) for f in shared_families(parts)}
    has_pairs = all(part.has_pairs for part in parts)
    return CountsRecord(
        tuple(vocabularies),
        prune_pairs(
            total,
            vocabularies,
            limits.max_pairs,
            basket_spec.max_group_size if basket_spec else None,
        )
        if has_pairs
        else NO_PAIRS,
        sum(part.rows for part in parts),
        parts[0].info,
        {name: aggregate for name, aggregate in merged.items() if aggregate},
        has_pairs,
        basket_spec,
        totals if basket_spec else None,
    )


def shared_families(parts: Sequence[CountsRecord]) -> list[Family]:
    return families(set.intersection(*(set(part.families) for part in parts)))


def _shared_basket_spec(parts: Sequence[CountsRecord]) -> BasketSpec | None:
    specs = [part.basket_spec and replace(part.basket_spec, now=0) for part in parts]
    if len(set(specs)) > 1:
        raise InputError(
            "Counts cannot be summed unless all have the same group_by, max_group_size, weight "
            "and half_life, times of the same form, and arrays in the same columns."
        )
    return max(
        (part.basket_spec for part in parts if part.basket_spec), key=lambda c: c.now, default=None
    )


def _decay(counts: Ints, half_lives: float) -> Ints:
    return np.rint(counts * 0.5**half_lives).astype(np.int64) if half_lives else counts


def _union(parts: Sequence[Vocabulary], limits: Limits) -> Vocabulary:
    counted = [len(part) - part.has_rare for part in parts]
    keys = pa.concat_arrays([part.keys[:n] for part, n in zip(parts, counted, strict=True)])
    counts = np.concatenate([part.counts[:n] for part, n in zip(parts, counted, strict=True)])
    first, cells = parts[0], sum(int(part.counts.sum()) for part in parts)
    if any(part.edges != first.edges for part in parts):
        raise InputError(
            f"The counts have different bins of {first.name!r}. Count every part with the same "
            "edges, given as a list in bins."
        )
    union = replace(
        build_vocabulary(first.name, keys, counts, cells, limits),
        is_bag=first.is_bag,
        edges=first.edges,
    )
    folded = {key for part in (union, *parts) for key in as_list(part.folded)}
    return union.remembering(text_array(sorted(folded)))
