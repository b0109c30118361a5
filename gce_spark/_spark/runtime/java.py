"""The JVM behind a classic session, for what Spark and Delta offer in no other way."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

from pyspark.sql import DataFrame, SparkSession

from gce_spark._spark.runtime.failures import UnsupportedError

_STATUS = re.compile(
    r"(?s)\{path=(.*?); isDirectory=\w+;(?: length=(\d+);)?.*? modification_time=(\d+)"
)


class Java:
    def __init__(self, spark: SparkSession) -> None:
        self.jvm: Any = spark._jvm
        self.session: Any = spark._jsparkSession

    @staticmethod
    def dataset(df: DataFrame) -> Any:
        return df._jdf

    def seq(self, items: Sequence[Any]) -> Any:
        return self.jvm.PythonUtils.toSeq(items)

    def map(self, items: Mapping[str, str]) -> Any:
        return self.jvm.PythonUtils.toScalaMap(dict(items))

    def option(self, value: Any) -> Any:
        return self.jvm.scala.Option.apply(value)

    def list(self, seq: Any) -> Any:
        """A copy that Java can change, and Python can iterate."""
        return self.jvm.java.util.ArrayList(
            self.jvm.scala.collection.JavaConverters.seqAsJavaList(seq)
        )

    def path(self, text: str) -> Any:
        return self.jvm.org.apache.hadoop.fs.Path(text)

    def companion(self, name: str) -> Any:
        """The Scala object of this full name."""
        return getattr(attrgetter(f"{name}$")(self.jvm), "MODULE$")

    def case_class(self, name: str, *given: Any) -> Any:
        """With Scala's defaults for the remaining arguments, of which each release adds some."""
        companion = self.companion(name)
        arguments, members = [*given], dir(companion)
        for at in count(len(given) + 1):
            if f"apply$default${at}" not in members:
                break
            arguments.append(getattr(companion, f"apply$default${at}")())
        return companion.apply(*arguments)

    @contextmanager
    def settings(self, settings: Mapping[str, str]) -> Iterator[Any]:
        """A copy of the session with these settings, as this thread's active one."""
        sessions, clone = self.jvm.org.apache.spark.sql.SparkSession, self.session.cloneSession()
        for key, value in settings.items():
            clone.conf().set(key, value)
        before = sessions.getActiveSession()
        sessions.setActiveSession(clone)
        try:
            yield clone
        finally:
            sessions.setActiveSession(before.get() if before.isDefined() else self.session)


# Hadoop's listings are read as one text, since a call to the JVM for each file would take minutes.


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
