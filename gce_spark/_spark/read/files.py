"""The files behind a path, and their bytes, wherever Spark can reach them."""

from __future__ import annotations

import io
import os
import re
import zipfile
from dataclasses import dataclass
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from xopen import xopen

from gce_spark._spark.addresses import Address, literal_glob
from gce_spark._spark.runtime.failures import from_spark
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.session import is_connect
from gce_spark._store.paths import local_path, locate, scheme_of
from gce_spark.errors import InputError

HEAD_BYTES = 1 << 18
MOST_LINE_BYTES = 16 << 20
_HEAD_LINES, _LONG_LINES = 1_000, 8
_COMPARED_BYTES = 64
_LISTING = ("path", "modificationTime", "length", "content")

_INTEGER = re.compile(r"0|-?[1-9]\d*")
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d+(E-?\d+)?)?|NaN|-?Infinity")


@dataclass(frozen=True)
class Files:
    spark: SparkSession
    address: Address
    pattern: str  # what to hand to Spark
    listing: DataFrame
    paths: list[str]

    @property
    def partition_columns(self) -> list[str]:
        """Those that folder names such as day=3 give."""
        return [name for name in self.listing.columns if name not in _LISTING]

    def head(self, path: str, most: int = HEAD_BYTES) -> bytes:
        """The first bytes of a file, decompressed."""
        if self._is_local(path) or path.lower().endswith(".zip"):
            return self.content(path, most)
        lines = self.spark.read.text(literal_glob(path), lineSep="\n").limit(
            _HEAD_LINES if most <= HEAD_BYTES else _LONG_LINES
        )
        rows = lines.select(F.substring(F.col("value").cast("binary"), 1, most)).collect()
        return b"".join(bytes(row[0]) + b"\n" for row in rows)[:most]

    def content(self, path: str, most: int) -> bytes:
        """Up to `most` bytes of a file, decompressed."""
        try:
            with self._open(path, most) as raw, _decompress(raw, path) as stream:
                return stream.read(most)
        except Exception as error:  # Every decompressor has errors of its own.
            if isinstance(error, InputError) or from_spark(error):
                raise
            raise InputError(f"Cannot read {shown(path)}: {error}. Replace the file.") from error

    def random_access(self, path: str) -> IO[bytes]:
        """For footers, which Spark could only fetch with all the rest of the file."""
        if path.startswith("file:"):
            return self._open(path, 1 << 30)
        filesystem, inside = locate(path)
        return filesystem.open_input_file(inside)

    def spark_can_open(self, path: str) -> bool:
        """Spark goes by a file's ending, in lower case, and knows no zip."""
        if path.endswith((".gz", ".bz2")) or not self._is_local(path):
            return not path.lower().endswith(".zip")
        with self._open(path, 0) as raw:
            return raw.read(_COMPARED_BYTES) == self.content(path, _COMPARED_BYTES)

    def _is_local(self, path: str) -> bool:
        return path.startswith("file:") and not is_connect(self.spark)

    def _open(self, path: str, most: int) -> IO[bytes]:
        if self._is_local(path):
            return open(local_path(path) or path, "rb")
        file = self.spark.read.format("binaryFile").load(literal_glob(path))
        row = file.where(F.col("length") <= max(most, 1 << 26)).select("content").first()
        if row is None:
            raise InputError(f"{shown(path)} is too large to convert. Save it as plain UTF-8 CSV.")
        return io.BytesIO(row[0])


def list_files(spark: SparkSession, address: Address) -> Files:
    escaped = literal_glob(address.text)
    pattern = escaped if escaped != address.text and exists(spark, address.text) else address.text
    try:
        listing = spark.read.format("binaryFile").load(pattern)
        # Names come percent-encoded, and empty files not at all.
        paths = sorted(map(unquote, listing.inputFiles()))
    except AnalysisException as error:
        if "PATH_NOT_FOUND" not in str(error):
            raise
        fix = "Check the path."
        if not scheme_of(address.text):
            fix += " Without a scheme, it is on Spark's default file system, such as HDFS."
        raise InputError(f"There is no file or folder at {address}. {fix}") from error
    if not paths:
        raise InputError(
            f"{address} is empty: it has no rows. Spark skips subfolders (reach them with a glob), "
            "and names that start with _ or a dot."
        )
    return Files(spark, address, pattern, listing, paths)


def exists(spark: SparkSession, path: str) -> bool:
    """Whether this very path is known to be there. On Connect, only a local one can be."""
    if path.startswith("file:"):
        return os.path.exists(local_path(path) or path)
    if is_connect(spark):
        return False
    try:
        java = Java(spark)
        found = java.path(path)
        return bool(found.getFileSystem(java.session.sessionState().newHadoopConf()).exists(found))
    except Exception as error:  # It may lie below a file, or where this user may not look.
        if not from_spark(error):
            raise
        return False


def too_long(file: str) -> InputError:
    return InputError(
        f"{file} has a row that is over the limit of {MOST_LINE_BYTES >> 20} MB. "
        "Leave out the value that makes it so long, or save the table as Parquet."
    )


def shown(path: str) -> str:
    return local_path(path) or path if path.startswith("file:") else path


def _decompress(raw: IO[bytes], path: str) -> Any:
    if raw.read(4) != b"PK\x03\x04":
        raw.seek(0)
        return xopen(raw, "rb", threads=0)
    archive = zipfile.ZipFile(raw)
    members = [m for m in archive.namelist() if not m.endswith("/") and "__MACOSX" not in m]
    if len(members) != 1:
        raise InputError(
            f"{shown(path)} is a workbook, or a zip of several files. Save the table as CSV."
        )
    return archive.open(members[0])


def partition_types(files: Files) -> dict[str, T.DataType]:
    """As Spark infers them, but text where a number would lose a folder's spelling."""
    types = {name: files.listing.schema[name].dataType for name in files.partition_columns}
    folders = list(map(_folders, files.paths)) if types else []
    for name, kind in types.items():
        if isinstance(kind, T.NumericType):
            spelled = {text for found in folders if (text := found.get(name)) is not None}
            if not _are_numbers(spelled):
                types[name] = T.StringType()
    return types


def retype(schema: T.StructType, types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType(
        [T.StructField(f.name, types[f.name]) if f.name in types else f for f in schema.fields]
    )


def with_partitions(table: pa.Table, path: str, columns: list[str]) -> pa.Table:
    """For a file that the driver has read. The new columns are text."""
    folders = _folders(path)
    for name in columns:
        value = pa.repeat(pa.scalar(folders.get(name), pa.string()), len(table))
        table = table.drop_columns([name] * (name in table.column_names)).append_column(name, value)
    return table


def _are_numbers(spelled: set[str]) -> bool:
    if all(map(_INTEGER.fullmatch, spelled)):
        return True
    return all(map(_FRACTION.fullmatch, spelled)) and len(set(map(float, spelled))) == len(spelled)


def _folders(path: str) -> dict[str, str | None]:
    named = (map(unquote, part.split("=", 1)) for part in path.split("/")[:-1] if "=" in part)
    return {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in named}
