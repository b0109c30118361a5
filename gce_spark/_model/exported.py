"""A model as one table, for SQL joins."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._model.block import list_array
from gce_spark._model.packing import SPECIAL_IDS
from gce_spark._model.record import ModelRecord
from gce_spark._model.statistics import Statistics
from gce_spark._model.vectors import unit_rows
from gce_spark._values.keys import as_list, keys_of
from gce_spark._values.sql_types import ARROW_TYPES, TEXT
from gce_spark._values.vocabulary import Vocabulary, text_array
from gce_spark.errors import SettingsError

KEY_COLUMNS = ("value", "value_2", "value_3")


def export_table(model: ModelRecord, *, unit: bool, typed: bool, with_ids: bool) -> pa.Table:
    """A join needs a row for every kind of cell."""
    if not model.matrices and (unit or typed or with_ids):
        raise SettingsError("unit, typed and with_ids are for vectors, and this model has none.")
    parts = []
    for v, matrix in zip(model.vocabularies, model.matrices, strict=False):
        fallbacks = ["missing"] * (not v.has_missing) + ["unseen"]
        rows, kinds = np.minimum(np.arange(len(v) + len(fallbacks)), len(v)), v.kinds + fallbacks
        keys = pa.concat_arrays([v.keys, text_array([None] * len(fallbacks))]).cast("string")
        columns = {
            "column": pa.repeat(v.name, len(rows)),
            "kind": pa.array(kinds),
            "value": keys,
            "count": np.append(v.counts, 0)[rows],
            "vector": list_array((unit_rows(matrix) if unit else matrix)[rows]),
        }
        if with_ids:
            columns["id"] = np.array([SPECIAL_IDS.get(k, at) for at, k in enumerate(kinds)], "i4")
        if typed:
            columns |= _typed_keys(keys, model, v)
        parts.append(pa.table(columns))
    parts += [_cells(block, model) for block in model.blocks if isinstance(block, Statistics)]
    return pa.concat_tables(parts, promote_options="default")


def scale_of(vocabulary: Vocabulary) -> int:
    """The most decimal places among a column's keys."""
    return max((len(key.partition(".")[2]) for key in as_list(vocabulary.values)), default=0)


def _typed_keys(keys: pa.Array, model: ModelRecord, vocabulary: Vocabulary) -> dict[str, pa.Array]:
    """Release 0.1.0 recorded no types. Then the first that gives the keys back is taken."""
    name = vocabulary.name
    recorded = TEXT if vocabulary.edges is not None else model.info.get("types", {}).get(name)
    if recorded == "decimal":
        scale = scale_of(vocabulary)
        numbers = [key and Decimal(key) for key in keys.to_pylist()]
        return {f"value_decimal_{scale}": pa.array(numbers, pa.decimal128(38, scale))}
    for kind in [recorded] if recorded else ["bigint", "boolean", "date", "double"]:
        with suppress(pa.ArrowInvalid, KeyError):  # Text stays in `value`.
            if kind.startswith("timestamp"):  # The key of a midnight is its date.
                times = pc.replace_substring_regex(keys, r"^(.{10})$", r"\1T00:00:00Z")
                return {
                    f"value_{kind}": times.cast(ARROW_TYPES["timestamp"]).cast(ARROW_TYPES[kind])
                }
            cast = keys.cast(ARROW_TYPES[kind])
            if recorded or keys_of(cast.drop_null(), name) == as_list(vocabulary.values):
                return {f"value_{kind}": cast}
    return {}


def _cells(block: Statistics, model: ModelRecord) -> pa.Table:
    """A row for each cell, where null is the missing value, and one for all other combinations."""
    size, members = len(block.codes), np.unravel_index(block.codes, block.sizes)
    values = {name: pa.nulls(size + 1, pa.string()) for name in KEY_COLUMNS}
    for name, column, nodes in zip(values, block.columns, members, strict=False):
        keys = model.vocabularies[column].keys.take(nodes)
        values[name] = pa.concat_arrays([keys, text_array([None])]).cast("string")
    assert model.sums is not None
    counted = model.sums.groups[model.sums.target_spec.groups.index(block.columns)].rows
    return pa.table(
        {
            "column": pa.repeat(block.name, size + 1),
            "kind": pa.concat_arrays([pa.repeat("cell", size), pa.array(["unseen"])]),
            "value": values.pop("value"),
            "count": np.append(counted, 0),
            "vector": list_array(block.full),
            **values,
        }
    )
