"""How a row's categories travel from the JVM to Python: as one byte string.

Spark fills Arrow cell by cell, so one joined string a row costs half as much as a string a
column. It also keeps pandas from turning big integers into floats or shifting time zones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key, as_list, key_of, keys_of, not_text

# UTF-8 never uses these bytes, so text needs no escaping.
SEPARATOR = b"\xff"
NULL = b"\xfe\xc0\xfe"
_BYTES_AT_ONCE = 8 << 20

# How to read back what Spark printed. Text, integers, booleans and dates are their own keys.
_PARSERS: dict[str, Callable[[str], Any]] = {
    "double": float,
    "float": lambda text: np.float32(float(text)),
    "decimal": Decimal,
    "timestamp": lambda micros: np.datetime64(int(micros), "us"),
    "timestamp_ntz": np.datetime64,
}


@dataclass(frozen=True)
class Wire:
    """The name and the Spark type name of each joined column."""

    columns: tuple[str, ...]
    types: tuple[str, ...]

    @property
    def text_columns(self) -> list[str]:
        kinds = zip(self.columns, self.types, strict=True)
        return [name for name, kind in kinds if kind in ("string", "varchar", "char")]

    def split(self, joined: pa.Array) -> list[Cells]:
        """Take joined rows apart. Only their distinct cells are ever made Python objects."""
        width = len(self.columns)
        cells = pc.split_pattern(joined, SEPARATOR).values
        if len(cells) != len(joined) * width:
            raise not_text(*self.text_columns)  # One of them holds the separator.
        coded = cells.dictionary_encode()
        distinct = coded.dictionary
        text = pc.if_else(pc.equal(distinct, NULL), None, distinct)
        # One dictionary serves all columns; each then keeps the entries that it uses.
        renumbered = np.zeros(len(text), np.int32)
        result = []
        for index, shared in enumerate(coded.indices.to_numpy().reshape(-1, width).T):
            codes = shared.astype(np.intp)
            present = np.zeros(len(text), bool)
            present[codes] = True
            used = np.flatnonzero(present)
            renumbered[used] = np.arange(len(used))
            result.append(Cells(renumbered[codes], self.keys(index, text.take(used))))
        return result

    def split_all(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[Cells]]:
        """Split several batches at a time: the more rows, the fewer distinct cells for each."""
        held: list[pa.Array] = []
        size = 0
        for batch in filter(len, batches):
            held.append(batch.column(0))
            size += batch.nbytes
            if size >= _BYTES_AT_ONCE:
                yield self.split(pa.concat_arrays(held) if len(held) > 1 else held[0])
                held, size = [], 0
        if held:
            yield self.split(pa.concat_arrays(held))

    def keys(self, index: int, printed: pa.Array) -> list[Key]:
        """The keys of a column's cells, as Spark printed them."""
        column, parse = self.columns[index], _PARSERS.get(self.types[index])
        try:
            text = printed.cast(pa.large_string())
        except pa.ArrowInvalid:
            raise not_text(column) from None
        if parse is None:
            return keys_of(text, column)
        return [None if cell is None else key_of(parse(cell), column) for cell in as_list(text)]


def bytes_of(blobs: pa.Array) -> pa.Buffer:
    """Byte strings as they lie side by side, without a copy."""
    _, offsets, data = blobs.buffers()
    bounds = np.frombuffer(offsets, np.int64 if blobs.type == pa.large_binary() else np.int32)
    if data is None:  # All are empty.
        return pa.py_buffer(b"")
    return data[int(bounds[blobs.offset]) : int(bounds[blobs.offset + len(blobs)])]
