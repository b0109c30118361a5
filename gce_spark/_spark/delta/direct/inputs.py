"""The files that a frame reads. One pass cannot tell from the rows that a file was replaced."""

from __future__ import annotations

import re
from typing import Any

from pyspark.sql import DataFrame

from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.listing import FileStatus, list_folder, scanned_files
from gce_spark._workers.encoding import CHANGED
from gce_spark.errors import DataCheckError


class Inputs:
    """Plain files alone: those of a Delta table never change, and cached rows need none."""

    def __init__(self, df: DataFrame) -> None:
        self._java = java = Java(df.sparkSession)
        scans = java.list(java.dataset(df).queryExecution().sparkPlan().collectLeaves())
        lengths = {file.path: file.length for scan in scans for file in self._read_by(scan)}
        self._paths = lengths.keys()
        self._at_first = self._listed()
        # Spark reads a file up to the length that it had when the frame was made.
        if lengths != {file.path: file.length for file in self._at_first}:
            raise DataCheckError(CHANGED)

    def check_unchanged(self) -> None:
        if self._listed() != self._at_first:
            raise DataCheckError(CHANGED)

    def _read_by(self, scan: Any) -> list[FileStatus]:
        """As Spark listed them. Those of other partitions may change as they like."""
        if "partitionFilters" not in dir(scan) or "allFiles" not in dir(
            index := scan.relation().location()
        ):
            return []
        filters = self._java.list(scan.partitionFilters())
        known = [f for f in filters if not re.search("subquery|dynamicpruning", f.toString())]
        return scanned_files(self._java, index, known)

    def _listed(self) -> set[FileStatus]:
        folders = {path.rpartition("/")[0] + "/" for path in self._paths}
        listed = (file for folder in folders for file in list_folder(self._java, folder))
        return {file for file in listed if file.path in self._paths}
