"""Where a table is, by path or by name, and where `read` took a frame from."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from pyspark.sql import DataFrame, SparkSession

from gce_spark._spark.columns import quote_name
from gce_spark._spark.runtime.session import is_connect
from gce_spark._store.paths import check_durable, local_path, qualify, scheme_of
from gce_spark.errors import SettingsError

EXTENSIONS = {
    "csv": "csv",
    "tsv": "csv",
    "psv": "csv",
    "txt": "csv",
    "json": "json",
    "jsonl": "json",
    "ndjson": "json",
    "parquet": "parquet",
    "orc": "orc",
}
COMPRESSIONS = ("gz", "bz2", "zip")

_PART = r"(?:`(?:[^`]|``)+`|[\w-]+)"
_NAME = re.compile(rf"{_PART}(?:\.{_PART}){{0,2}}")
_DELTA_PATH = re.compile(r"(?i)delta\.`((?:[^`]|``)+)`")

Source = dict[str, Any]

_read: WeakKeyDictionary[DataFrame, Source] = WeakKeyDictionary()
# A frame that is derived from another does not keep it alive, so the latest go by their plans too.
_plans: deque[tuple[Hashable, Source]] = deque(maxlen=1_000)


@dataclass(frozen=True)
class Address:
    text: str  # a path as Spark takes it, or a name with every part quoted
    is_path: bool

    @property
    def sql(self) -> str:
        return f"delta.{quote_name(self.text)}" if self.is_path else self.text

    def __str__(self) -> str:
        return self.text.removeprefix("file:") if self.is_path else self.text.replace("`", "")


def is_name(text: str) -> bool:
    """A catalog name has at most three parts, and neither is nor looks like a file."""
    extension = text.rpartition(".")[2].lower() if "." in text else ""
    return bool(
        _NAME.fullmatch(text)
        and not _DELTA_PATH.fullmatch(text)
        and extension not in (*EXTENSIONS, *COMPRESSIONS)
        and not os.path.exists(text)
    )


def address_of(
    spark: SparkSession, where: str | os.PathLike[str], name: bool | None = None
) -> Address:
    """A PathLike is always a path. For text, `name` overrides the guess."""
    text = os.fspath(where)
    if not text.strip():
        raise SettingsError("The table's path is empty. Name a path or a catalog table.")
    if name or (name is None and isinstance(where, str) and is_name(text)):
        if not _NAME.fullmatch(text):
            raise SettingsError(f"{text!r} is no table name. Write it as catalog.schema.table.")
        if "${" in text:
            raise SettingsError(
                f"Spark would substitute the ${{...}} in the table name {text!r}, and so open "
                "another table. Write the name in full."
            )
        parts = (p if p.startswith("`") else quote_name(p) for p in re.findall(_PART, text))
        return Address(".".join(parts), is_path=False)
    if wrapped := _DELTA_PATH.fullmatch(text):
        text = wrapped[1].replace("``", "`")
    if not scheme_of(text) and _bare_paths_are_local(spark):
        text = f"file:{local_path(text)}"
    elif not (scheme_of(text) or text.startswith("/") or is_connect(spark)):
        text = qualify(text)  # Delta's SQL takes no relative path.
    return Address(text.rstrip("/"), is_path=True)


def output_address(spark: SparkSession, where: str | os.PathLike[str]) -> Address:
    """The same, but refusing what Spark would put on a cluster driver's own disk, or would tuck
    away under the working directory."""
    address = address_of(spark, where)
    if address.is_path and _bare_paths_are_local(spark):
        check_durable(os.fspath(where))
    if not address.is_path and re.fullmatch(_PART, name := os.fspath(where)):
        warehouse = comparable(str(spark.conf.get("spark.sql.warehouse.dir", "")), is_uri=True)
        if warehouse == comparable("spark-warehouse") and not spark.catalog.tableExists(
            address.text
        ):
            raise SettingsError(
                f"Is {name!r} a folder or a catalog table? Write ./{name} for a folder here, or "
                f"name the table with its schema, as default.{name}."
            )
    return address


def comparable(path: str, *, is_uri: bool = False) -> str:
    """One spelling for one location, ending in a slash so that prefixes are whole folders."""
    path = unquote(path) if is_uri else path
    if scheme_of(path) in ("", "file"):
        return os.path.realpath(local_path(path) or path).rstrip("/") + "/"
    return re.sub(r"^s3[an]:", "s3:", path).rstrip("/") + "/"


def _bare_paths_are_local(spark: SparkSession) -> bool:
    if is_connect(spark):
        return False
    default = spark.sparkContext._jsc.hadoopConfiguration().get("fs.defaultFS")
    return str(default).startswith("file:")


def literal_glob(path: str) -> str:
    """A pattern that matches this path alone."""
    return re.sub(r"([\\{}\[\]*?])", r"\\\1", path)


def note_source(df: DataFrame, source: Source) -> None:
    _read[df] = source
    _plans.append((next(_origins(df)), source))


def source_of(df: DataFrame) -> Source | None:
    """A join or a union has no one source."""
    if df in _read or not _plans:
        return _read.get(df)
    known = dict(_plans.copy())
    return next((known[key] | {"derived": True} for key in _origins(df) if key in known), None)


def _origins(df: DataFrame) -> Iterator[Hashable]:
    """What tells the plans that this one may be built on from all others."""
    frame: Any = df
    if is_connect(df.sparkSession):
        plan = frame._plan
        while plan is not None:
            yield plan._plan_id
            plan = None if {"right", "other"} & vars(plan).keys() else plan._child
        return
    leaves = frame._jdf.queryExecution().analyzed().collectLeaves()
    columns = (leaves.apply(at).output().headOption() for at in range(leaves.size()))
    yield tuple(first.get().exprId().id() for first in columns if first.isDefined())
