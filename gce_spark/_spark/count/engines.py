"""What a counting engine does, and which there are."""

from __future__ import annotations

from typing import Protocol

from pyspark.sql import DataFrame

from gce_spark._counts.baskets import BasketSpec
from gce_spark._counts.record import Counted, Guard
from gce_spark._spark.count.arrow import count_arrow
from gce_spark._spark.count.explode import count_explode
from gce_spark._values.vocabulary import Limits
from gce_spark._values.wire import Wire


class Engine(Protocol):
    def __call__(
        self,
        df: DataFrame,
        wire: Wire,
        limits: Limits,
        guard: Guard,
        basket_spec: BasketSpec | None,
    ) -> Counted:
        """The same result as every other engine, whatever the partitioning."""


ENGINES: dict[str, Engine] = {"auto": count_arrow, "arrow": count_arrow, "explode": count_explode}
