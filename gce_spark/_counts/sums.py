"""The counts of a union of tables, from the counts of each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gce_spark._counts.label_sums import add_sums
from gce_spark._counts.pairs import NO_PAIRS, ordered, pruned, summed
from gce_spark._counts.record import CountsRecord
from gce_spark._values import names
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import (
    Limits,
    Vocabulary,
    check_size,
    fold,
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
    rows = sum(part.rows for part in parts)
    vocabularies = [
        _union([p.vocabularies[names.position(c, p.columns)] for p in parts], rows, limits)
        for c in columns
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    total = summed([])
    for part in parts:
        positions = [names.position(name, columns) for name in part.columns]
        node = np.concatenate(
            [
                offsets[at] + renumbering(old, vocabularies[at])
                for old, at in zip(part.vocabularies, positions, strict=True)
            ]
        )
        pairs = part.pairs
        total = summed([total, ordered(node[pairs.first], node[pairs.second], pairs.counts)])
    labelled = [(part.sums, part.vocabularies) for part in parts if part.sums]
    has_pairs = all(part.has_pairs for part in parts)
    return CountsRecord(
        tuple(vocabularies),
        pruned(total, vocabularies, limits.max_pairs) if has_pairs else NO_PAIRS,
        parts[0].info,
        add_sums(labelled, vocabularies, max_cells) if len(labelled) == len(parts) else None,
        has_pairs,
    )


def _union(parts: Sequence[Vocabulary], rows: int, limits: Limits) -> Vocabulary:
    counted = [len(part) - part.has_rare for part in parts]
    keys = pa.concat_arrays([part.keys[:n] for part, n in zip(parts, counted, strict=True)])
    counts = np.concatenate([part.counts[:n] for part, n in zip(parts, counted, strict=True)])
    union = fold(parts[0].name, keys, counts, rows, limits)
    folded = {key for part in (union, *parts) for key in as_list(part.folded)}
    return union.remembering(text_array(sorted(folded)))
