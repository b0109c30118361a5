"""Bring a model's sums to a frame's rows: small ones by broadcast, and large ones by a join."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._model.keyed import Keyed, Timed
from gce_spark._model.lookup import Joined, Lookup, Periods
from gce_spark._spark import sums
from gce_spark._spark.columns import column, join_cells, row_format_of, survives_arrow
from gce_spark._spark.encoding import row_format_for
from gce_spark._spark.runtime.persist import fixed, is_drawn
from gce_spark._spark.runtime.session import is_connect, is_local
from gce_spark._spark.runtime.shipping import map_batches, ship
from gce_spark._sums.shards import Run, Shard, Sums
from gce_spark._sums.summing import SumRows, target_of
from gce_spark._values.numbers import Decimals
from gce_spark._workers import sums as tasks
from gce_spark._workers.encoding import CHANGED
from gce_spark._workers.lookup_join import JoinTasks
from gce_spark.errors import SettingsError

_GROUP_BYTES = 16 << 20  # of floats that a task holds at once. More would leave the cache.
_MOST_GROUPS = 2**16
_FEWEST_GROUPS = 64  # where the number of cores is unknown
_GROUPS_A_TASK = 16  # Spark assigns them by hash, which is even only with several.
_FEW_ROWS = 500_000  # Each batch of rows adds up its keys' periods again, which pays up to here.

Log = tuple[DataFrame, SumRows, int]  # events that are summed on the way, and their likely weight

_made: WeakKeyDictionary[Lookup, dict[Any, Lookup]] = WeakKeyDictionary()


def bring_sums(
    df: DataFrame,
    lookup: Lookup,
    decimals: Decimals,
    kept: Sequence[str],
    periods: Periods | None,
    log: Log | None,
) -> tuple[Lookup, DataFrame]:
    """The lookup to send to executors, and the frame with the floats of the blocks that are joined.

    That then has only the `kept` columns, and its rows come in another order.
    """
    spark, first = df.sparkSession, periods.first if periods else None
    every = [*filter(None, [lookup.ledger]), *lookup.keyed]
    large = [b for b in every if _is_joined(b, spark, periods) or (log and _is_of(b, log))]
    if large and df.isStreaming:
        if sum(block.sums.apart.weight for block in large) > sums.DRIVER_FLOATS:
            raise SettingsError(
                "This model is too large to broadcast, and a stream cannot be joined with it. "
                "Encode inside foreachBatch."
            )
        large = []
    is_late = first is not None and all(
        block.layers(first) is block.layers(2**60) for block in every if _is_timed(block)
    )
    key = is_local(spark), is_late, tuple(block.name for block in large)
    if key not in (made := _made.setdefault(lookup, {})):  # So that it is broadcast once.
        made[key] = lookup.with_sums(partial(_to_send, *key))
    sent = made[key]
    if large and is_drawn(df):  # The rows are read twice, and must be the same each time.
        df = fixed(df)
    # Which fold a row asks for depends on what the ledger says of it.
    for blocks in (
        [b for b in large if b is lookup.ledger],
        [b for b in large if b is not lookup.ledger],
    ):
        if blocks:
            is_ledger = blocks[0] is lookup.ledger
            bare = tuple(replace(block, sums=Sums((), block.sums.lanes)) for block in blocks)
            asking = replace(sent, blocks=bare)
            asking = replace(asking, folding=None, ledger=None) if is_ledger else asking
            sources = [block.layers(first or 0) for block in blocks]
            widths = {block.name: block.width + 1 for block in blocks}
            name = "joined" + "_" * max(map(len, df.columns))
            df = _join(df, asking, decimals, kept, name, sources, None if is_ledger else log)
            sent = replace(sent, joined=Joined(name, {**(sent.joined or (0, {}))[1], **widths}))
    return sent, df


def _is_timed(block: Keyed) -> bool:
    return isinstance(block.formula, Timed)


def _is_of(block: Keyed, log: Log) -> bool:
    return block.formula.spec == log[1].specs[0]


def _is_joined(block: Keyed, spark: SparkSession, periods: Periods | None) -> bool:
    """Executors on the driver's own machine map a local folder's shards, as `lookup` does."""
    if block.room >= 0:
        return False
    shards = [shard for run in block.sums.runs for shard in run.every]
    is_at_hand = is_local(spark) and all(not s.file or s.file.path for s in shards)
    is_long = (
        _is_timed(block) and periods and periods.last > periods.first and periods.rows > _FEW_ROWS
    )
    return bool(is_long) or not is_at_hand


def _to_send(is_local: bool, is_late: bool, joined: Sequence[str], block: Keyed) -> Sums:
    def send(shard: Shard) -> Shard:
        file = shard.file
        return shard if is_local and file and file.path and not file.is_gone else shard.in_memory()

    runs = [] if block.name in joined else block.sums.runs
    if is_late:  # The summaries serve all the rows.
        runs = [Run(run.shards, (), run.summary, run.is_closed) for run in runs]
    return replace(block.sums, runs=tuple(runs)).with_shards(send)


def _join(
    df: DataFrame,
    lookup: Lookup,
    decimals: Decimals,
    kept: Sequence[str],
    name: str,
    sources: Sequence[Any],
    log: Log | None,
) -> DataFrame:
    """The `kept` columns, and each row's floats as the bytes of column `name`."""
    spark, blocks = df.sparkSession, lookup.keyed
    cores = None if is_connect(spark) else spark.sparkContext.defaultParallelism
    fewest = 4 * cores if cores else _FEWEST_GROUPS
    spread = max(getattr(block.formula, "spread", 1) for block in blocks)
    weight = spread * (sum(source.weight for source in sources) + (log[2] if log else 0))
    ranges = max(sums.count_ranges(weight), fewest)
    size = df.count() * sum(4 * block.width + 12 for block in blocks)
    groups = min(max(size // _GROUP_BYTES + 1, fewest), _MOST_GROUPS)
    row_format = row_format_for(df, lookup, decimals)
    join = JoinTasks(ship(spark, lookup), row_format, ranges)
    summed = sums.scatter(spark, sources, ranges)
    if log:
        summed = summed.union(_sum_events(log, blocks, ranges))

    def shuffle(rows: DataFrame, tasks: int) -> DataFrame:
        """Without a number of partitions, adaptive execution fits it to the cluster."""
        by = F.shiftright("key", 1)
        if cores is None:
            return rows.repartition(by).sortWithinPartitions("key")
        return rows.repartition(max(tasks, cores), by).sortWithinPartitions("key")

    def with_floats(given: DataFrame) -> DataFrame:
        """From a frame of `data` and further columns to one of those and `floats`."""
        key = (F.pmod(F.xxhash64("data"), F.lit(groups)) * 2 + 1).cast("int").alias("key")
        keyed = given.select(key, F.lit(0).alias("part"), "*")
        asked = map_batches(keyed.select("key", "data"), join.ask, sums.SCHEMA)
        answers = map_batches(shuffle(summed.union(asked), ranges // 4), join.answer, sums.SCHEMA)
        both = keyed.unionByName(answers, allowMissingColumns=True)
        both = shuffle(both, groups // _GROUPS_A_TASK)
        schema = T.StructType([*both.schema.fields[3:], T.StructField("floats", T.BinaryType())])
        return map_batches(both, join.assemble, schema)

    # Under plain names, since mapInArrow cannot take every name that a table can.
    plain = [f"c{at}" for at in range(len(kept))]
    given = df.select(join_cells(row_format), *map(column, kept)).toDF("data", *plain)
    if survives_arrow(given.schema):
        found = with_floats(given)
    else:
        distinct = given.select("data").distinct().withColumn("row", F.col("data"))
        found = given.join(with_floats(distinct).toDF("data", "floats"), "data", "left")
        found = found.withColumn("floats", F.coalesce("floats", F.raise_error(CHANGED)))
    fields = {field.name: field for field in df.schema.fields}
    named = (
        F.col(c).alias(k, metadata=fields[k].metadata) for c, k in zip(plain, kept, strict=True)
    )
    return found.select(*named, F.col("floats").alias(name))


def _sum_events(log: Log, blocks: Sequence[Keyed], ranges: int) -> DataFrame:
    events, job, _ = log
    (spec,) = job.specs
    source = row_format_of(events, job.columns).as_raw(*job.raw)
    step = partial(tasks.sum_rows, job, source, ranges)
    summed = map_batches(events.select(join_cells(source).alias("row")), step, sums.SCHEMA)
    timed = [at for at, block in enumerate(blocks) if _is_of(block, log)]
    names = (tuple(sorted(spec.columns[c].lower() for c in blocks[at].columns)) for at in timed)
    numbers = [job.targets.index(target_of(spec, name)) for name in names]
    parts = F.create_map(*(F.lit(n) for pair in zip(numbers, timed, strict=True) for n in pair))
    return summed.where(F.col("part").isin(numbers)).withColumn("part", parts[F.col("part")])
