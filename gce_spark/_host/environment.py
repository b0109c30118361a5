"""What this process has: installed extras, and a running Spark, which is never started here."""

import os
import re
import sys
from contextlib import suppress
from importlib import import_module, metadata
from importlib.util import find_spec
from typing import Any

from gce_spark.errors import MissingExtraError

# Platforms bring their own, which pip is never asked about.
_OLDEST = {
    "pyspark": ("pyspark", (3, 5)),
    "torch": ("torch", (2, 0)),
    "sklearn": ("scikit-learn", (1, 6)),
    "lightgbm": ("lightgbm", (4,)),
    "gensim": ("gensim", (4, 3)),
    "pyarrow": ("pyarrow", (14,)),
}


def version_of(package: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", metadata.version(package))[:2]))


def require(module: str, extra: str, purpose: str, at_least: tuple[int, ...] = ()) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is not installed. "
            f"In a clone of gce_spark, run: pip install '.[{extra}]'"
        )
    package, oldest = _OLDEST.get(module, (module, ()))
    oldest = max(oldest, at_least)
    with suppress(metadata.PackageNotFoundError):  # As under spark-submit, which brings a zip.
        if version_of(package) < oldest:
            wanted = ".".join(map(str, oldest))
            raise MissingExtraError(
                f"{purpose} needs {package} {wanted} or later, and {metadata.version(package)} is "
                f"installed. Run: pip install '{package}>={wanted}'"
            )


def spark_context() -> Any:
    """That of a classic session, or None."""
    return getattr(_context_class(), "_active_spark_context", None)


def is_submitted() -> bool:
    """Under spark-submit, a JVM runs before any session does."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def driver_jvm() -> Any:
    """The JVM that runs beside this process, with or without a session, or None."""
    if is_submitted():
        import_module("pyspark").SparkContext._ensure_initialized()  # It only connects.
    return getattr(_context_class(), "_jvm", None)


def hadoop_conf() -> Any:
    """As that JVM's jobs see it: from core-site.xml, the context and the active session."""
    jvm, context = driver_jvm(), spark_context()
    if jvm is None:
        return None
    if context is None:
        spark = jvm.org.apache.spark
        return spark.deploy.SparkHadoopUtil.get().newConfiguration(spark.SparkConf())
    session = sys.modules["pyspark.sql"].SparkSession.getActiveSession()
    if hasattr(session, "_jsparkSession"):
        return session._jsparkSession.sessionState().newHadoopConf()
    return context._jsc.hadoopConfiguration()


def hadoop_setting(name: str) -> str | None:
    conf = hadoop_conf()
    return None if conf is None else conf.get(name)


def _context_class() -> Any:
    return getattr(sys.modules.get("pyspark"), "SparkContext", None)
