"""Whether two frames are built on the same rows, as far as their plans tell."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pyspark.sql import DataFrame

from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.session import is_connect

# The nodes of classic and of Connect plans that neither add rows nor drop any.
_KEEPING_ROWS = {
    *("Project", "SubqueryAlias", "View", "Sort", "ResolvedHint", "Hint"),
    *("Repartition", "RepartitionByExpression"),
    *("WithColumns", "WithColumnsRenamed", "Drop", "ToDF", "ToSchema", "NAFill", "NAReplace"),
}


def share_rows(a: DataFrame, b: DataFrame) -> bool:
    """Whether either is made from all the rows of the other. Two filters of one frame are not."""
    if is_connect(a.sparkSession) != is_connect(b.sparkSession):
        return False
    plans = _Connect() if is_connect(a.sparkSession) else _Classic(Java(a.sparkSession))

    def nodes(plan: Any) -> Iterator[Any]:
        yield plan
        for child in plans.children(plan):
            yield from nodes(child)

    def holds(whole: DataFrame, part: DataFrame) -> bool:
        core = plans.root(part)
        while plans.name(core) in _KEEPING_ROWS and plans.children(core):
            core = plans.children(core)[0]
        return any(plans.is_same(core, node) for node in nodes(plans.root(whole)))

    return holds(a, b) or holds(b, a)


class _Classic:
    def __init__(self, java: Java) -> None:
        self._java = java

    def root(self, df: DataFrame) -> Any:
        return self._java.dataset(df).queryExecution().analyzed()

    def name(self, plan: Any) -> str:
        return str(plan.nodeName())

    def children(self, plan: Any) -> list[Any]:
        return list(self._java.list(plan.children()))

    def is_same(self, a: Any, b: Any) -> bool:
        return bool(a.sameResult(b))


class _Connect:
    def root(self, df: Any) -> Any:
        return df._plan

    def name(self, plan: Any) -> str:
        return type(plan).__name__

    def children(self, plan: Any) -> list[Any]:
        found = (getattr(plan, name, None) for name in ("_child", "right", "other"))
        return [child for child in found if child is not None]

    def is_same(self, a: Any, b: Any) -> bool:
        return bool(a._plan_id == b._plan_id)
