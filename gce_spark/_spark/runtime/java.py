"""The JVM behind a classic session, for what Spark and Delta offer in no other way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from operator import attrgetter
from typing import Any

from pyspark.sql import DataFrame, SparkSession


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
