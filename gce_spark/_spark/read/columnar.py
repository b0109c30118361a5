"""Parquet and ORC, with the Parquet columns that Spark alone would refuse."""

from __future__ import annotations

import re
import uuid
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from gce_spark._host.messages import say, warn
from gce_spark._spark.columns import column
from gce_spark._spark.read.files import Files, partition_types, retype, with_partitions
from gce_spark._spark.runtime.shipping import to_spark
from gce_spark._values import names
from gce_spark._values.cells import arrow_cells
from gce_spark.errors import InputError

MOST_BYTES = 256 << 20
_REFUSED = re.compile(
    r"PARQUET_TYPE_|UNSUPPORTED_TIME_TYPE|EXCEEDS_MAX_PRECISION|"
    r"Illegal Parquet type|CANNOT_MERGE|Failed (to )?merg"
)
_MOST_DIGITS = 38
_OPTIONS = {"coerce_int96_timestamp_unit": "us"}


def read_columnar(files: Files, kind: str) -> DataFrame:
    reader = files.spark.read.format(kind)
    try:
        # Merged, or columns that the first file lacks would vanish without a word.
        df = reader.option("mergeSchema", "true").load(files.pattern)
        schema = df.schema
    except Exception as error:
        if kind != "parquet" or not _REFUSED.search(str(error)):
            raise
        return _read_awkward(files)
    if '"time(' in schema.json():  # Spark 4.1 infers times of day, and then refuses any query.
        return _read_awkward(files)
    wanted = retype(schema, partition_types(files))
    return df if wanted == schema else reader.schema(wanted).load(files.pattern)


def _read_awkward(files: Files) -> DataFrame:
    found: dict[str, dict[pa.DataType, None]] = {}  # each column's types, in order
    size, partitions = 0, partition_types(files)
    for path in files.paths:
        with files.random_access(path) as stream:
            file = pq.ParquetFile(stream, **_OPTIONS)
        size += sum(
            file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)
        )
        for field in file.schema_arrow:
            found.setdefault(field.name, {})[_decoded(field.type)] = None
    types = {
        name: [kind for kind in kinds if not pa.types.is_null(kind)] or [pa.string()]
        for name, kinds in found.items()
        if name not in partitions
    }
    awkward = [name for name, kinds in types.items() if kinds != [_readable(kinds[0])]]
    if size <= MOST_BYTES:
        say(f"Parquet: converted on the driver, for the sake of {names.listing(awkward)}")
        df = to_spark(files.spark, _convert(files, types))
        return df.withColumns({name: column(name).cast(kind) for name, kind in partitions.items()})
    nanos = {name: kinds[0] for name, kinds in types.items() if _is_nanos(*kinds)}
    lost = [name for name in awkward if name not in nanos]
    for name in lost:
        warn(
            f"Column {name!r} is left out: Spark cannot read it as "
            f"{' and '.join(map(str, types[name]))}. Save it as one type that Spark has."
        )
    plain = {name: kinds[0] for name, kinds in types.items() if name not in lost}
    plain |= dict.fromkeys(nanos, pa.int64())  # Spark reads them as integers, if it is told to.
    schema = from_arrow_schema(pa.schema(plain), prefer_timestamp_ntz=True)
    for name, kind in partitions.items():
        schema.add(name, kind)
    df = files.spark.read.schema(schema).parquet(files.pattern)
    return df.withColumns({name: _from_nanos(column(name), kind) for name, kind in nanos.items()})


def _is_nanos(kind: pa.DataType, *others: pa.DataType) -> bool:
    return not others and pa.types.is_timestamp(kind) and kind.unit == "ns"


def _from_nanos(nanos: Column, kind: pa.TimestampType) -> Column:
    micros = F.call_function("div", nanos, F.lit(1_000))
    if kind.tz:
        return F.timestamp_micros(micros)
    return F.expr("TIMESTAMP_NTZ '1970-01-01'") + F.expr("INTERVAL '0.000001' SECOND") * micros


def _convert(files: Files, types: dict[str, list[pa.DataType]]) -> pa.Table:
    tables = []
    for path in files.paths:
        with files.random_access(path) as stream:
            table = pq.ParquetFile(stream, **_OPTIONS).read()
        tables.append(with_partitions(table, path, files.partition_columns))
    columns = {}
    for name in (*types, *files.partition_columns):
        parts = [
            _for_spark(name, table[name]) if name in table.column_names else pa.nulls(len(table))
            for table in tables
        ]
        if (merged := _merge(name, parts)) is not None:
            columns[name] = merged
    return pa.table(columns)


def _for_spark(name: str, cells: pa.ChunkedArray) -> pa.Array:
    cells = cells.combine_chunks()
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        texts = (raw and str(uuid.UUID(bytes=raw)) for raw in cells.storage.to_pylist())
        return pa.array(texts, pa.string())
    kind = _readable(_decoded(cells.type))
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        warn(f"Column {name!r} has nanoseconds, and Spark's times end at microseconds.")
        return cells.cast(kind, safe=False)


def _merge(name: str, parts: list[pa.Array]) -> pa.ChunkedArray | None:
    """One type that holds every file's values exactly, or else their keys."""
    tables = [pa.table({name: part}) for part in parts]
    narrow = {pa.float32()} < {part.type for part in parts} - {pa.null()}  # Widening changes keys.
    if not narrow:
        with suppress(pa.ArrowException):
            return pa.concat_tables(tables, promote_options="permissive")[name]
    with suppress(InputError):
        found = (arrow_cells(table, [name])[0] for table in tables)
        return pa.chunked_array([pa.array(c.keys, pa.string()).take(c.codes) for c in found])
    warn(f"Column {name!r} is left out: its type differs from file to file. Save it as one type.")
    return None


def _decoded(kind: pa.DataType) -> pa.DataType:
    """Without the differences that Arrow makes and Parquet does not."""
    if pa.types.is_dictionary(kind):
        return _decoded(kind.value_type)
    return pa.string() if pa.types.is_large_string(kind) else kind


def _readable(kind: pa.DataType) -> pa.DataType:
    if _is_nanos(kind):
        return pa.timestamp("us", kind.tz)
    if pa.types.is_time(kind) or getattr(kind, "extension_name", "") == "arrow.uuid":
        return pa.string()
    if pa.types.is_decimal(kind) and kind.precision > _MOST_DIGITS:
        return pa.string()
    if pa.types.is_float16(kind):
        return pa.float32()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_readable(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_readable(kind.key_type), _readable(kind.item_type))
    if hasattr(kind, "value_field") and (inner := _readable(kind.value_type)) != kind.value_type:
        return pa.list_(kind.value_field.with_type(inner))
    return kind
