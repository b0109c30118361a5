"""Have two passes over a frame see the same rows, in the same partitions."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import DataFrame

from gce_spark._spark.runtime.failures import from_spark
from gce_spark._spark.runtime.session import is_connect, version_of

# An operator's name begins its line. Other engines add to it: CometExchange, or Photon's
# PhotonShuffleExchangeSink.
_SHUFFLE = re.compile(
    r"(?m)^[\W\d]*(?!\w*Broadcast|Reused)[A-Za-z]*(Exchange|CollectLimit|TakeOrderedAndProject)"
)


def is_reshuffled(df: DataFrame) -> bool:
    """Whether each pass may partition the rows anew."""
    return bool(_SHUFFLE.search(_plan_of(df)))


def is_drawn(df: DataFrame) -> bool:
    """Whether each pass may get other rows, or other cells."""
    frame: Any = df
    if not (is_connect(df.sparkSession) or frame._jdf.queryExecution().analyzed().deterministic()):
        return True  # Connect does not tell, and a plan's text does not show it of a UDF.
    operators, functions = "Sample|Limit|TakeOrderedAndProject|TopK", "randn?|uuid|shuffle|first"
    return bool(re.search(rf"({operators})\b(?!#)|\b({functions})\(", _plan_of(df)))


def _plan_of(df: DataFrame) -> str:
    """`explain` can only print it."""
    frame: Any = df
    if is_connect(df.sparkSession):
        return str(frame._explain_string())
    return str(frame._jdf.queryExecution().executedPlan().toString())


@contextmanager
def persist_rows(df: DataFrame) -> Iterator[bool]:
    """Keep the rows on the executors' disks. Yields False where Spark cannot, as on serverless."""
    try:
        ours = not (df.storageLevel.useDisk or df.storageLevel.useMemory)
        if ours:
            df.persist(StorageLevel.DISK_ONLY)
    except Exception as error:
        if not from_spark(error):
            raise
        yield False
        return
    try:
        yield True
    finally:
        if ours:
            df.unpersist()


def fixed(df: DataFrame) -> DataFrame:
    """Spark frees a checkpoint with the frame. Connect has none before 4.0."""
    is_old = is_connect(df.sparkSession) and version_of(df.sparkSession) < (4, 0)
    return df.persist() if is_old else df.localCheckpoint()
