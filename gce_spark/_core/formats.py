"""The Parquet tables inside a model or counts folder. docs/storage.md describes them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._core.keys import as_list
from gce_spark._core.pairs import Pairs
from gce_spark._core.vocabulary import Vocabulary, text_array


def content_id(vocabularies: Iterable[Vocabulary], arrays: Iterable[NDArray[Any]]) -> str:
    """A hash that no library's version, and no file layout, has a say in."""
    digest = hashlib.sha256()
    for v in vocabularies:
        described = [v.name, v.has_missing, v.has_rare, as_list(v.values), as_list(v.folded)]
        digest.update(json.dumps(described).encode())
        digest.update(v.counts.tobytes())
    for array in arrays:
        digest.update(repr(array.shape).encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


def nodes_table(vocabularies: Sequence[Vocabulary]) -> pa.Table:
    """A row for each node, in order, and one for each remembered value that was folded."""
    return pa.concat_tables(
        pa.table(
            {
                "column": np.full(len(v) + len(v.folded), at, np.int32),
                "kind": text_array(v.kinds + ["folded"] * len(v.folded)),
                "value": pa.concat_arrays([v.keys, v.folded]),
                "count": np.append(v.counts, np.zeros(len(v.folded), np.int64)),
            }
        )
        for at, v in enumerate(vocabularies)
    )


def read_nodes(table: pa.Table, columns: Sequence[str]) -> list[Vocabulary]:
    bounds = np.searchsorted(table["column"].to_numpy(), np.arange(len(columns) + 1))
    return [
        _vocabulary(name, table[bounds[at] : bounds[at + 1]]) for at, name in enumerate(columns)
    ]


def _vocabulary(name: str, rows: pa.Table) -> Vocabulary:
    def keys(kind: str) -> pa.Array:
        return rows["value"].filter(pc.equal(rows["kind"], kind)).combine_chunks()

    folded = keys("folded")
    counts = rows["count"].to_numpy()[: len(rows) - len(folded)]
    has_missing, has_rare = len(keys("missing")) > 0, len(keys("rare")) > 0
    return Vocabulary(name, keys("value"), counts, has_missing, has_rare, folded)


def pairs_table(pairs: Pairs) -> pa.Table:
    first, second = pairs.first.astype(np.int32), pairs.second.astype(np.int32)
    return pa.table({"first": first, "second": second, "count": pairs.counts})


def read_pairs(table: pa.Table) -> Pairs:
    return Pairs.of(*(table[name].to_numpy() for name in ("first", "second", "count")))


def list_array(matrix: NDArray[np.float32]) -> pa.ListArray:
    """A matrix as an Arrow list for each row, without a copy."""
    offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), matrix.reshape(-1))


def vectors_table(matrices: Sequence[NDArray[np.float32]]) -> pa.Table:
    return pa.table({"vector": pa.chunked_array([list_array(matrix) for matrix in matrices])})


def read_vectors(table: pa.Table, vocabularies: Sequence[Vocabulary]) -> list[NDArray[np.float32]]:
    matrices, start = [], 0
    for vocabulary in vocabularies:
        rows = len(vocabulary) + 1
        flat = pc.list_flatten(table["vector"][start : start + rows]).to_numpy()
        matrices.append(flat.reshape(rows, -1))
        start += rows
    return matrices


def export_table(
    vocabularies: Sequence[Vocabulary], matrices: Sequence[NDArray[np.float32]]
) -> pa.Table:
    """The lookup table for SQL, where a join needs a row for every kind of cell."""
    parts = []
    for v, matrix in zip(vocabularies, matrices, strict=True):
        fallbacks = ["missing"] * (not v.has_missing) + ["unseen"]
        rows = np.minimum(np.arange(len(v) + len(fallbacks)), len(v))
        columns = {
            "column": pa.repeat(v.name, len(rows)),
            "kind": pa.array(v.kinds + fallbacks),
            "value": pa.concat_arrays([v.keys, text_array([None] * len(fallbacks))]).cast("string"),
            "count": np.append(v.counts, 0)[rows],
            "vector": list_array(matrix[rows]),
        }
        parts.append(pa.table(columns))
    return pa.concat_tables(parts)
