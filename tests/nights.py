"""A table that changes from night to night, and what `update` must have made of it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake

import gce_spark as gce
from tests.support import same_bits
from tests.temporal_reference import COLUMNS, START, floats, make_log

KEPT = ["id", "day", "at", "known_at", *COLUMNS, "flag", "note"]
TEMPORAL = {"label": "flag", "time_column": "at"}


def make_rows(seed=0, days=40, lag=3):
    """Each label becomes known up to `lag` days after its row."""
    rows = make_log(seed, rows=20 * days, days=days).assign(note="a")
    lags = np.random.default_rng(seed).integers(lag + 1, size=len(rows))
    return rows.assign(known_at=rows["at"] + pd.to_timedelta(lags, "D"))[KEPT]


def as_of(rows, day):
    """What is in the table once a day has ended. A fraction is a part of the next day."""
    now = START + pd.Timedelta(days=day + 1)
    rows, is_known = rows[rows["at"] < now], rows["known_at"] < now
    return rows.assign(flag=rows["flag"].where(is_known), known_at=rows["known_at"].where(is_known))


class Nights:
    """The input has a file for each day, and only those that change are written again."""

    def __init__(self, spark, folder, kind="delta", **options):
        self.spark, self.kind, self.options = spark, kind, options
        self.input, self.model, self.output = (folder / name for name in ("in", "model", "out"))
        self.days, self.aged = {}, None

    def put(self, rows):
        days = dict(list(rows.groupby("day")))
        for day in sorted(days.keys() | self.days.keys()):
            if day not in days or day not in self.days or not days[day].equals(self.days[day]):
                self._put_day(day, days.get(day, rows[:0]))
        self.rows, self.days = rows, days

    def age(self, day):
        self.aged = pd.concat([self.aged, self.rows[self.rows["day"] < day]])
        self.put(self.rows[self.rows["day"] >= day])

    def update(self, rows=None, **options):
        if rows is not None:
            self.put(rows)
        df, places = gce.read(self.input, spark=self.spark), self.places
        return gce.update(df, options.pop("columns", COLUMNS), **places, **self.options | options)

    @property
    def places(self):
        return {"model": self.model, "output": self.output}

    def written(self):
        return DeltaTable(self.output).to_pandas().sort_values("id", ignore_index=True)

    def versions(self):
        return DeltaTable(self.output).version(), (self.model / "manifest.json").read_text()

    def check(self):
        """The output is a backfill in memory, and `lookup` gives the same for the next day."""
        log = pd.concat([self.aged, self.rows]).sort_values("id", ignore_index=True)
        written, model = self.written(), gce.load(self.model)
        for name in ("id", "sku", "flag", "note"):
            assert written[name].astype(log[name].dtype).equals(log[name]), name
        assert same_bits(floats(written), floats(gce.encode(log, model, events=log)))
        next_day = log.assign(at=START + pd.Timedelta(days=log["day"].max() + 1))
        assert same_bits(model.lookup(next_day), floats(gce.encode(next_day, model, events=log)))

    def _put_day(self, day, rows):
        table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        times = {"at": pa.timestamp("us", "UTC"), "known_at": pa.timestamp("us", "UTC")}
        types = times | {"shop": pa.string(), "note": pa.string(), "flag": pa.float64()}
        table = table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))
        if self.kind == "delta":
            write_deltalake(self.input, table, mode="overwrite", predicate=f"day = {day}")
        else:
            self.input.mkdir(exist_ok=True)
            pq.write_table(table, self.input / f"{day}.parquet")
