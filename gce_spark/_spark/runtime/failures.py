"""Turn Spark's exceptions, with their pages of Java, into a line or two."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

from gce_spark import errors

_OURS = re.compile(r"^gce_spark\.errors\.(\w+): (.*)$", re.MULTILINE)
_CLASSIFIED = re.compile(r"\[[A-Z][A-Z0-9_]{5,}(?:\.[A-Z0-9_]+)*\] [^\n]*")
_RAISED = re.compile(r"\b\w+(?:Exception|Error): ([^\n]+)")
_BAD_INPUT = (
    "CAST_",
    "CANNOT_PARSE",
    "CANNOT_READ_FILE",
    "FAILED_READ_FILE",
    "MALFORMED_",
    "is not a Parquet file",
    "Malformed ORC file",
    "Unexpected end of input stream",
)
_FIXES = {
    "OutOfMemoryError": "Give Spark more memory (--driver-memory, spark.executor.memory).",
    "maxResultSize": "Lower max_pairs or max_values, or raise spark.driver.maxResultSize.",
    "ModuleNotFoundError": "The executors' Python needs numpy, pandas and pyarrow.",
    "DATA_SOURCE_NOT_FOUND": "Add Delta's jars to this Spark (spark-submit --packages).",
    "REQUIRES_SINGLE_PART_NAMESPACE": "This Spark has no catalog of that name: check it, or set "
    "spark.sql.catalog.<name>.",
    "FAILED_READ_FILE": "Replace or remove that file, or name the right --format.",
}


def from_spark(error: BaseException) -> bool:
    return type(error).__module__.startswith(("pyspark", "py4j", "delta", "grpc"))


@contextmanager
def explain_errors(
    doing: str, kind: type[errors.GceError] | None = None, fix: str = ""
) -> Iterator[None]:
    """Say what failed and why. The original stays attached as the cause."""
    try:
        yield
    except Exception as error:
        if not from_spark(error):
            raise
        raise explain(error, doing, kind, fix) from error


def explain(
    error: BaseException, doing: str, kind: type[errors.GceError] | None = None, fix: str = ""
) -> errors.GceError:
    text = str(error)
    if ours := _OURS.search(text):  # Raised on an executor, with its message written already.
        return getattr(errors, ours[1])(ours[2])
    if any(sign in text for sign in _BAD_INPUT):
        kind = errors.InputError
    fix = next((advice for sign, advice in _FIXES.items() if sign in text), fix)
    return (kind or errors.GceError)(f"{doing} failed: {_reason(text)} {fix}".strip())


def _reason(text: str) -> str:
    classified, raised = _CLASSIFIED.search(text), _RAISED.findall(text)
    if classified and not classified[0].startswith("[TASK_WRITE_FAILED"):
        line = classified[0]
    else:
        line = raised[-1] if raised else text.strip().partition("\n")[0]
    return re.sub(r"\s*SQLSTATE.*", "", line)[:400].rstrip(".;: ") + "."
