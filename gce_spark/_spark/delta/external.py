"""Overwrite an external table of Unity Catalog, which refuses the REPLACE that Spark asks for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.delta.tables import Table
from gce_spark._spark.encoding import STAMP
from gce_spark._values import names
from gce_spark.errors import StorageError

REFUSAL = "is only supported for catalog-managed UC Delta tables"


def overwrite(df: DataFrame, plan: Plan, table: Table, options: Mapping[str, str]) -> None:
    """As an INSERT OVERWRITE, which goes by the table's name and changes nothing in the catalog."""
    if not plan.settings.is_partial and not _needs_new_schema(df, plan, table):
        options = {**options, "overwriteSchema": "false"}
    df.writeTo(plan.address.text).options(**options).overwrite(F.lit(True))


def _needs_new_schema(df: DataFrame, plan: Plan, table: Table) -> bool:
    """Refuses what would leave the catalog's record wrong, or the table unpartitioned."""
    refusal = f"Unity Catalog cannot replace the external table {plan.address}"
    fix = f"Overwrite its location instead, which is {table.location}"
    is_partitioned_alike = names.resolve(plan.partitions, df.columns) == table.partitions
    if df.schema.simpleString() != table.schema.simpleString() or not is_partitioned_alike:
        raise StorageError(
            f"{refusal} with other columns or partitions. {fix}, and then register it again."
        )
    is_new = _stamps(df.schema) != _stamps(table.schema)
    if is_new and (table.partitions or table.clustering):  # Delta would drop those with the schema.
        raise StorageError(
            f"{refusal} with another model's vectors, as it is partitioned or clustered. {fix}."
        )
    return is_new


def _stamps(schema: T.StructType) -> list[Any]:
    return [field.metadata.get(STAMP) for field in schema]
