"""Hadoop's file listings, read as one text: a call to the JVM for each file would take minutes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._spark.runtime.java import Java

_STATUS = re.compile(
    r"(?s)\{path=(.*?); isDirectory=\w+;(?: length=(\d+);)?.*? modification_time=(\d+)"
)


class FileStatus(NamedTuple):
    path: str  # as Hadoop prints it, with nothing percent-encoded
    length: int
    modified: int


def scanned_files(
    java: Java, index: Any, partition_filters: Sequence[Any] = ()
) -> list[FileStatus]:
    """What a scan of this FileIndex reads. `inputFiles` may name more files, or fewer."""
    return _parse(index.listFiles(java.seq(list(partition_filters)), java.seq([])).mkString())


def list_folder(java: Java, folder: str) -> list[FileStatus]:
    path = java.path(folder)
    store = path.getFileSystem(java.session.sessionState().newHadoopConf())
    if not store.exists(path):
        return []
    return _parse(java.jvm.scala.runtime.ScalaRunTime.stringOf(store.listStatus(path)))


def _parse(listing: str) -> list[FileStatus]:
    files = [FileStatus(path, int(n or 0), int(at)) for path, n, at in _STATUS.findall(listing)]
    if any(file.path == "null" for file in files):  # ViewFs wraps each, and prints the wrapper.
        raise UnsupportedError("the input's file system does not name the files that it lists")
    return files
