"""A Spark DataFrame, classic or Connect, as a `Frame`."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from pyspark.sql import DataFrame

from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import Guard
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Counting, Encoding
from gce_spark._spark import encoding, sampling
from gce_spark._spark.addresses import sources
from gce_spark._spark.columns import wire_of
from gce_spark._spark.count.engines import ENGINES
from gce_spark._spark.runtime.failures import explained
from gce_spark._spark.runtime.watching import watched
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError

_INTEGERS = ("tinyint", "smallint", "int", "bigint")
_TEXTS = ("string", "char", "varchar", "boolean")


class SparkFrame:
    def __init__(self, df: DataFrame) -> None:
        if df.isStreaming:
            raise InputError("Streaming frames are not supported. Call this inside foreachBatch.")
        self.df = df
        self.columns = df.columns
        self.source = sources.get(df)

    def kinds(self) -> dict[str, str]:
        return {
            name: "text" if kind.startswith(_TEXTS) else "integer" if kind in _INTEGERS else "other"
            for name, kind in self.df.dtypes
        }

    def head(self, columns: Sequence[str], most: int) -> pd.DataFrame:
        with explained("Choosing columns"):
            return sampling.head(self.df, columns, most)

    def sample(self, columns: Sequence[str], most: int, seed: int) -> pd.DataFrame:
        with watched(self.df.sparkSession, "Sampling"):
            return sampling.sample(self.df, columns, most, seed)

    def count(
        self, columns: Sequence[str], settings: Counting, guard: Guard
    ) -> tuple[list[Vocabulary], Pairs]:
        engine, wire = ENGINES[settings.count_engine], wire_of(self.df, columns)
        with watched(self.df.sparkSession, "Counting"):
            return engine(self.df, wire, settings.limits, guard)

    def encode(self, model: ModelRecord, kept: list[str], settings: Encoding) -> DataFrame:
        with explained("Encoding"):
            return encoding.encode(self.df, model, kept, settings)

    def for_writing(self) -> DataFrame:
        return self.df
