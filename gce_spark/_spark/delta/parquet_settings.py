"""Parquet settings that spare Spark's writer needless work on each float of an embedding."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from gce_spark._options.groups import Encoding

# No reader skips pages by an array's elements. The dictionary stays, since it costs no time and
# makes the files of a small vocabulary a fifth smaller.
_TURNED_OFF = ("parquet.column.statistics.enabled", "parquet.size.statistics.enabled")


@contextmanager
def tuned_for_floats(spark: SparkSession, settings: Encoding) -> Iterator[None]:
    """Delta passes no such option on, so they are set in the session, for this column alone."""
    with ExitStack() as undo:
        for name in _TURNED_OFF if settings.layout == "array" else ():
            key = f"{name}#{settings.output_column}.list.element"
            with suppress(PySparkException):  # Serverless compute takes no such setting.
                if not (spark.conf.get(name, None) or spark.conf.get(key, None)):
                    spark.conf.set(key, "false")
                    undo.callback(spark.conf.unset, key)
        yield
