"""The Spark that runs in this process, for code that must never import or start one."""

import sys
from typing import Any


def spark_context() -> Any:
    """That of a classic session, or None."""
    owner = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    return getattr(owner, "_active_spark_context", None)
