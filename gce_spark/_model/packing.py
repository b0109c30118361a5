"""The two compact layouts, and the way back from them to floats."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix, matrix_of
from gce_spark._model.lookup import Lookup
from gce_spark._values.vocabulary import Vocabulary
from gce_spark._values.wire import bytes_of
from gce_spark.errors import InputError, SettingsError

# Nodes past the values move when a model is extended, so their ids count down instead.
SPECIAL_IDS = {"missing": -1, "rare": -2, "unseen": -3}


def pack_floats(floats: Matrix, dtype: str) -> pa.Array:
    """Each row's floats as one byte string, little-endian."""
    if dtype == "float16" and np.abs(floats).max(initial=0) > np.finfo(np.float16).max:
        raise SettingsError("These rows have numbers that float16 cannot hold. Use float32.")
    rows = floats.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    offsets = pa.array(np.arange(len(rows) + 1) * rows.shape[1] * rows.itemsize, pa.int32())
    buffers = [None, offsets.buffers()[1], pa.py_buffer(rows.reshape(-1).view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(rows), buffers)


def ids_of(lookup: Lookup, batch: Batch) -> NDArray[np.int32]:
    """[rows, columns]"""
    pairs = zip(lookup.vocabularies, batch.nodes, strict=True)
    return np.column_stack([_ids(vocabulary)[nodes] for vocabulary, nodes in pairs])


def unpack(lookup: Lookup, cells: pa.Array) -> Matrix:
    if not len(cells):
        return np.empty((0, lookup.width), np.float32)
    if cells.null_count:
        raise InputError("The column holds nulls, which no encoding gives. Filter those rows out.")
    if "binary" in str(cells.type) and not hasattr(cells.type, "value_type"):
        return _from_bytes(lookup, cells.cast(pa.large_binary()))
    if hasattr(cells.type, "value_field") and pa.types.is_integer(cells.type.value_type):
        return _from_ids(lookup, cells)
    raise InputError(f"unpack takes a column of layout 'packed' or 'ids', not of {cells.type}.")


def _ids(v: Vocabulary) -> NDArray[np.int32]:
    kinds = ["missing"] * v.has_missing + ["rare"] * v.has_rare + ["unseen"]
    return np.append(np.arange(len(v.values)), [SPECIAL_IDS[k] for k in kinds]).astype(np.int32)


def _from_bytes(lookup: Lookup, cells: pa.Array) -> Matrix:
    dtypes = {2 * lookup.width: "<f2", 4 * lookup.width: "<f4"}
    size = _one_size(pc.binary_length(cells), list(dtypes), "bytes")
    return np.frombuffer(bytes_of(cells), dtypes[size]).reshape(len(cells), -1).astype(np.float32)


def _from_ids(lookup: Lookup, cells: pa.Array) -> Matrix:
    if lookup.history:
        raise InputError(
            "Ids cannot give temporal features. Unpack with the model that wrote them."
        )
    _one_size(pc.list_value_length(cells), [len(lookup.vocabularies)], "ids")
    nodes = []
    for v, ids in zip(lookup.vocabularies, matrix_of(cells).T, strict=True):
        if not (min(SPECIAL_IDS.values()) <= ids.min() and ids.max() < len(v.values)):
            raise InputError(
                f"Column {v.name!r} has an id that this model lacks. Unpack with the model that "
                "wrote the rows, or with one that extends it."
            )
        nodes.append(np.append(np.arange(len(v.values)), [len(v), v.rare, v.missing])[ids])
    return lookup.floats(Batch(nodes))


def _one_size(sizes: Any, allowed: list[int], unit: str) -> int:
    found = pc.unique(sizes).to_pylist()
    if len(found) > 1 or found[0] not in allowed:
        raise InputError(
            f"This model gives {' or '.join(map(str, allowed))} {unit} a row, and the column has "
            f"{' and '.join(map(str, found[:3]))}. Unpack with the model that wrote the rows."
        )
    return int(found[0])
