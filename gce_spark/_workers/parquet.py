"""Cells straight from Parquet's dictionaries, so that no string crosses from the JVM."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from gce_spark._values.cells import Cells, arrow_cells
from gce_spark._values.keys import keys_of
from gce_spark.errors import InputError

UNREADABLE = "pyarrow cannot read these files as Spark would"
_CELLS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class ParquetCells:
    """In the place of a `Wire`, for rows that are the numbers of tasks."""

    columns: tuple[str, ...]
    is_text: tuple[bool, ...]  # or else they are integers
    splits: Sequence[tuple[str, int, int]]  # a file, and which of how many parts of it
    tasks: int
    s3: Mapping[str, Any] | None = field(repr=False)

    def split_all(self, batches: Iterable[pa.RecordBatch]) -> Iterator[list[Cells]]:
        try:
            store = fs.LocalFileSystem() if self.s3 is None else fs.S3FileSystem(**self.s3)
            for task in (task for batch in batches for task in batch.column(0).to_pylist()):
                for path, part, parts in self.splits[task :: self.tasks]:
                    with store.open_input_file(path) as source:
                        yield from self._cells(source, part, parts)
        except (OSError, KeyError, ImportError, pa.ArrowException) as error:
            raise InputError(UNREADABLE) from error

    def _cells(self, source: pa.NativeFile, part: int, parts: int) -> Iterator[list[Cells]]:
        texts = [name for name, is_text in zip(self.columns, self.is_text, strict=True) if is_text]
        file = pq.ParquetFile(source, read_dictionary=texts, buffer_size=1 << 16)
        for name in self.columns:
            kind = file.schema_arrow.field(name).type
            is_text = pa.types.is_dictionary(kind) and "string" in str(kind.value_type)
            if not (is_text if name in texts else pa.types.is_signed_integer(kind)):
                raise InputError(UNREADABLE)
        step = max(1, _CELLS_AT_ONCE // len(self.columns))
        for group in range(part, file.num_row_groups, parts):
            for batch in file.iter_batches(step, [group], self.columns, use_threads=False):
                yield [
                    _coded(batch[name], name) if name in texts else arrow_cells(batch, [name])[0]
                    for name in self.columns
                ]


def _coded(array: pa.DictionaryArray, name: str) -> Cells:
    """With the entries of the dictionary that these rows use."""
    size = len(array.dictionary)
    codes = array.indices.fill_null(size).to_numpy()
    is_used = np.zeros(size + 1, bool)
    is_used[codes] = True
    used = array.dictionary.filter(pa.array(is_used[:size]))
    keys = keys_of(used, name) + [None] * bool(is_used[size])
    return Cells((np.cumsum(is_used, dtype=np.int32) - 1)[codes], keys)
