"""A column's values, as its sums know them.

Sums need no vocabulary. A record without vectors keeps one only while it is small, or where the
user has asked for rare values. Whatever shows values to people reads them from the sums.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.ledger import LEDGER
from gce_spark._sums.shards import Layers, Sums
from gce_spark._sums.table import Table, add_up
from gce_spark._values.hashing import MISSING_TEXT
from gce_spark._values.vocabulary import (
    MAX_NODES,
    REMEMBERED,
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    text_array,
)

Record = TypeVar("Record")

MOST_VALUES = MAX_NODES // 4  # of one column, unless the user says otherwise


class Values(NamedTuple):
    index: pd.Index  # of their hashes
    keys: pa.Array
    counts: Ints


def summed(aggregates: Mapping[str, Aggregate]) -> list[Aggregate]:
    """Those of families."""
    return [own for name, own in aggregates.items() if name != LEDGER]


def read_values(aggregates: Mapping[str, Aggregate], column: str) -> Values:
    """Each that any family has. In one of an earlier format, a budget may have dropped some."""
    found = [_scan(_layers(own, column)) for own in summed(aggregates)]
    hashes, keys, counts = zip(*(own for pieces in found for own in pieces), strict=True)
    first = np.flatnonzero(~(index := pd.Index(np.concatenate(hashes))).duplicated())
    return Values(index[first], pa.concat_arrays(keys).take(first), np.concatenate(counts)[first])


def count_values(aggregates: Mapping[str, Aggregate], column: str) -> int:
    return _layers(summed(aggregates)[0], column).count_keys()


def vocabulary_of(aggregate: Aggregate, like: Vocabulary, limits: Limits) -> Vocabulary:
    """The most frequent values, found in memory that follows their number."""
    most, keys, counts = limits.max_values + REMEMBERED, text_array([]), np.zeros(0, np.int64)
    for _, more_keys, more_counts in _scan(_layers(aggregate, like.name)):
        keys, counts = pa.concat_arrays([keys, more_keys]), np.append(counts, more_counts)
        if len(counts) > 2 * most:
            ranked = pa.table({"filled": pc.is_valid(keys), "n": -counts, "key": keys})
            kept = pc.sort_indices(ranked, [(n, "ascending") for n in ranked.column_names])[:most]
            keys, counts = keys.take(kept), counts[kept.to_numpy()]
    found = build_vocabulary(like.name, keys, counts, aggregate.rows, limits)
    return replace(found, edges=like.edges)


def vocabularies_of(
    aggregates: Mapping[str, Aggregate], like: Sequence[Vocabulary], limits: Limits, limited: bool
) -> tuple[Vocabulary, ...]:
    """Those to keep: blank ones, if they would be neither whole nor asked for."""
    if not limited and any(count_values(aggregates, v.name) > limits.max_values for v in like):
        return blank(like)
    return tuple(vocabulary_of(summed(aggregates)[0], v, limits) for v in like)


def blank(vocabularies: Sequence[Vocabulary]) -> tuple[Vocabulary, ...]:
    nothing = text_array([]), np.zeros(0, np.int64)
    return tuple(Vocabulary(v.name, *nothing, edges=v.edges) for v in vocabularies)


def is_blank(record: Any) -> bool:
    return not any(map(len, record.vocabularies))


def with_vocabularies(record: Record) -> Record:
    """Counts or a model, with their values filled in if they have kept none."""
    given: Any = record
    if not is_blank(given):
        return record
    limits = Limits(1, MOST_VALUES, 1)
    found = tuple(
        vocabulary_of(summed(_about(given, v.name))[0], v, limits) for v in given.vocabularies
    )
    return replace(given, vocabularies=found)


def sizes_of(record: Any) -> dict[str, int]:
    if not is_blank(record):
        return dict(record.sizes)
    return {name: count_values(_about(record, name), name) for name in record.columns}


def _about(record: Any, column: str) -> Any:
    """Its own aggregates, or if it has only logs, those of the first with this key."""
    logs = (log.record for log in getattr(record, "logs", ()))
    theirs = (own for own in logs if list(map(str.lower, own.columns)) == [column.lower()])
    return (record if summed(record.aggregates) else next(theirs)).aggregates


def _layers(aggregate: Aggregate, column: str) -> Layers:
    """None, for a column that is summed only together with others."""
    return aggregate.tables.get((column.lower(),), Sums((), 1)).seen_from()


def _scan(layers: Layers) -> Iterator[tuple[Any, pa.Array, Ints]]:
    """A summary has the rows in its first lane too."""
    for tables in layers.scan():
        table: Table = add_up([own._replace(sums=own.sums[:, :1]) for own in tables])
        texts = text_array([]) if table.texts is None else table.texts
        keys = pc.if_else(pc.equal(texts, MISSING_TEXT), None, texts)
        yield table.keys, keys, table.totals()[:, 0].astype(np.int64)
