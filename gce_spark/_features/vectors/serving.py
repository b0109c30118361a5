"""A model's vectors: their blocks, and their rows of the lookup table."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._model.block import (
    Batch,
    Block,
    ExportShape,
    Matrix,
    Row,
    list_array,
    matrix_of,
    unit_rows,
)
from gce_spark._model.layouts import SPECIAL_IDS
from gce_spark._model.record import ModelRecord, Part
from gce_spark._values import names
from gce_spark._values.hashing import FOLDS
from gce_spark._values.keys import as_list, keys_of
from gce_spark._values.sql_types import ARROW_TYPES, TEXT, scale_of
from gce_spark._values.vocabulary import Vocabulary, text_array
from gce_spark.errors import SettingsError, TrainingError


@dataclass(frozen=True, eq=False)
class Vectors(Block):
    kind: ClassVar[str] = "vectors"
    reads_nodes: ClassVar[bool] = True

    matrix: Matrix  # a row for each node, then the vector for unseen values

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [self.matrix]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        return [f"{columns[self.columns[0]]}_{at}" for at in range(self.matrix.shape[1])]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any] | None]:
        return self.matrix, batch.nodes[self.columns[0]]

    @classmethod
    def for_one_row(cls, blocks: Sequence[Vectors]) -> Callable[[Row], Matrix]:
        tables = [(block.matrix, block.columns[0]) for block in blocks]
        return lambda row: np.concatenate([matrix[row.nodes[at]] for matrix, at in tables])

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        return {}, pa.table({"vector": list_array(self.matrix)})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Vectors:
        return cls(entry["name"], (entry["columns"][0],), matrix_of(rows["vector"]))

    def export(self, model: ModelRecord, shape: ExportShape) -> Iterator[pa.Table]:
        vocabulary = model.vocabularies[self.columns[0]]
        yield export_vectors(model, vocabulary, self.matrix, **shape._asdict())


@dataclass(frozen=True, eq=False)
class FoldedVectors(Vectors):
    """Vectors that were learned from labels. A counted row gets those that never saw its fold."""

    kind: ClassVar[str] = "folded"

    out_of_fold: Matrix  # [nodes and unseen, folds, dimensions]

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any] | None]:
        if isinstance(batch.folds, int):
            return super().find(batch)
        nodes = batch.nodes[self.columns[0]]
        own = self.out_of_fold[nodes, batch.folds % FOLDS]
        return np.where((batch.folds < FOLDS)[:, None], own, self.matrix[nodes]), None

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        others = list_array(self.out_of_fold.reshape(len(self.matrix), -1))
        return {}, super().stored()[1].append_column("crossed", others)

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> FoldedVectors:
        others = matrix_of(rows["crossed"]).reshape(len(rows), FOLDS, -1)
        return cls(entry["name"], (entry["columns"][0],), matrix_of(rows["vector"]), others)


@dataclass(frozen=True, eq=False)
class Bags(Vectors):
    """The vectors of a column of arrays. A row gets the mean of its elements'."""

    kind: ClassVar[str] = "bags"

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any] | None]:
        nodes = batch.nodes[self.columns[0]]
        starts = batch.cells.cells(self.name).starts
        if starts is None:  # A lone value is a bag of one.
            return self.matrix, nodes
        sizes = np.diff(starts)
        totals = np.zeros((len(sizes), self.matrix.shape[1]))
        # One element of every bag at a time, so that no sum depends on the rows around it.
        longer = np.arange(len(sizes))
        for at in range(sizes.max(initial=0)):
            longer = longer[sizes[longer] > at]
            totals[longer] += self.matrix[nodes[starts[longer] + at]]
        return (totals / sizes[:, None]).astype(np.float32), np.arange(len(sizes))


def build_part(
    vocabularies: Sequence[Vocabulary],
    matrices: Sequence[NDArray[Any]],
    out_of_fold: Sequence[NDArray[Any]] = (),
) -> Part:
    """A block for each column, read-only and in float32."""
    blocks: list[Vectors] = []
    for at, (vocabulary, given) in enumerate(zip(vocabularies, matrices, strict=True)):
        matrix = np.ascontiguousarray(given, np.float32)
        if not np.isfinite(matrix).all():
            raise TrainingError("Training gave vectors that are not finite. Lower learning_rate.")
        matrix.flags.writeable = False
        own = vocabulary.name, (at,), matrix
        if out_of_fold:
            blocks.append(FoldedVectors(*own, out_of_fold[at].astype(np.float32)))
        else:
            blocks.append((Bags if vocabulary.is_bag else Vectors)(*own))
    return Part(tuple(blocks))


def matrices_of(model: ModelRecord) -> list[Matrix]:
    """Each column's vectors."""
    if "vectors" not in model.parts:
        raise SettingsError(
            f"This model holds {' and '.join(model.parts)} alone, and no vectors. Fit one with "
            f"--features vectors,{','.join(model.parts)}."
        )
    return [block.matrix for block in model.parts["vectors"].blocks]


def vectors_of(model: ModelRecord, column: str) -> tuple[Vocabulary, Matrix]:
    at = names.position(column, model.columns)
    return model.vocabularies[at], matrices_of(model)[at]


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
    """Format 1 recorded no types. Then the first that gives the keys back is taken."""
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
