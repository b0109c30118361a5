"""Ids for rows that have none, so that equal rows fall into different folds.

A row's id is a hash of its values and its label, plus its number among the rows that have that
hash. Which of two equal rows gets which number does not matter, so any order of the same rows, and
any part of them, finds ids that were counted.

Each batch is numbered by itself. Its fingerprint salts its ids, or else the first of its kind in
every batch would be in one fold.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._values.cells import Cells
from gce_spark._values.hashing import Hashes, folds_of, key_hashes, mix_hashes, usual_hashes
from gce_spark._values.vocabulary import Ints

ROW_ID = "gce_spark_row_id"  # the column that holds them


def content_hashes(columns: Sequence[str], cells: Sequence[Cells]) -> Hashes:
    """Of each row, however its cells are spelled and in whichever order the columns come."""
    total = np.zeros(len(cells[0].codes), np.uint64)
    for name, own in zip(columns, cells, strict=True):
        keys = np.asarray(usual_hashes(own.keys), np.uint64)
        total += mix_hashes([key_hashes([name.lower()]), keys])[own.codes]
    return mix_hashes([total])


def first_ids(columns: Sequence[str], cells: Sequence[Cells], salt: int) -> Ints:
    """Each row's id, were it the first of its kind. There is room to add any number."""
    return salted(content_hashes(columns, cells), salt)


def salted(hashes: Hashes, salt: int) -> Ints:
    return ((hashes ^ np.uint64(salt)) >> np.uint64(2)).astype(np.int64)


def folds_of_ids(ids: NDArray[np.integer]) -> Ints:
    return folds_of(mix_hashes([ids]))


class Numbering(NamedTuple):
    """How some rows got their ids."""

    columns: tuple[str, ...]  # the categories and the label
    batches: tuple[int, ...]  # their fingerprints

    @classmethod
    def restored(cls, stored: Sequence[Sequence[str]]) -> Numbering:
        return cls(tuple(stored[0]), tuple(int(text, 16) for text in stored[1]))

    def stored(self) -> list[list[str]]:
        return [list(self.columns), [f"{batch:x}" for batch in self.batches]]

    @property
    def total(self) -> int:
        """The fingerprint of all the batches together."""
        return sum(self.batches) % 2**64


class Fingerprint(NamedTuple):
    rows: int
    value: int  # the sum of the rows' hashes


@dataclass(frozen=True)
class TakeFingerprint:
    """A job for any frame."""

    title = "Fingerprinting"
    schema = pa.schema({"rows": pa.int64(), "sum": pa.int64()})
    raw = ()

    columns: Sequence[str]

    def map(self, chunks: Iterable[list[Cells]]) -> Iterator[pa.RecordBatch]:
        for cells in chunks:
            hashes = content_hashes(self.columns, cells).view(np.int64)
            yield pa.record_batch([[len(hashes)], [hashes.sum()]], self.schema)

    def collect(self, reduced: pa.Table) -> Fingerprint:
        rows, total = (sum(reduced[name].to_pylist()) for name in ("rows", "sum"))
        return Fingerprint(rows, total % 2**64)
