"""What a counting engine does, which there are, and the plain one, which explodes each row."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from gce_spark._counts import pairs as sparse
from gce_spark._counts.baskets import BasketSpec
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import Counted, Guard, check_total, no_rows
from gce_spark._spark.columns import print_cells
from gce_spark._spark.count.arrow import count_arrow
from gce_spark._spark.runtime.shipping import to_arrow
from gce_spark._values.keys import as_list
from gce_spark._values.row_format import RowFormat
from gce_spark._values.vocabulary import (
    Limits,
    Vocabulary,
    build_vocabulary,
    offsets_of,
    text_array,
)
from gce_spark.errors import InputError, SettingsError

_MOST_RAW_VALUES = 2_000_000
_VALUES = pa.schema({"a": pa.int32(), "x": pa.large_binary(), "count": pa.int64()})
_PAIRS = pa.schema({"i": pa.int64(), "j": pa.int64(), "n": pa.int64()})


# The reference engine explodes each row's pairs and reduces them in the JVM, without Python.


def count_explode(
    df: DataFrame,
    row_format: RowFormat,
    limits: Limits,
    guard: Guard,
    basket_spec: BasketSpec | None,
) -> Counted:
    if basket_spec:
        raise SettingsError(
            "The explode engine counts plain rows: no group_by, weight, half_life or arrays. "
            "Drop --count-engine."
        )
    cells = df.select(F.array(*print_cells(row_format)).alias("cells"))
    first = cells.select("cells", F.posexplode("cells").alias("a", "x"))
    distinct = first.groupBy("a", F.col("x").cast("binary").alias("x")).count()
    raw = to_arrow(distinct.limit(_MOST_RAW_VALUES + 1), _VALUES)
    if not len(raw):
        raise no_rows()
    if len(raw) > _MOST_RAW_VALUES:
        raise InputError(
            f"The explode engine collects every distinct value, and there are more than "
            f"{_MOST_RAW_VALUES:,}. Use count_engine 'arrow', which folds them on the executors."
        )
    rows = pc.sum(raw["count"]).as_py() // len(row_format.columns)
    vocabularies, numbering = _number(raw, row_format, rows, limits)
    guard(vocabularies, min(sparse.expected_pairs(vocabularies, rows), limits.max_pairs))

    # A literal, because createDataFrame can need Python on the executors.
    parsed = F.from_json(F.lit(json.dumps(numbering)), "array<struct<c:int,v:string,node:long>>")
    nodes = df.sparkSession.range(1, numPartitions=1).select(F.inline(parsed))
    left, right = F.broadcast(nodes.toDF("ac", "av", "i")), F.broadcast(nodes.toDF("bc", "bv", "j"))
    pairs = (
        first.select("a", "x", F.posexplode("cells").alias("b", "y"))
        .where("a < b")
        .groupBy("a", "x", "b", "y")
        .count()
        .join(left, F.expr("a = ac AND x <=> av"))
        .join(right, F.expr("b = bc AND y <=> bv"))
        .groupBy("i", "j")
        .agg(F.sum("count").alias("n"))
    )
    return Counted(vocabularies, _collect(pairs, vocabularies, limits.max_pairs), rows)


def _number(
    raw: pa.Table, row_format: RowFormat, rows: int, limits: Limits
) -> tuple[list[Vocabulary], list[dict[str, object]]]:
    """Key and fold the raw values, and list the node of each."""
    vocabularies: list[Vocabulary] = []
    numbering: list[dict[str, object]] = []
    for at, name in enumerate(row_format.columns):
        values = raw.filter(pc.equal(raw["a"], at))
        text = values["x"].combine_chunks()
        keys = row_format.keys(at, text)
        vocabulary = build_vocabulary(
            name, text_array(keys), values["count"].to_numpy(), rows, limits
        )
        nodes = offsets_of(vocabularies)[-1] + vocabulary.find(keys, vocabulary.rare)
        vocabularies.append(vocabulary)
        numbering += [
            {"c": at, "v": value, "node": node}
            for value, node in zip(
                as_list(text.cast(pa.large_string())), nodes.tolist(), strict=True
            )
        ]
    return vocabularies, numbering


def _collect(pairs: DataFrame, vocabularies: Sequence[Vocabulary], max_pairs: int) -> Pairs:
    def collected(frame: DataFrame) -> Pairs:
        return Pairs.of(*(column.to_numpy() for column in to_arrow(frame, _PAIRS).columns))

    found = collected(pairs.limit(max_pairs + 1))
    if found.size <= max_pairs:
        check_total(int(found.counts.sum()), vocabularies)
        return sparse.sum_pairs([found])
    mirrored = pairs.selectExpr("stack(2, i, j, j, i) AS (i, j)", "n")
    rank = F.row_number().over(Window.partitionBy("i").orderBy(F.desc("n"), "j"))
    keep = sparse.edges_per_node(vocabularies, max_pairs)
    strongest = mirrored.withColumn("rank", rank).where(F.col("rank") <= keep).drop("rank")
    return sparse.unmirror(collected(strongest), max_pairs)


class Engine(Protocol):
    def __call__(
        self,
        df: DataFrame,
        row_format: RowFormat,
        limits: Limits,
        guard: Guard,
        basket_spec: BasketSpec | None,
    ) -> Counted:
        """The same result as every other engine, whatever the partitioning."""


ENGINES: dict[str, Engine] = {"auto": count_arrow, "arrow": count_arrow, "explode": count_explode}
