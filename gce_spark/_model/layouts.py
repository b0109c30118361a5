"""The output columns of each layout."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gce_spark._model.block import Batch, list_array
from gce_spark._model.lookup import Lookup
from gce_spark._model.packing import ids_of, pack_floats
from gce_spark._values import names
from gce_spark.errors import SettingsError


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


def check_shape(shape: Shape, lookup: Lookup, kept: Sequence[str], cross_fit: bool) -> None:
    outputs = list(shape.parts(lookup))
    check_clash(kept, outputs)
    if shape.model_column and shape.model_column.lower() in map(str.lower, [*kept, *outputs]):
        raise SettingsError(
            f"There is a column {shape.model_column!r} already. Choose another --model-column."
        )
    if shape.layout == "ids" and (lookup.bags or cross_fit):
        lost = f"the arrays of {lookup.bags[0]!r}" if lookup.bags else "cross-fitted statistics"
        raise SettingsError(f"Layout 'ids' cannot hold {lost}. Use layout 'packed'.")
    if shape.layout == "ids" and lookup.history:
        raise SettingsError("Layout 'ids' cannot hold temporal features. Use layout 'packed'.")
    if shape.dtype == "float16":
        floats = (a for block in lookup.blocks for a in block.arrays if a.dtype == np.float32)
        if max((np.abs(a).max(initial=0) for a in floats), default=0) > np.finfo(np.float16).max:
            raise SettingsError("This model has numbers that float16 cannot hold. Use float32.")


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
