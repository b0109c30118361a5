"""The Spark that runs in this process, for code that must never import or start one."""

import sys
from typing import Any


def spark_context() -> Any:
    """That of a classic session, or None."""
    owner = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    return getattr(owner, "_active_spark_context", None)


def hadoop_setting(name: str) -> str | None:
    """As that Spark's jobs see it: from core-site.xml, the context or the active session."""
    context = spark_context()
    if context is None:
        return None
    session = sys.modules["pyspark.sql"].SparkSession.getActiveSession()
    if hasattr(session, "_jsparkSession"):
        return session._jsparkSession.sessionState().newHadoopConf().get(name)
    return context._jsc.hadoopConfiguration().get(name)
