"""The files that a frame reads. One pass cannot tell from the rows that a file was replaced."""

from __future__ import annotations

import re
from typing import Any

from pyspark.sql import DataFrame

from gce_spark._spark.runtime.java import Java
from gce_spark._workers.encoding import CHANGED
from gce_spark.errors import DataCheckError

# Hadoop's statuses are read as one text, since a call to the JVM for each would take minutes.
_STATUS = re.compile(
    r"(?s)\{path=(.*?); isDirectory=\w+;(?: length=(\d+);)?.*? modification_time=(\d+)"
)


class Inputs:
    """Plain files alone: those of a Delta table never change, and cached rows need none."""

    def __init__(self, df: DataFrame) -> None:
        self._java = java = Java(df.sparkSession)
        scans = java.list(java.dataset(df).queryExecution().sparkPlan().collectLeaves())
        lengths = {path: n for scan in scans for path, n, _ in _STATUS.findall(self._read_by(scan))}
        self._paths = lengths.keys()
        self._at_first = self._listed()
        # Spark reads a file up to the length that it had when the frame was made.
        if lengths != {path: length for path, (length, _) in self._at_first.items()}:
            raise DataCheckError(CHANGED)

    def check_unchanged(self) -> None:
        if self._listed() != self._at_first:
            raise DataCheckError(CHANGED)

    def _read_by(self, scan: Any) -> str:
        """As Spark listed them. Those of other partitions may change as they like."""
        if "partitionFilters" not in dir(scan) or "allFiles" not in dir(
            index := scan.relation().location()
        ):
            return ""
        filters = self._java.list(scan.partitionFilters())
        known = [f for f in filters if not re.search("subquery|dynamicpruning", f.toString())]
        return str(index.listFiles(self._java.seq(known), self._java.seq([])).mkString())

    def _listed(self) -> dict[str, tuple[str, str]]:
        java, found = self._java, dict[str, tuple[str, str]]()
        conf = java.session.sessionState().newHadoopConf()
        for folder in map(java.path, {path.rpartition("/")[0] + "/" for path in self._paths}):
            store = folder.getFileSystem(conf)
            if store.exists(folder):
                listing = java.jvm.scala.runtime.ScalaRunTime.stringOf(store.listStatus(folder))
                found |= {p: (n, at) for p, n, at in _STATUS.findall(listing) if p in self._paths}
        return found
