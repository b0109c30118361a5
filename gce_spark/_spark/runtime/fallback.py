"""A fast path that cannot run, or that fails, leaves the work to Spark's own way."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gce_spark import errors
from gce_spark._spark.runtime.failures import explain, from_spark

# Refusals, which Spark's way would only repeat. A warning is raised only if the user asks for that.
_FINAL = (
    errors.InputError,
    errors.DataCheckError,
    errors.SettingsError,
    errors.StorageError,
    errors.TrainingError,
    errors.GceWarning,
    MemoryError,
)
_CANCELLED = re.compile(r"SPARK_JOB_CANCELLED|Job \d+ cancelled")


class UnsupportedError(Exception):
    """Says why a fast path steps aside. It has changed nothing. If it failed, that is the cause."""


@contextmanager
def falling_back(is_final: Callable[[Exception], bool] = lambda _: False) -> Iterator[None]:
    """Turn a failure into an UnsupportedError, unless it is a refusal or `is_final` says so."""
    try:
        yield
    except UnsupportedError:
        raise
    except Exception as error:
        failure = explain(error, "it") if from_spark(error) else error
        if isinstance(failure, _FINAL) or _CANCELLED.search(str(error)) or is_final(error):
            raise
        reason = str(failure).strip().partition("\n")[0].rpartition(" failed: ")[2][:400]
        raise UnsupportedError(f"the direct engine failed: {reason.rstrip('.')}") from error
