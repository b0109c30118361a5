"""JSON Lines, with every number keeping the key that it has in any other format."""

from __future__ import annotations

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._spark.columns import column
from gce_spark._spark.read.files import MOST_LINE_BYTES, Files, partition_types, retype, too_long
from gce_spark.errors import InputError

DEEPEST = 64
_CORRUPT = "_gce_spark_corrupt"
_LINE = "_gce_spark_line"
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_LONG_INTEGER = r"(?<![\d.])\d{16,}+(?![.eE])"
_SPARE_ZEROS = r"(?<=\d)\.0++(?![\deE])|(\.\d*?[1-9])0++(?![\deE])"


def read_json(files: Files) -> DataFrame:
    partitions = partition_types(files)
    fields = [
        T.StructField(name, kind) for name, kind in {_LINE: T.StringType(), **partitions}.items()
    ]
    lines = files.spark.read.schema(T.StructType(fields)).text(files.pattern)
    found = _check_lines(lines, files)
    schema = retype(_infer_schema(files), partitions)
    if found["long_integers"]:
        schema = retype(schema, dict.fromkeys(_find_rounded_columns(files, schema), T.StringType()))
    if not found["spare_zeros"]:
        return files.spark.read.schema(schema).json(files.pattern)
    # In a column of text, Spark keeps a number as it was typed, and 4.0 would differ from 4.
    plain = F.regexp_replace(_LINE, f"({_STRING})|{_SPARE_ZEROS}", "$1$2")
    own = T.StructType([field for field in schema.fields if field.name not in partitions])
    rows = lines.select(F.inline(F.from_json(plain, T.ArrayType(own))), *map(column, partitions))
    return rows.select(*map(column, schema.names))


def _check_lines(lines: DataFrame, files: Files) -> Row:
    """Refuse what Spark would crash on or drop, and find what needs care."""
    bare = F.regexp_replace(_LINE, _STRING, '""')
    shapes = lines.where(F.trim(_LINE) != "").select(
        F.octet_length(_LINE).alias("bytes"),
        bare.alias("bare"),
        _shape(F.regexp_replace(bare, r"[^\[\]{}]++", "")).alias("shape"),
    )
    found = shapes.agg(
        F.max("bytes").alias("bytes"),
        F.max("shape.deepest").alias("deepest"),
        F.max("shape.values").alias("values"),
        F.max(F.col("bare").rlike(_LONG_INTEGER)).alias("long_integers"),
        F.max(F.col("bare").rlike(_SPARE_ZEROS)).alias("spare_zeros"),
    ).collect()[0]
    if found["bytes"] is None:
        raise InputError(
            f"{files.address} is empty: it has no rows. Check the export that made it."
        )
    if found["bytes"] > MOST_LINE_BYTES:
        raise too_long(str(files.address))
    if found["deepest"] > DEEPEST:
        raise InputError(
            f"{files.address} is nested {found['deepest']:,} levels deep, and the limit is "
            f"{DEEPEST}. Flatten it, or store the deep part as text."
        )
    if found["values"] > 1:
        raise InputError(
            f"{files.address} has {found['values']:,} objects on one line, of which Spark would "
            "read the first. JSON Lines needs a line for each."
        )
    return found


def _shape(brackets: Column) -> Column:
    """How deep a line's brackets go, and how many values they close at the top."""

    def shape(depth: Column, deepest: Column, values: Column) -> Column:
        return F.struct(depth.alias("depth"), deepest.alias("deepest"), values.alias("values"))

    def step(so_far: Column, bracket: Column) -> Column:
        depth = so_far["depth"] + F.when(bracket.isin("{", "["), 1).otherwise(-1)
        closed = (depth == 0).cast("int")
        return shape(depth, F.greatest(depth, so_far["deepest"]), so_far["values"] + closed)

    zero = F.lit(0)
    each = F.regexp_extract_all(brackets, F.lit("."), 0)
    return F.when(
        F.length(brackets) > 2, F.aggregate(each, shape(zero, zero, zero), step)
    ).otherwise(shape(zero, F.lit(1), F.lit(1)))


def _infer_schema(files: Files) -> T.StructType:
    reader = files.spark.read.option("columnNameOfCorruptRecord", _CORRUPT)
    schema = reader.json(files.pattern).schema
    if _CORRUPT not in schema.names:
        return schema
    # Spark refuses a query on the corrupt column alone.
    spare = schema.add(f"{_CORRUPT}_spare", "string")
    bad = reader.schema(spare).json(files.pattern).where(F.col(_CORRUPT).isNotNull()).first()
    raise InputError(
        f"{files.address} has a malformed row: {bad[_CORRUPT][:200] if bad else ''!r}. "
        "JSON Lines needs one whole object on each line, in UTF-8."
    )


def _find_rounded_columns(files: Files, schema: T.StructType) -> list[str]:
    """The columns of doubles that hold integers which a double cannot."""
    doubles = [field.name for field in schema.fields if isinstance(field.dataType, T.DoubleType)]
    if not doubles:
        return []
    texts = files.spark.read.schema(retype(schema, dict.fromkeys(doubles, T.StringType())))
    long = [F.max(column(name).rlike(r"^-?\d{16,}$")) for name in doubles]
    found = texts.json(files.pattern).select(long).collect()[0]
    return [name for name, has_long in zip(doubles, found, strict=True) if has_long]
