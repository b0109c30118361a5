"""Which periods of a table have changed, and how SQL says "the rows of these periods"."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._model.followed import Followed, Period
from gce_spark._spark.addresses import Address, address_of, literal_glob, source_of
from gce_spark._spark.columns import column, quote_name, verbatim
from gce_spark._spark.delta import log, tables
from gce_spark._spark.runtime.failures import explain_errors, track_progress
from gce_spark._spark.runtime.persist import fixed
from gce_spark._spark.runtime.shipping import map_batches, ship_package
from gce_spark._values import names
from gce_spark._values.times import Clock
from gce_spark._workers.checksums import sum_by_period
from gce_spark.errors import GceError

MODULUS = 2**63

_KEEP_ROWS = (
    "OPTIMIZE",
    "VACUUM",
    "REORG",
    "RESTORE",
    "CLUSTER BY",
    "COMPUTE STATS",
    "SET TBLPROPERTIES",
    "UNSET TBLPROPERTIES",
    "CHANGE COLUMN",
    "UPGRADE PROTOCOL",
)

Periods = Mapping[int, Period]


class Cover(NamedTuple):
    condition: str  # in SQL
    periods: set[int]  # all of whose rows meet it. No others do.


class Surveyor:
    """Takes checksums of these columns by period. Without a clock, all rows are of period 0."""

    def __init__(self, df: DataFrame, columns: Iterable[str], clock: Clock | None) -> None:
        self._df, self._clock = df, clock
        self._columns = sorted(set(names.resolve(columns, df.columns)))
        self.schema = df.select(*map(column, self._columns)).schema.simpleString()
        self.time = names.resolve([clock.column], df.columns)[0] if clock else ""
        self._type = df.schema[self.time].dataType if clock else T.NullType()
        source = source_of(df) or {}
        is_whole = not (source.get("where") or source.get("derived"))
        self.version: int | None = source.get("version") if is_whole else None
        self._files = set(df.inputFiles()) if clock and self.version is not None else None
        self.files = _digest(self._files) if self._files else None

    @property
    def seen(self) -> dict[str, Any]:
        """What a model is to remember of this frame."""
        return {"schema": self.schema, "version": self.version, "files": self.files}

    def survey(self, known: Followed | None) -> dict[int, Period]:
        """If Delta's log tells which files have changed since, only their periods are read."""
        with track_progress(self._df.sparkSession, "Looking for changes"):
            touched = self._touched(known) if known else None
            if known is None or touched is None:
                return self.scan(self._df)
            same = {n: own for n, own in known.periods.items() if own.rows and not own.is_aged}
            if not touched:
                return same
            cover = self.cover(touched, self.widen(known.periods, touched))
            found = self.scan(self.select(cover.condition))
            return {n: own for n, own in same.items() if n not in cover.periods} | found

    def scan(self, df: DataFrame, *, only_times: bool = False) -> dict[int, Period]:
        hashes = F.lit(0).cast("long") if only_times else _hash(df, self._columns)
        if self._clock is None:
            rows, total = df.select(F.count("*"), _sum(hashes)).collect()[0]
            return {0: Period(rows, int(total) % MODULUS)} if rows else {}
        ship_package(df.sparkSession)
        is_instant = isinstance(self._type, T.TimestampType)
        time = column(self.time)
        given = df.select(time, hashes, F.unix_micros(time) if is_instant else time)
        given = given.toDF("time", "hash", "rank")
        rank = given.schema["rank"].dataType.simpleString()
        schema = f"period long, rows long, checksum long, least {rank}, most {rank}"
        parts = map_batches(given, partial(sum_by_period, self._clock), schema)
        ends = F.min("least").cast("string"), F.max("most").cast("string")
        found = parts.groupBy("period").agg(F.sum("rows"), _sum(F.col("checksum")), *ends)
        return {n: Period(rows, int(s) % MODULUS, *own) for n, rows, s, *own in found.collect()}

    def scan_output(self, output: DataFrame) -> dict[int, Period]:
        """Where its periods lie, if it has this time column."""
        types = {field.name.lower(): field.dataType for field in output.schema.fields}
        if types.get(self.time.lower()) != self._type:
            return {}
        with track_progress(output.sparkSession, "Reading the output's periods"):
            return self.scan(output, only_times=True)

    def select(self, condition: str | None) -> DataFrame:
        return self._df.where(verbatim(self._df.sparkSession, condition)) if condition else self._df

    def lacking_in(self, output: DataFrame, kept: Sequence[str]) -> DataFrame | None:
        """The rows that the output has none like, unless it cannot tell."""
        if not (kept and {name.lower() for name in kept} <= set(map(str.lower, output.columns))):
            return None
        name = "hash" + "_" * max(map(len, self._df.columns))
        written = output.select(_hash(output, kept).alias(name))
        with track_progress(output.sparkSession, "Finding new rows"):
            return fixed(self._df.join(written, _hash(self._df, kept) == F.col(name), "left_anti"))

    def rank(self, text: str | None) -> Any:
        """Python orders these as Spark orders the times."""
        is_number = isinstance(self._type, T.NumericType | T.TimestampType)
        return Decimal(str(text)) if is_number else text

    def widen(self, known: Periods, found: Periods) -> dict[int, Period]:
        """The known periods and those that were found, each with bounds that hold for both."""
        every = {**found, **known}
        for number in known.keys() & found.keys():
            ends = [*known[number][2:4], *found[number][2:4]]
            if ends := sorted((own for own in ends if own is not None), key=self.rank):
                every[number] = known[number]._replace(least=ends[0], most=ends[-1])
        return every

    def cover(self, wanted: Collection[int], periods: Periods) -> Cover:
        """Further periods come with the wanted ones, where text does not sort as its times do."""
        bounded = [n for n, own in periods.items() if own.least is not None]
        groups: list[tuple[list[int], Any]] = []
        for number in sorted(bounded, key=lambda n: self.rank(periods[n].least)):
            least, most = map(self.rank, periods[number][2:4])
            if groups and least <= groups[-1][1]:
                groups[-1] = [*groups[-1][0], number], max(most, groups[-1][1])
            else:
                groups.append(([number], most))
        ranges, covered, time = [], set(wanted), quote_name(self.time)
        for is_wanted, run in groupby(groups, lambda group: any(n in wanted for n in group[0])):
            if is_wanted:
                covered.update(own := [number for group, _ in run for number in group])
                most = max((periods[number].most for number in own), key=self.rank)
                ends = self._literal(periods[own[0]].least), self._literal(most)
                ranges.append(f"({time} >= {ends[0]} AND {time} <= {ends[1]})")
        return Cover(" OR ".join(ranges) or "false", covered)

    def _literal(self, text: str | None) -> str:
        if isinstance(self._type, T.TimestampType):
            return f"timestamp_micros({text}L)"
        if not str(text).isprintable() or {"'", "\\", "$"} & set(str(text)):
            return f"CAST(X'{str(text).encode().hex()}' AS STRING)"
        return f"CAST('{text}' AS {self._type.simpleString()})"

    def _touched(self, known: Followed) -> dict[int, Period] | None:
        """The periods of the files that have come or gone, where files are all that can change."""
        if not (self._files and known.files):
            return None
        if known.files == self.files and known.version == self.version:
            return {}
        spark, source = self._df.sparkSession, source_of(self._df) or {}
        with suppress(GceError), explain_errors("Reading"):  # VACUUM may have removed some.
            table = tables.describe(spark, address := address_of(spark, source["input"]))
            is_mapped = table.properties.get(tables.MAPPING, "none") != "none"
            is_zoned = self.time in table.partitions and isinstance(self._type, T.TimestampType)
            if is_mapped or is_zoned or "deletionVectors" in table.features:
                return None
            before = set(tables.read_version(spark, address, known.version).inputFiles())
            if _digest(before) == known.files:
                paths = [literal_glob(unquote(path)) for path in before ^ self._files]
                reader = spark.read.schema(self._df.schema).option(
                    "basePath", unquote(table.location)
                )
                return self.scan(reader.parquet(*paths), only_times=True) if paths else {}
        return None


