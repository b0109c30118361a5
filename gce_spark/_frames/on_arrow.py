"""A pyarrow table or a polars DataFrame as a `Frame`. pandas reads its arrays in place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from gce_spark._frames.on_pandas import PandasFrame
from gce_spark._frames.rows import as_arrow
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Encoding
from gce_spark._values import names
from gce_spark._values.cells import decode_text
from gce_spark._values.row_ids import ROW_ID


class ArrowFrame(PandasFrame):
    def __init__(self, given: Any) -> None:
        self.given, self.table = given, as_arrow(given)
        columns = (
            pd.Series(pd.arrays.ArrowExtensionArray(decode_text(c))) for c in self.table.columns
        )
        super().__init__(
            pd.DataFrame(dict(enumerate(columns))).set_axis(self.table.schema.names, axis=1)
        )

    def kinds(self) -> dict[str, str]:
        return {str(name): _kind(dtype.pyarrow_dtype) for name, dtype in self.df.dtypes.items()}

    def arrays(self, columns: Sequence[str]) -> list[str]:
        types = self.table.schema.types
        return [c for c in columns if "list<" in str(types[names.position(c, self.columns)])[:16]]

    def is_categorical(self, column: str) -> bool:
        return pa.types.is_dictionary(self.table.schema.types[names.position(column, self.columns)])

    def encode(self, model: ModelRecord, kept: list[str], settings: Encoding) -> Any:
        rows = self.table
        if len(self.columns) > rows.num_columns:
            ids = pa.array(self.df[ROW_ID])
            rows = type(rows).from_arrays([*rows.columns, ids], [*rows.schema.names, ROW_ID])
        batch = self.batch(rows, model, settings)
        added = settings.shape.arrays(model.lookup, batch, model.whole_id)
        places = [names.position(name, self.columns) for name in kept]
        if self.given is not self.table:  # polars, whose own types Arrow would not bring back
            features = type(self.given)(pa.table(added))
            return self.given[:, places].hstack(features) if places else features
        fields = [self.table.schema.field(at) for at in places]
        fields += [pa.field(name, array.type) for name, array in added.items()]
        arrays = [*map(self.table.column, places), *added.values()]
        return type(self.table).from_arrays(arrays, schema=pa.schema(fields))


def _kind(kind: pa.DataType) -> str:
    if kind in (pa.string(), pa.large_string(), pa.bool_()):
        return "text"
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "time"
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return "float"
    return "integer" if pa.types.is_integer(kind) else "other"
