"""Add a model's vectors to a Spark frame, lazily."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._model.lookup import Lookup
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Encoding
from gce_spark._spark.columns import column, join_cells, row_format_of, survives_arrow
from gce_spark._spark.runtime.session import version_of
from gce_spark._spark.runtime.shipping import ship_lookup
from gce_spark._values.numbers import Decimals
from gce_spark._values.row_format import RowFormat
from gce_spark._workers.encoding import COUNTS, COVERAGE_SCHEMA, EncodeJob, Fingerprint

# This module's annotations stay live, since Spark reads a UDF's kind from them.

STAMP = "gce_spark"
_KINDS = ("missing", "rare", "unseen")
_EMBEDDING = T.ArrayType(T.FloatType())
_COMPACT = {"packed": T.BinaryType(), "ids": T.ArrayType(T.IntegerType())}
_OF_THE_TABLE = re.compile(r"(CURRENT|EXISTS)_DEFAULT$|delta\.")
_PARTITION_ROWS = 1_000_000

Fingerprints = dict[int, Fingerprint]


class InputSummary(NamedTuple):
    rows: int
    rates: dict[str, dict[str, float]]  # each column's missing, rare and unseen shares
    fingerprints: Fingerprints


def stamp_of(model: ModelRecord, settings: Encoding) -> dict[str, Any]:
    """What two sets of vectors must share to stand in one table."""
    slices = [[name, part.start, part.stop] for name, part in model.lookup.slices.items()]
    stamp = {"space_id": model.space_id, "layout": settings.layout, "slices": slices}
    return stamp | ({"dtype": settings.dtype} if settings.layout == "packed" else {})


def encode(
    df: DataFrame,
    model: ModelRecord,
    kept: Sequence[str],
    settings: Encoding,
    checked: Fingerprints | None = None,
) -> DataFrame:
    """With `checked`, computing the result fails unless the rows are those that were surveyed."""
    job = replace(_job(df, model, settings), checked=checked)
    # Under plain names, since mapInArrow cannot take every name that a table can.
    plain = [f"c{at}" for at in range(len(kept))]
    fields = {field.name: field for field in df.schema.fields}
    rows = df.select(*map(column, kept), join_cells(job.row_format)).toDF(*plain, "row")
    engine, kind = _engine(rows, settings.encode_engine), _COMPACT.get(settings.layout, _EMBEDDING)
    vectors = engine(rows, job, kind)
    if checked is not None:
        # Two partitions, since Spark may run a union of single ones as one task.
        last = df.sparkSession.range(0, 2, 1, 2).mapInArrow(
            lambda _: job.after_the_last(TaskContext.get()), "id long"
        )
        vectors = vectors.unionByName(last.select(), allowMissingColumns=True)
    # An engine may know that no float is null, and the table's schema must not say so.
    names, outputs = zip(*_lay_out(F.col("row").cast(kind), model, settings), strict=True)
    # In the schema, the stamp is committed together with the vectors that it describes.
    stamp: dict[str, Any] = {STAMP: json.dumps(stamp_of(model, settings))}
    if settings.layout == "vector":  # As Spark ML's own stages name a vector's entries.
        named = [{"idx": at, "name": n} for at, n in enumerate(model.lookup.feature_names())]
        stamp["ml_attr"] = {"attrs": {"numeric": named}, "num_attrs": len(named)}
    return vectors.select(
        *(
            F.col(alias).alias(name, metadata=_carry_metadata(fields[name].metadata))
            for alias, name in zip(plain, kept, strict=True)
        ),
        outputs[0].alias(names[0], metadata=stamp),
        *(output.alias(name) for output, name in zip(outputs[1:], names[1:], strict=True)),
    )


def survey(df: DataFrame, model: ModelRecord, settings: Encoding) -> InputSummary:
    job = _job(df, model, settings)
    partials = df.select(join_cells(job.row_format).alias("row")).mapInArrow(
        lambda batches: job.task(TaskContext.get()).coverage(batches), COVERAGE_SCHEMA
    )
    sums = partials.groupBy("item").agg(*map(F.sum, COUNTS)).collect()
    totals, width = {row[0]: row[1:] for row in sums}, len(model.columns)
    found = {-1 - at: Fingerprint(*counts[:2]) for at, counts in totals.items() if at < 0}
    rates = _rates_of(model, [totals.get(at, [0] * 4) for at in range(width)])
    rows = sum(fingerprint.rows for fingerprint in found.values())
    return InputSummary(rows, rates, found)


def in_fixed_order(df: DataFrame, model: ModelRecord, settings: Encoding) -> DataFrame:
    """Shuffled, so that the partitions and the order depend on the rows' values alone."""
    row = join_cells(_job(df, model, settings).row_format)
    return df.repartition(df.count() // _PARTITION_ROWS + 1, row).sortWithinPartitions(row)


def add_tallies(model: ModelRecord, tallies: Sequence[Mapping[str, Any]]) -> InputSummary:
    totals = sum((np.array(t["totals"]) for t in tallies), np.zeros((len(model.columns), 4)))
    return InputSummary(sum(t["rows"] for t in tallies), _rates_of(model, totals.tolist()), {})


def _rates_of(model: ModelRecord, totals: Sequence[Sequence[float]]) -> dict[str, dict[str, float]]:
    """From each column's cells, and those of them that are missing, rare and unseen."""
    return {
        name: {kind: found / max(cells, 1) for kind, found in zip(_KINDS, others, strict=True)}
        for name, (cells, *others) in zip(model.columns, totals, strict=True)
    }


def row_format_for(df: DataFrame, lookup: Lookup, decimals: Decimals) -> RowFormat:
    columns, joined = lookup.input_columns, lookup.joined
    if joined:
        found = row_format_of(df, columns[:-1], lookup.bags).as_raw(*lookup.raw[:-1])
        return replace(found, prefix=(joined.column, joined.size), decimals=decimals)
    return replace(row_format_of(df, columns, lookup.bags).as_raw(*lookup.raw), decimals=decimals)


def _job(df: DataFrame, model: ModelRecord, settings: Encoding) -> EncodeJob:
    row_format = row_format_for(df, model.lookup, model.info.get("decimals", {}))
    return EncodeJob(row_format, ship_lookup(df.sparkSession, model.lookup), shape=settings.shape)


def _carry_metadata(metadata: dict[str, Any]) -> dict[str, Any]:
    """A column's comment travels with it. Defaults and constraints belong to the source table."""
    return {key: value for key, value in metadata.items() if not _OF_THE_TABLE.match(key)}


def _engine(rows: DataFrame, name: str) -> Any:
    if name == "pandas":
        return _by_pandas_udf
    if version_of(rows.sparkSession) >= (4, 1):
        return _by_arrow_udf
    # mapInArrow takes the kept columns through Arrow too.
    return _by_map_in_arrow if survives_arrow(rows.schema) else _by_pandas_udf


def _by_pandas_udf(rows: DataFrame, job: EncodeJob, kind: T.DataType) -> DataFrame:
    def embed(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return job.task(TaskContext.get()).series(batches)

    return rows.withColumn("row", F.pandas_udf(embed, kind)("row"))  # type: ignore[call-overload]


def _by_arrow_udf(rows: DataFrame, job: EncodeJob, kind: T.DataType) -> DataFrame:
    def embed(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return job.task(TaskContext.get()).arrays(batches)

    # Spark then copies the floats without asking each whether it is null.
    return rows.withColumn("row", F.arrow_udf(embed, _without_nulls(kind))("row"))  # type: ignore[call-overload]


def _without_nulls(kind: T.DataType) -> T.DataType:
    return T.ArrayType(kind.elementType, False) if isinstance(kind, T.ArrayType) else kind


def _by_map_in_arrow(rows: DataFrame, job: EncodeJob, kind: T.DataType) -> DataFrame:
    schema = T.StructType([*rows.schema.fields[:-1], T.StructField("row", kind)])
    return rows.mapInArrow(lambda batches: job.task(TaskContext.get()).batches(batches), schema)


def _lay_out(
    embedding: Column, model: ModelRecord, settings: Encoding
) -> Iterator[tuple[str, Column]]:
    for name, part in settings.shape.parts(model.lookup).items():
        if isinstance(part, int):
            yield name, embedding[part]
        elif settings.layout == "columns":
            yield name, F.slice(embedding, part.start + 1, part.stop - part.start)
        elif settings.layout == "vector":
            from pyspark.ml.functions import array_to_vector

            yield name, array_to_vector(embedding)
        else:
            yield name, embedding
    if settings.model_column:
        yield settings.model_column, F.lit(model.whole_id)
