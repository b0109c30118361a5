"""One run of a command: its options, its Spark, its timings and its report."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import gce_spark as gce
from gce_spark._api.loading import as_model
from gce_spark._cli.arguments import Common, Job, stored_paths
from gce_spark._frames.frame import frame_of
from gce_spark._host.active_spark import driver_jvm, is_submitted
from gce_spark._host.extras import require
from gce_spark._host.messages import warn
from gce_spark._options.groups import OptionGroup, Reading, Session
from gce_spark._options.resolving import G, build, own
from gce_spark._store.paths import is_hadoops, locate
from gce_spark.errors import SettingsError, StorageError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Run:
    def __init__(self, options: dict[str, Any], report: dict[str, Any], stack: ExitStack) -> None:
        self.job = build(Job, options)
        self.report = report
        self._options = options
        self._stack = stack

    def reach_stores(self, *, has_spark: bool) -> None:
        """Spark otherwise starts once the cheap checks have passed, but paths may need it."""
        is_inspect = self.report["command"] == "inspect"
        properties = {} if is_inspect else build(Session, self._options).spark_conf
        # YARN fails a submitted job that never makes a context.
        if is_submitted() or any("fs.s3a." in key for key in properties):
            _ = self.spark
        elif _can_start_jvm() and any(map(_needs_jvm, stored_paths(self._options))):
            if has_spark:
                _ = self.spark
            else:
                from gce_spark._spark.runtime.session import start_jvm

                start_jvm(verbose=build(Common, self._options).debug)

    def options(self, *groups: type[OptionGroup]) -> dict[str, Any]:
        return own(self._options, *groups)

    def settings(self, call: type[G]) -> G:
        return build(call, self._options)

    @contextmanager
    def timed(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.report["seconds"][name] = round(time.perf_counter() - started, 2)

    @cached_property
    def spark(self) -> SparkSession:
        require("pyspark", "local", "This command")
        from gce_spark._spark.addresses import is_name
        from gce_spark._spark.runtime.session import session

        inspected = self.job.model if self.report["command"] == "inspect" else None
        catalog = any(
            map(
                is_name, filter(None, (self.job.input, self.job.output, self.job.events, inspected))
            )
        )
        verbose = build(Common, self._options).debug
        with self.timed("start"):
            started = session(build(Session, self._options), catalog=catalog, verbose=verbose)
            return self._stack.enter_context(started)

    def read(self) -> DataFrame:
        spark = self.spark
        with self.timed("read"):
            df = gce.read(str(self.job.input), spark=spark, **self.options(Reading))
        self.report["source"] = frame_of(df).source
        return df

    def events(self) -> DataFrame | None:
        """Read as the input is, but whole: `where` chooses the rows, and not their past."""
        if self.job.backfill and self.job.events:
            raise SettingsError("--backfill and --events each name the log of events. Drop one.")
        if not (log := self.job.input if self.job.backfill else self.job.events):
            return None
        options = self.options(Reading)
        for key in ("where", *("version_as_of", "format") * (log != self.job.input)):
            options.pop(key, None)
        return gce.read(log, spark=self.spark, **options)

    def model(self) -> gce.Model:
        model = as_model(str(self.job.model), self.job.version)
        return model if self.job.select is None else model.select(self.job.select)

    def new_rows(self) -> DataFrame | list[str]:
        """The input, or the folders of counts that stand in for it."""
        if self.job.input:
            return self.read()
        for key in self.options(Reading):
            warn(f"Counts are taken as they are, so {key} has no say.")
        return self.job.counts

    def identity(self, model: gce.Model) -> dict[str, object]:
        return {
            "path": self.job.model,
            "id": model.id,
            "space_id": model.space_id,
            "width": model.width,
        }


def _can_start_jvm() -> bool:
    """pyspark-client has neither a JVM nor py4j."""
    return all(map(find_spec, ("pyspark", "py4j"))) and driver_jvm() is None


def _needs_jvm(path: str) -> bool:
    if is_hadoops(path):
        try:
            locate(path)  # pyarrow may have libhdfs.
        except StorageError:
            return True
    return False
