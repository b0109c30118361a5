"""Warnings for rows that probably hold the model's values, in a form that it does not know."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gce_spark._host.messages import warn

_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00", "+0000", "+00")


def is_utc(zone: str) -> bool:
    return zone in _UTC


def session_zone(spark: Any = None) -> str | None:
    """The time zone of this Spark, or of the active one, unless it is UTC. None is started."""
    with suppress(Exception):  # No Spark, or one that has stopped.
        spark = spark or sys.modules["pyspark.sql"].SparkSession.getActiveSession()
        zone = spark.conf.get("spark.sql.session.timeZone")
        return None if is_utc(zone) else str(zone)
    return None


def warn_of_zones(zones: Mapping[str, str | None]) -> None:
    for column, zone in zones.items():
        if zone:
            warn(
                f"Column {column!r} holds times without a zone, which count as UTC. Spark's "
                f"toPandas and collect give them in the session's zone, {zone}. If they came from "
                f"there, mark them first: .dt.tz_localize({zone!r})."
            )
