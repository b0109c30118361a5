"""The default counting engine: numpy combiners in `mapInArrow`, reduced on the executors.

The first pass counts values. If the vocabulary is small, the pairs ride along and that is all.
Otherwise the folded vocabulary is shipped, and a second pass counts pairs of node numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import and_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gce_spark._counts import pairs as sparse
from gce_spark._counts.baskets import BasketSpec, Totals, totals_of
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import Counted, Guard, changed_between_passes, check_total, no_rows
from gce_spark._spark.columns import column, join_cells, row_format_of
from gce_spark._spark.count.shuffle import shuffle, with_cells
from gce_spark._spark.runtime.shipping import map_batches, release, ship, ship_package, to_arrow
from gce_spark._values.keys import as_list
from gce_spark._values.row_format import CellSource, RowFormat
from gce_spark._values.vocabulary import (
    MAX_NODES,
    REMEMBERED,
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    check_size,
    offsets_of,
)
from gce_spark._workers import counting as tasks
from gce_spark._workers import survey as first_pass
from gce_spark._workers.broadcast import Broadcast
from gce_spark._workers.job import Batches

_PAIRS_A_REDUCER = 3_000_000
_RANKING_BUCKETS = 32
_PAIRS_A_CELL = 8  # in a basket, as a guess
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
    totals: Totals | None


class _Pass(NamedTuple):
    rows: DataFrame
    row_format: CellSource
    total: int
    vocabularies: Sequence[Vocabulary]
    basket_spec: BasketSpec | None


def count_arrow(
    df: DataFrame,
    row_format: RowFormat,
    limits: Limits,
    guard: Guard,
    basket_spec: BasketSpec | None,
) -> Counted:
    ship_package(df.sparkSession)

    def run(rows: DataFrame, source: CellSource) -> Counted:
        if basket_spec:
            return _count_baskets(
                df, row_format, _first_pass(rows, source), limits, guard, basket_spec
            )
        return _count_rows(rows, source, row_format, limits, guard)

    return with_cells(df, row_format, run, lambda found: found.rows)


def _count_baskets(
    df: DataFrame,
    row_format: RowFormat,
    partials: DataFrame,
    limits: Limits,
    guard: Guard,
    basket_spec: BasketSpec,
) -> Counted:
    total, cells, vocabularies = _read_survey(
        _rank(partials, row_format, limits), row_format, limits
    )
    second = _Pass(*_group_rows(df, row_format, basket_spec), total, vocabularies, basket_spec)
    expected = min(sum(map(len, vocabularies)) ** 2 // 2, _PAIRS_A_CELL * sum(cells))
    guard(vocabularies, min(expected, limits.max_pairs))
    pairs, totals = _second_pass(second, expected, limits.max_pairs)
    return Counted(vocabularies, pairs, total, totals)


def _count_rows(
    rows: DataFrame, source: CellSource, row_format: RowFormat, limits: Limits, guard: Guard
) -> Counted:
    survey = _rank(_first_pass(rows, source, with_pairs=True), row_format, limits)
    total, _, vocabularies = _read_survey(survey, row_format, limits)
    expected = sparse.expected_pairs(vocabularies, total)
    guard(vocabularies, min(expected, limits.max_pairs))
    early = _of_kind(survey, first_pass.PAIR)
    if len(early) <= first_pass.FEW_PAIRS and not _sum_of(survey, first_pass.PAIRS_SKIPPED):
        return Counted(vocabularies, _number_pairs(early, vocabularies, limits), total)
    second = _Pass(rows, source, total, vocabularies, None)
    return Counted(vocabularies, _second_pass(second, expected, limits.max_pairs)[0], total)


def _number_pairs(early: pa.Table, vocabularies: Sequence[Vocabulary], limits: Limits) -> Pairs:
    ends = (
        _nodes(vocabularies, early["a"], early["key"]),
        _nodes(vocabularies, early["b"], early["other"]),
    )
    pairs = sparse.sum_pairs([Pairs.of(*ends, early["n"].to_numpy())])
    return sparse.prune_pairs(pairs, vocabularies, limits.max_pairs)


def _of_kind(survey: pa.Table, kind: int) -> pa.Table:
    return survey.filter(pc.equal(survey["kind"], kind))


def _sum_of(survey: pa.Table, kind: int) -> int:
    return pc.sum(_of_kind(survey, kind)["n"]).as_py() or 0


def _read_survey(
    survey: pa.Table, row_format: RowFormat, limits: Limits
) -> tuple[int, list[int], list[Vocabulary]]:
    """The number of rows, and each column's cells and vocabulary."""
    total = _sum_of(survey, first_pass.ROWS)
    if not total:
        raise no_rows()
    cells, vocabularies = _of_kind(survey, first_pass.CELLS).sort_by("a")["n"].to_pylist(), []
    for at, name in enumerate(row_format.columns):
        found = build_vocabulary(
            name,
            _of_kind(survey, at)["key"],
            _of_kind(survey, at)["n"].to_numpy(),
            cells[at],
            limits,
        )
        vocabularies.append(replace(found, is_bag=at in row_format.bags))
    return total, cells, vocabularies


