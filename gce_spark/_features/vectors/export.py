"""A column's vectors as rows of the lookup table."""

from __future__ import annotations

from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._model.block import Matrix, list_array, unit_rows
from gce_spark._model.packing import SPECIAL_IDS
from gce_spark._model.record import ModelRecord
from gce_spark._values.keys import as_list, keys_of
from gce_spark._values.sql_types import ARROW_TYPES, TEXT, scale_of
from gce_spark._values.vocabulary import Vocabulary, text_array


def export_vectors(
    model: ModelRecord, v: Vocabulary, matrix: Matrix, *, unit: bool, typed: bool, with_ids: bool
) -> pa.Table:
    """A join needs a row for every kind of cell."""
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
    return pa.table(columns | (_typed_keys(keys, model, v) if typed else {}))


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
