"""One run of a command: its options, its Spark, its timings, its report and its summary."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import gce_spark as gce
from gce_spark._api.loading import as_model
from gce_spark._cli.arguments import Arguments, Common, stored_paths
from gce_spark._frames.frame import frame_of
from gce_spark._host.environment import driver_jvm, is_submitted, require
from gce_spark._host.messages import printable, warn
from gce_spark._options.calls import G, build, own
from gce_spark._options.groups import Logs, OptionGroup, Reading, Session
from gce_spark._store.paths import is_hadoops, locate
from gce_spark._values import names
from gce_spark.errors import StorageError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Run:
    def __init__(self, options: dict[str, Any], report: dict[str, Any], stack: ExitStack) -> None:
        self.job = build(Arguments, options)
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
        tables = [self.job.input, self.job.output, self.job.events, inspected]
        catalog = any(map(is_name, filter(None, [*tables, *self.settings(Logs).logs.values()])))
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
        if not (log := self.job.events):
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


def summary(report: Mapping[str, Any]) -> str:
    return "".join(f"{name:<15} {text}\n" for name, text in _lines(report))


def _lines(report: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "rows" in report:
        yield "rows", f"{report['rows']:,}"
    for key in ("values", "added"):
        if key in report:
            yield key, names.listing([f"{name} {n:,}" for name, n in report[key].items()])
    if report.get("pairs"):
        share = report["dropped_share"]
        pruned = f" (pruning dropped {share:.1%} of the count)" if share else ""
        yield "pairs", f"{report['pairs']:,}{pruned}"
    yield from report.get("features", {}).items()
    training = report.get("training", {})
    if "reconstruction" in training:
        yield "reconstruction", f"{training['reconstruction']:.1%}, on {training['device']}"
    if "output" in report and not report["output"]["skipped"]:
        for kind in ("missing", "rare", "unseen"):
            rates = report["output"]["rates"].items()
            found = [f"{name} {_percent(rate[kind])}" for name, rate in rates if rate[kind]]
            yield kind, names.listing(found) or "none"
    if report["seconds"] and "evaluation" not in report:
        yield "time", ", ".join(f"{name} {s:.1f} s" for name, s in report["seconds"].items())
    if "counts" in report:
        yield "counts", report["counts"]["path"]
    if model := report.get("model"):
        yield "model", f"{model['path']} (width {model['width']:,}, id {model['id'][:12]})"
    if output := report.get("output"):
        written = f"version {output['version']}, {output['rows']:,} rows"
        outcome = "skipped: it was written already" if output["skipped"] else written
        yield "output", f"{output['table']} ({outcome})"
    for name, step in (("read engine", report.get("counting")), ("write engine", output)):
        if step and step["engine"]:
            why = f", since {step['engine_reason']}" if step["engine_reason"] else ""
            yield name, f"{step['engine']}{why}"
    if "verdict" in report:
        yield "verdict", report["verdict"]
    if "exported" in report:
        yield "output", report["exported"]


def _percent(share: float) -> str:
    return f"{share:.2%}" if share >= 1e-4 else "<0.01%"


def show(text: object) -> None:
    print(printable(str(text)))