def _group_rows(
    df: DataFrame, row_format: RowFormat, basket_spec: BasketSpec
) -> tuple[DataFrame, RowFormat]:
    """The joined rows with the basket's columns, and each group's rows side by side."""
    row_format = row_format_of(
        df,
        [*row_format.columns, *basket_spec.columns],
        [row_format.columns[at] for at in row_format.bags],
    )
    rows = df.select(join_cells(row_format).alias("row"))
    if basket_spec.group_by:
        groups = join_cells(row_format_of(df, basket_spec.group_by))
        # Rows without a group are spread out, or one task would get them all.
        grouped = reduce(and_, (column(name).isNotNull() for name in basket_spec.group_by))
        keyed = df.select(
            join_cells(row_format).alias("row"),
            F.when(grouped, groups).otherwise(join_cells(row_format)).alias("key"),
        )
        rows = keyed.repartition("key").sortWithinPartitions("key").select("row")
    width = len(row_format.columns)
    return rows, row_format.as_raw(*range(width - len(basket_spec.numbers), width))


def _first_pass(rows: DataFrame, source: CellSource, *, with_pairs: bool = False) -> DataFrame:
    step = partial(first_pass.survey, row_format=source, with_pairs=with_pairs)
    return map_batches(rows, step, first_pass.SURVEY_SCHEMA)


def _rank(partials: DataFrame, row_format: RowFormat, limits: Limits) -> pa.Table:
    """Each column's most frequent values, and the pairs if they are few."""
    # One more than is needed: the missing node ranks first, and too many pairs must show.
    most = F.when(F.col("kind") == first_pass.PAIR, first_pass.FEW_PAIRS + 1).otherwise(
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
    if len(row_format.columns) * (limits.max_values + REMEMBERED) <= MAX_NODES:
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


def _second_pass(second: _Pass, expected: int, max_pairs: int) -> tuple[Pairs, Totals | None]:
    """Whether to prune has to be guessed. A wrong guess costs a pass, and changes no result."""
    vocabularies, unit = (
        second.vocabularies,
        second.basket_spec.max_group_size if second.basket_spec else None,
    )
    broadcast = ship(second.rows.sparkSession, vocabularies)
    try:
        if expected <= max_pairs:
            whole = _reduce(second, broadcast, expected, max_pairs)
            if whole.sent.size == whole.distinct:
                return sparse.prune_pairs(whole.sent, vocabularies, max_pairs, unit), whole.totals
            expected = whole.distinct
        keep = sparse.edges_per_node(vocabularies, max_pairs, unit)
        best = _reduce(second, broadcast, 2 * expected, max_pairs, keep)
        if best.distinct > 2 * max_pairs or best.sent.size == best.distinct:
            return sparse.unmirror(best.sent, max_pairs), best.totals
        return _reduce(second, broadcast, best.distinct // 2, None).sent, best.totals
    finally:
        release(broadcast)


def _reduce(
    second: _Pass,
    broadcast: Broadcast,
    expected: int,
    max_pairs: int | None,
    keep: int | None = None,
) -> _Reduced:
    """Count the pairs: all of them, or mirrored and cut to the `keep` strongest of each node."""
    rows, row_format, total, vocabularies, basket_spec = second
    mirror, size = keep is not None, sum(map(len, vocabularies))

    def partition(batches: Batches, shards: int) -> Batches:
        if basket_spec:
            return tasks.shard_baskets(
                batches, row_format, broadcast.value, basket_spec, shards, mirror
            )
        return tasks.shard_pairs(batches, row_format, broadcast.value, shards, mirror)

    def add_up(batches: Batches, shards: int) -> Batches:
        quota = None if mirror or max_pairs is None else int(1.1 * max_pairs / shards) + 1_000
        return tasks.reduce_pairs(batches, quota, keep, size, basket_spec)

    blobs = shuffle(rows, partition, add_up, _BLOBS, expected // _PAIRS_A_REDUCER + 1)
    parts: dict[int, list[Pairs]] = {0: [], tasks.SUMMARY: [], tasks.TOTALS: []}
    for at, shard in enumerate(blobs["shard"].to_pylist()):
        parts[min(shard, 0)].append(tasks.read_result(blobs["pairs"][at].as_buffer()))
    sent, summary = sparse.sum_pairs(parts[0]), sparse.concatenate(parts[tasks.SUMMARY])
    if basket_spec is None:
        check_total(int(summary.counts.sum()) // (1 + mirror), vocabularies)
        return _Reduced(sent, int(summary.codes.sum()), None)
    found = sparse.sum_pairs(parts[tasks.TOTALS])  # The last is the number of rows.
    if found.counts[-1:].sum() != total:
        raise changed_between_passes()
    weight = float(summary.counts.view(np.float64).sum()) / (1 + mirror)
    return _Reduced(sent, int(summary.codes.sum()), totals_of(found.take(slice(-1)), size, weight))
