"""The output columns of each layout, and the way back from the two compact ones to floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._model.block import Batch, Matrix, list_array, matrix_of
from gce_spark._model.lookup import Lookup
from gce_spark._values import names
from gce_spark._values.row_format import bytes_of
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

# Nodes past the values move when a model is extended, so their ids count down instead.
SPECIAL_IDS = {"missing": -1, "rare": -2, "unseen": -3}


class Shape(NamedTuple):
    layout: str = "array"
    prefix: str = "embedding"
    dtype: str = "float32"
    model_column: str | None = None

    def parts(self, lookup: Lookup) -> dict[str, slice | int]:
        """Each output column's name, and its part of a row's embedding."""
        if self.layout == "columns":
            return {f"{self.prefix}_{name}": part for name, part in lookup.slices.items()}
        if self.layout == "flat":
            return {f"{self.prefix}_{name}": at for at, name in enumerate(lookup.feature_names())}
        return {self.prefix: slice(0, lookup.width)}

    def whole(self, lookup: Lookup, batch: Batch) -> pa.Array:
        """Each row's embedding in one cell."""
        if self.layout == "ids":
            return list_array(ids_of(lookup, batch))
        floats = lookup.floats(batch)
        return pack_floats(floats, self.dtype) if self.layout == "packed" else list_array(floats)

    def arrays(self, lookup: Lookup, batch: Batch, model_id: str) -> dict[str, pa.Array]:
        """All the output columns."""
        if self.layout in ("columns", "flat"):
            floats, parts = lookup.floats(batch), self.parts(lookup)
            wrap = pa.array if self.layout == "flat" else list_array
            found = {name: wrap(np.ascontiguousarray(floats[:, at])) for name, at in parts.items()}
        else:
            found = {self.prefix: self.whole(lookup, batch)}
        if self.model_column:
            found[self.model_column] = pa.repeat(model_id, batch.rows)
        return found


def check_shape(shape: Shape, lookup: Lookup, kept: Sequence[str]) -> None:
    outputs = list(shape.parts(lookup))
    check_clash(kept, outputs)
    if shape.model_column and shape.model_column.lower() in map(str.lower, [*kept, *outputs]):
        raise SettingsError(
            f"There is a column {shape.model_column!r} already. Choose another --model-column."
        )
    if shape.layout == "ids" and (lost := _lost_in_ids(lookup)):
        raise SettingsError(f"Layout 'ids' cannot hold {lost}. Use layout 'packed'.")
    if shape.dtype == "float16":
        floats = (a for block in lookup.blocks for a in block.arrays if a.dtype == np.float32)
        if max((np.abs(a).max(initial=0) for a in floats), default=0) > np.finfo(np.float16).max:
            raise SettingsError("This model has numbers that float16 cannot hold. Use float32.")


def _lost_in_ids(lookup: Lookup) -> str | None:
    if lookup.bags:
        return f"the arrays of {lookup.bags[0]!r}"
    if lookup.timed:
        return "features that depend on the time"
    if lookup.folding:
        return "cross-fitted statistics"
    is_partial = any(v.has_rare or not len(v) for v in lookup.vocabularies)
    if is_partial and lookup.keyed and not lookup.node_hashes:
        return "the statistics of more values than max_values"
    return None


def kept_columns(
    available: Sequence[Any], keep: Sequence[str] | None, needed: Sequence[str] = ()
) -> list[str]:
    """The input columns that the output carries: `keep` and `needed`, or else all."""
    wanted = list(map(str, available)) if keep is None else keep
    return list(dict.fromkeys(names.resolve([*wanted, *needed], available)))


def check_clash(kept: Sequence[str], outputs: Sequence[str]) -> None:
    taken = {name.lower(): name for name in kept}
    for name in outputs:
        if name.lower() in taken:
            raise SettingsError(
                f"The input already has a column {taken[name.lower()]!r}, which the output "
                "would replace. Name the output otherwise with --output-column (output_column=)."
            )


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
    pairs = zip(lookup.vocabularies, batch.nodes or lookup.find_nodes(batch.cells), strict=True)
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
    if lookup.timed:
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
    return lookup.floats(lookup.batch_of_nodes(nodes))


def _one_size(sizes: Any, allowed: list[int], unit: str) -> int:
    found = pc.unique(sizes).to_pylist()
    if len(found) > 1 or found[0] not in allowed:
        raise InputError(
            f"This model gives {' or '.join(map(str, allowed))} {unit} a row, and the column has "
            f"{' and '.join(map(str, found[:3]))}. Unpack with the model that wrote the rows."
        )
    return int(found[0])
