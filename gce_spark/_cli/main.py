"""The entry point: run a command, and turn whatever happens into a report and an exit code."""

from __future__ import annotations

import io
import json
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime, timezone
from typing import Any

from gce_spark import __version__
from gce_spark._cli import arguments
from gce_spark._cli.commands import COMMANDS
from gce_spark._cli.context import Run, summary
from gce_spark._host.messages import noting, printable, silence, warn
from gce_spark._options.calls import build, flag
from gce_spark._options.groups import Session
from gce_spark._store import files
from gce_spark._store.paths import is_scratch
from gce_spark.errors import GceError, GceWarning

_INTERRUPTED, _STOPPED = 130, 143


class _Stopped(BaseException):
    """SIGTERM, as a scheduler sends it."""


def main(argv: Sequence[str] | None = None) -> None:
    """Returns on success, since even `sys.exit(0)` fails a Databricks wheel task."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # An ASCII locale must not fail a job.
    report: dict[str, Any] = {
        "version": __version__,
        "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "seconds": {},
        "warnings": [],
    }
    common, report_path = arguments.Common(), None
    # Spark stops last, since a report on an object store may need its credentials.
    with ExitStack() as stack:
        try:
            name, options = arguments.parse(argv, COMMANDS)
            report["command"], common = name, build(arguments.Common, options)
            stack.enter_context(_stoppable())
            with (
                silence(common.quiet),
                noting(report),
                _warning_into(report["warnings"], common.debug),
            ):
                try:
                    arguments.check(name, COMMANDS[name], options)
                    run = Run(options, report, stack)
                    run.reach_stores(has_spark=Session in COMMANDS[name].groups)
                finally:  # Bad settings are reported too.
                    report_path = _opened_report(common.report, options, report)
                _warn_of_lost_files(report=common.report, html=run.job.html)
                COMMANDS[name].run(run)
            print(printable(summary(report)), end="", flush=True)
            _write_report(report_path, {"status": "ok", "exit_code": 0, **report})
        except (Exception, KeyboardInterrupt, _Stopped) as error:
            raise SystemExit(_fail(error, common.debug, report_path, report)) from None


def _opened_report(path: str | None, options: dict[str, Any], report: dict[str, Any]) -> str | None:
    """Written at once, so that a run that is killed does not leave last night's `ok`."""

    def is_report(file: Any) -> bool:
        return bool(re.match(rb'\{\s*"status": "\w+"(,\s*"exit_code": |\s*\}\s*$)', file.read(100)))

    if path:
        arguments.check_apart("report", options)
        files.check_file(path, "a report", is_report)
        _write_report(path, {"status": "running", "exit_code": None, **report})
    return path


def _warn_of_lost_files(**paths: str | None) -> None:
    for key, path in paths.items():
        if path and is_scratch(path):
            warn(
                f"{flag(key)} {path} is on this cluster driver's own disk, which is lost when the "
                "job ends. Use a full path, such as hdfs:// or s3a://."
            )


@contextmanager
def _stoppable() -> Iterator[None]:
    def stop(*_: Any) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # A second one must not cut the report short.
        raise _Stopped

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


def _fail(
    error: BaseException, debug: bool, report_path: str | None, report: dict[str, Any]
) -> int:
    message, code = _explain(error)
    if debug:
        traceback.print_exc()
    print(printable(f"error: {message}"), file=sys.stderr)
    with suppress(GceError):
        failure = {"status": "failed", "exit_code": code, "error": message}
        _write_report(report_path, failure | report)
    return code


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted.", _INTERRUPTED
    if isinstance(error, _Stopped):
        return "The run was stopped by SIGTERM.", _STOPPED
    if isinstance(error, MemoryError):
        return "The driver ran out of memory. Lower max_values, max_pairs or dim.", 1
    if type(error).__module__.startswith(("pyspark", "py4j")):
        from gce_spark._spark.runtime.failures import explain

        error = explain(error, "Spark")
    if isinstance(error, GceError):
        return str(error), error.exit_code
    line = str(error).strip().partition("\n")[0][:400]
    return f"{type(error).__name__}: {line} (--debug shows the trace)", 1


@contextmanager
def _warning_into(noted: list[str], debug: bool) -> Iterator[None]:
    """Our warnings become plain lines and go into the report. Libraries' need --debug."""

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if issubclass(category, GceWarning):
            noted.append(str(message))
        if debug or issubclass(category, GceWarning):
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", GceWarning)
        warnings.showwarning = show
        yield


def _write_report(path: str | None, report: dict[str, Any]) -> None:
    if path:
        files.write_file(path, json.dumps(report, indent=2).encode() + b"\n")
