"""The default counting engine: numpy combiners in `mapInArrow`, reduced on the executors.

The first pass counts values. If the vocabulary is small, the pairs ride along and that is all.
Otherwise the folded vocabulary is shipped, and a second pass counts pairs of node numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gce_spark._counts import pairs as sparse
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import Guard, check_total, no_rows
from gce_spark._spark.columns import joined
from gce_spark._spark.runtime.shipping import release, ship, ship_package
from gce_spark._spark.runtime.transfer import to_arrow
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import (
    MAX_NODES,
    REMEMBERED,
    Ints,
    Limits,
    Vocabulary,
    check_size,
    fold,
    offsets_of,
)
from gce_spark._values.wire import Wire
from gce_spark._workers import counting as tasks
from gce_spark._workers.parcels import Parcel

_PAIRS_A_REDUCER = 3_000_000
_SHARDS_A_REDUCER = 16  # Spark deals shards out by hash, which is even only with many.
_MOST_SHARDS = 2**16
_RANKING_BUCKETS = 32
_SURVEY = pa.schema(
    {
        "kind": pa.int32(),
        "a": pa.int32(),
        "key": pa.large_string(),
        "b": pa.int32(),
        "other": pa.large_string(),
        "n": pa.int64(),
    }
)
_BLOBS = pa.schema({"shard": pa.int32(), "pairs": pa.binary()})


class _Reduced(NamedTuple):
    sent: Pairs
    distinct: int  # what the reducers saw, of which they may have sent less


def count_arrow(
    df: DataFrame, wire: Wire, limits: Limits, guard: Guard
) -> tuple[list[Vocabulary], Pairs]:
    ship_package(df.sparkSession)
    rows = df.select(joined(wire).alias("row"))
    survey = _survey(rows, wire, limits)

    def of_kind(kind: int) -> pa.Table:
        return survey.filter(pc.equal(survey["kind"], kind))

    total = pc.sum(of_kind(tasks.ROWS)["n"]).as_py()
    if not total:
        raise no_rows()
    vocabularies = [
        fold(name, values["key"], values["n"].to_numpy(), total, limits)
        for name, values in zip(wire.columns, map(of_kind, range(len(wire.columns))), strict=True)
    ]
    expected = sparse.expected_pairs(vocabularies, total)
    guard(vocabularies, min(expected, limits.max_pairs))
    early = of_kind(tasks.PAIR)
    if len(of_kind(tasks.PAIRS_SKIPPED)) or len(early) > tasks.FEW_PAIRS:
        return vocabularies, _second_pass(rows, wire, vocabularies, expected, limits.max_pairs)
    first = _nodes(vocabularies, early["a"], early["key"])
    second = _nodes(vocabularies, early["b"], early["other"])
    pairs = sparse.summed([Pairs.of(first, second, early["n"].to_numpy())])
    return vocabularies, sparse.pruned(pairs, vocabularies, limits.max_pairs)


def _survey(rows: DataFrame, wire: Wire, limits: Limits) -> pa.Table:
    """Each column's most frequent values, and the pairs if they are few."""
    partials = rows.mapInArrow(lambda batches: tasks.survey(batches, wire), tasks.SURVEY_SCHEMA)
    # One more than is needed: the missing node ranks first, and too many pairs must show.
    most = F.when(F.col("kind") == tasks.PAIR, tasks.FEW_PAIRS + 1).otherwise(
        limits.max_values + REMEMBERED + 1
    )

    def top(frame: DataFrame, *within: str) -> DataFrame:
        ranking = Window.partitionBy(*within).orderBy(F.isnotnull("key"), F.desc("n"), "key")
        return frame.withColumn("rank", F.row_number().over(ranking)).where(F.col("rank") <= most)

    # Ranked in buckets first, so that no single task has to sort all of an id column.
    bucketed = partials.withColumn("bucket", F.pmod(F.hash("key"), F.lit(_RANKING_BUCKETS)))
    totals = (
        bucketed.repartition("kind", "bucket")
        .groupBy("kind", "bucket", "a", "key", "b", "other")
        .agg(F.sum("n").alias("n"))
    )
    ranked = top(top(totals, "kind", "bucket"), "kind").select(*_SURVEY.names)
    if len(wire.columns) * (limits.max_values + REMEMBERED) <= MAX_NODES:
        return to_arrow(ranked, _SURVEY)
    survey = to_arrow(ranked.limit(MAX_NODES + 1), _SURVEY)
    check_size(len(survey))
    return survey


def _nodes(vocabularies: Sequence[Vocabulary], columns: pa.Array, keys: pa.Array) -> Ints:
    which, nodes = columns.to_numpy(), np.empty(len(keys), np.int64)
    for at, (v, start) in enumerate(zip(vocabularies, offsets_of(vocabularies), strict=False)):
        mine = np.flatnonzero(which == at)
        nodes[mine] = start + v.find(as_list(keys.take(mine)), v.rare)
    return nodes


def _second_pass(
    rows: DataFrame, wire: Wire, vocabularies: Sequence[Vocabulary], expected: int, max_pairs: int
) -> Pairs:
    """Whether to prune has to be guessed. A wrong guess costs a pass, and changes no result."""
    parcel = ship(rows.sparkSession, vocabularies)
    try:
        if expected <= max_pairs:
            whole = _reduce(rows, wire, vocabularies, parcel, expected, max_pairs)
            if whole.sent.size == whole.distinct:
                return sparse.pruned(whole.sent, vocabularies, max_pairs)
            expected = whole.distinct
        keep = sparse.edges_per_node(vocabularies, max_pairs)
        best = _reduce(rows, wire, vocabularies, parcel, 2 * expected, max_pairs, keep)
        if best.distinct > 2 * max_pairs or best.sent.size == best.distinct:
            return sparse.unmirrored(best.sent, max_pairs)
        return _reduce(rows, wire, vocabularies, parcel, best.distinct // 2, None).sent
    finally:
        release(parcel)


def _reduce(
    rows: DataFrame,
    wire: Wire,
    vocabularies: Sequence[Vocabulary],
    parcel: Parcel,
    expected: int,
    max_pairs: int | None,
    keep: int | None = None,
) -> _Reduced:
    """Count the pairs: all of them, or mirrored and cut to the `keep` strongest of each node."""
    reducers = min(expected // _PAIRS_A_REDUCER + 1, _MOST_SHARDS // _SHARDS_A_REDUCER)
    shards, mirror = reducers * _SHARDS_A_REDUCER, keep is not None
    quota = None if mirror or max_pairs is None else int(1.1 * max_pairs / shards) + 1_000
    reduced = (
        rows.mapInArrow(
            lambda batches: tasks.shard_pairs(batches, wire, parcel.value, shards, mirror),
            tasks.BLOB_SCHEMA,
        )
        .repartition(reducers, "shard")
        .mapInArrow(lambda batches: tasks.reduce_pairs(batches, quota, keep), tasks.BLOB_SCHEMA)
    )
    blobs = to_arrow(reduced, _BLOBS)
    parts: tuple[list[Pairs], list[Pairs]] = [], []
    for at, shard in enumerate(blobs["shard"].to_pylist()):
        parts[shard == tasks.SUMMARY].append(tasks.read_blobs(blobs["pairs"][at].as_buffer()))
    sent, summary = sparse.summed(parts[0]), sparse.concatenated(parts[1])
    check_total(int(summary.counts.sum()) // (1 + mirror), vocabularies)
    return _Reduced(sent, int(summary.codes.sum()))