def turns_in(df: DataFrame, address: Address, version: int) -> list[str]:
    """The turn of the table's last write, and of any that slipped in while that was under way.

    There are none, if anything else may have changed its rows.
    """
    spark, found, follows = df.sparkSession, list[dict[str, Any]](), -1
    commits = (c for c in log.newest_first(spark, address) if c.version <= version)
    for commit, stands in log.mark_not_undone(spark, address, commits):
        if commit.version <= follows:
            break
        if not stands or commit.operation.startswith(_KEEP_ROWS):
            continue
        if "turn" not in commit.note or any(note["appends"] for note in found):
            return []
        found.append(commit.note)
        if commit.note["is_whole"]:
            break
        follows = found[0]["follows"]
    return [note["turn"] for note in found]


def _hash(df: DataFrame, columns: Sequence[str]) -> Column:
    """Spark's hash skips a null, and takes neither maps nor variants."""
    types = {name.lower(): kind for name, kind in df.dtypes}
    is_odd = [any(own in types[name.lower()] for own in ("map<", "variant")) for name in columns]
    cells = [
        column(c).cast("string") if odd else column(c)
        for c, odd in zip(columns, is_odd, strict=True)
    ]
    return F.xxhash64(*cells, *(cell.isNull() for cell in cells))


def _sum(hashes: Column) -> Column:
    return F.sum(hashes.cast("decimal(20, 0)"))


def _digest(files: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(sorted(files)).encode()).hexdigest()[:32]
