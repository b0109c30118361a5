"""The Spark that runs in this process, for code that must never start one."""

import os
import sys
from importlib import import_module
from typing import Any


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
