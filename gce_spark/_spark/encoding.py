"""Add a model's vectors to a Spark frame, lazily."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._model.layouts import check_clash, output_parts
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Encoding
from gce_spark._spark.columns import column, joined, wire_of
from gce_spark._spark.runtime.session import version_of
from gce_spark._spark.runtime.shipping import Parcel, ship_lookup
from gce_spark._values.wire import Wire
from gce_spark._workers import encoding as tasks

# This module's annotations stay live, since Spark reads a UDF's kind from them.

STAMP = "gce_spark"
_EMBEDDING = T.ArrayType(T.FloatType())


def stamp_of(model: ModelRecord, settings: Encoding) -> dict[str, Any]:
    """What two sets of vectors must share to stand in one table."""
    slices = [[name, part.start, part.stop] for name, part in model.lookup.slices.items()]
    return {"space_id": model.space_id, "layout": settings.layout, "slices": slices}


def encode(df: DataFrame, model: ModelRecord, kept: Sequence[str], settings: Encoding) -> DataFrame:
    check_clash(kept, list(output_parts(model.lookup, settings.layout, settings.output_column)))
    wire = wire_of(df, model.columns)
    parcel = ship_lookup(df.sparkSession, model.lookup)
    # Under plain names, since mapInArrow cannot take every name that a table can.
    plain = [f"c{at}" for at in range(len(kept))]
    fields = {field.name: field for field in df.schema.fields}
    rows = df.select(*map(column, kept), joined(wire)).toDF(*plain, "row")
    engine = _engine(rows, settings.encode_engine)
    vectors = engine(rows, wire, parcel)
    names, outputs = zip(*_laid_out(F.col("row"), model, settings), strict=True)
    # In the schema, the stamp is committed together with the vectors that it describes.
    stamp = {STAMP: json.dumps(stamp_of(model, settings))}
    return vectors.select(
        *(
            F.col(alias).alias(name, metadata=fields[name].metadata)
            for alias, name in zip(plain, kept, strict=True)
        ),
        outputs[0].alias(names[0], metadata=stamp),
        *(output.alias(name) for output, name in zip(outputs[1:], names[1:], strict=True)),
    )


def coverage(df: DataFrame, model: ModelRecord) -> tuple[int, dict[str, dict[str, float]]]:
    """The number of rows, and each column's missing, rare and unseen rates."""
    wire = wire_of(df, model.columns)
    parcel = ship_lookup(df.sparkSession, model.lookup)
    partials = df.select(joined(wire).alias("row")).mapInArrow(
        lambda batches: tasks.measure_coverage(batches, wire, parcel.value.vocabularies),
        tasks.COVERAGE_SCHEMA,
    )
    kinds = ("missing", "rare", "unseen")
    sums = [F.sum(name).alias(name) for name in ("rows", *kinds)]
    totals = sorted(partials.groupBy("column").agg(*sums).collect())
    rows = totals[0]["rows"] if totals else 0
    return rows, {
        name: {kind: totals[at][kind] / rows if rows else 0.0 for kind in kinds}
        for at, name in enumerate(model.columns)
    }


def _engine(rows: DataFrame, name: str) -> Any:
    if name == "pandas":
        return _by_pandas_udf
    if version_of(rows.sparkSession) >= (4, 1):
        return _by_arrow_udf
    # mapInArrow takes the kept columns through Arrow too, which only plain types survive.
    plain = all(isinstance(field.dataType, T.AtomicType) for field in rows.schema.fields)
    exotic = any(
        sign in rows.schema.simpleString() for sign in (":variant", ":interval", " collate")
    )
    return _by_map_in_arrow if plain and not exotic else _by_pandas_udf


def _by_pandas_udf(rows: DataFrame, wire: Wire, parcel: Parcel) -> DataFrame:
    def embed(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return tasks.encode_pandas(batches, wire, parcel.value)

    return rows.withColumn("row", F.pandas_udf(embed, _EMBEDDING)("row"))  # type: ignore[call-overload]


def _by_arrow_udf(rows: DataFrame, wire: Wire, parcel: Parcel) -> DataFrame:
    def embed(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
        return tasks.encode_arrow(batches, wire, parcel.value)

    # Spark then copies the floats without asking each whether it is null. The cast is free.
    udf = F.arrow_udf(embed, T.ArrayType(T.FloatType(), containsNull=False))  # type: ignore[call-overload]
    return rows.withColumn("row", udf("row").cast(_EMBEDDING))


def _by_map_in_arrow(rows: DataFrame, wire: Wire, parcel: Parcel) -> DataFrame:
    schema = T.StructType([*rows.schema.fields[:-1], T.StructField("row", _EMBEDDING)])
    return rows.mapInArrow(
        lambda batches: tasks.encode_batches(batches, wire, parcel.value), schema
    )


def _laid_out(
    embedding: Column, model: ModelRecord, settings: Encoding
) -> Iterator[tuple[str, Column]]:
    for name, part in output_parts(model.lookup, settings.layout, settings.output_column).items():
        if isinstance(part, int):
            yield name, embedding[part]
        elif settings.layout == "columns":
            yield name, F.slice(embedding, part.start + 1, part.stop - part.start)
        elif settings.layout == "vector":
            from pyspark.ml.functions import array_to_vector

            yield name, array_to_vector(embedding)
        else:
            yield name, embedding
