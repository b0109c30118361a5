"""Model: a vector for every value, whichever method made it."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._core import formats, names, storage
from gce_spark._core.cells import Rows, cells_of
from gce_spark._core.keys import as_list, key_of
from gce_spark._core.lookup import Lookup, Matrix
from gce_spark._core.pairs import NO_PAIRS, Pairs
from gce_spark._core.vocabulary import Vocabulary, offsets_of
from gce_spark.errors import InputError, SettingsError, TrainingError


class Model:
    """A lookup table from values to vectors. It needs neither Spark nor torch.

    Get one from `gce_spark.fit`, `train`, `extend` or `load`; the constructor is private.
    """

    def __init__(
        self,
        vocabularies: Sequence[Vocabulary],
        matrices: Sequence[NDArray[Any]],
        info: Mapping[str, Any],
        *,
        groups: NDArray[np.int32] | None = None,
        edges: Pairs = NO_PAIRS,
        space_id: str | None = None,
        parent: str | None = None,
    ) -> None:
        """Each matrix has a row for each of its column's nodes, then the fallback vector.

        `groups` is each node's super-node, or -1, and `edges` are pair counts kept for
        inspection. Without `space_id`, the model starts a space of its own.
        """
        tables = tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices)
        if not all(np.isfinite(table).all() for table in tables):
            raise TrainingError("Training gave vectors that are not finite. Lower learning_rate.")
        for table in tables:
            table.flags.writeable = False
        self._vocabularies = tuple(vocabularies)
        self._lookup = Lookup(self._vocabularies, tables)
        self._offsets = offsets_of(vocabularies)
        self._groups = np.full(self._offsets[-1], -1, np.int32) if groups is None else groups
        self._edges = edges
        self._info = dict(info)
        self._space_id = space_id
        self._parent = parent

    @property
    def columns(self) -> list[str]:
        return [vocabulary.name for vocabulary in self._vocabularies]

    @property
    def width(self) -> int:
        """The length of a row's embedding."""
        return self._lookup.width

    @property
    def slices(self) -> dict[str, slice]:
        """Each column's part of a row's embedding."""
        return dict(zip(self.columns, self._lookup.slices, strict=True))

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each column."""
        return {vocabulary.name: len(vocabulary) for vocabulary in self._vocabularies}

    @cached_property
    def id(self) -> str:
        """A hash of the values and their vectors."""
        return formats.content_id(self._vocabularies, self._lookup.matrices)

    @property
    def space_id(self) -> str:
        """Shared by models whose vectors may be mixed: a fit, and all that extend it."""
        return self._space_id or self.id

    @property
    def parent(self) -> str | None:
        """The id of the model that this one extends."""
        return self._parent

    @property
    def info(self) -> dict[str, Any]:
        """The settings, the source and the training record, as the manifest holds them."""
        return copy.deepcopy(self._info)

    def lookup(self, rows: Rows) -> Matrix:
        """Encode a pandas frame, a pyarrow table or a list of dicts: float32 [rows, width]."""
        if isinstance(rows, list) and len(rows) == 1:
            return self._lookup.encode_one(rows[0])
        return self._lookup.encode(cells_of(rows, self.columns))

    def vectors(self, column: str) -> pd.DataFrame:
        """A row for each node: value, kind (value, missing or rare), count and vector."""
        vocabulary, matrix = self._column(column)
        return pd.DataFrame(
            {
                "value": pd.Series(as_list(vocabulary.keys), dtype=object),
                "kind": vocabulary.kinds,
                "count": vocabulary.counts,
                "vector": list(matrix[:-1].copy()),
            }
        )

    def neighbors(self, column: str, value: Any, k: int = 10) -> pd.DataFrame:
        """The k values of the same column that are nearest by cosine: value, similarity."""
        if k < 1:
            raise SettingsError(f"k must be at least 1, not {k}.")
        vocabulary, matrix = self._column(column)
        node = vocabulary.index.get(key_of(value, column), len(vocabulary))
        if node >= vocabulary.rare:
            raise InputError(
                f"{value!r} has no vector of its own in column {column!r}: it is rare or "
                "unseen. Model.vectors lists the values that have one."
            )
        directions = unit_rows(matrix)
        similarity = directions[: len(vocabulary.values)] @ directions[node]
        order = np.argsort(-similarity, kind="stable")
        nearest = order[order != node][:k]
        values = as_list(vocabulary.values.take(nearest))
        return pd.DataFrame({"value": values, "similarity": similarity[nearest]})

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a folder. A different model there is refused unless `overwrite` is set."""
        tables = {
            "nodes": formats.nodes_table(self._vocabularies),
            "vectors": formats.vectors_table(self._lookup.matrices),
            "groups": pa.table({"group": self._groups}),
            "edges": formats.pairs_table(self._edges),
        }
        fields = {
            "id": self.id,
            "space_id": self.space_id,
            "parent": self.parent,
            "columns": self.columns,
            "info": self._info,
        }
        storage.write(path, "model", fields, tables, overwrite=overwrite)

    def __repr__(self) -> str:
        return (
            f"Model(method={self._info['settings']['method']!r}, columns={len(self.columns)}, "
            f"values={self._offsets[-1]:,}, width={self.width}, id={self.id[:8]!r})"
        )

    def _repr_html_(self) -> str:
        table = self._overview().to_html(index=False, border=0, max_rows=30)
        return f"<p><code>{escape(repr(self))}</code></p>{table}"

    def _overview(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "column": v.name,
                "values": len(v.values),
                "slice": f"{part.start}:{part.stop}",
                "missing": f"{v.counts[v.missing :][: v.has_missing].sum() / v.counts.sum():.1%}",
                "rare": f"{v.counts[v.rare :].sum() / v.counts.sum():.1%}",
            }
            for v, part in zip(self._vocabularies, self._lookup.slices, strict=True)
        )

    def _column(self, column: str) -> tuple[Vocabulary, Matrix]:
        at = names.position(column, self.columns)
        return self._vocabularies[at], self._lookup.matrices[at]

    @classmethod
    def _restore(cls, manifest: dict[str, Any], tables: dict[str, pa.Table]) -> Model:
        vocabularies = formats.read_nodes(tables["nodes"], manifest["columns"])
        model = cls(
            vocabularies,
            formats.read_vectors(tables["vectors"], vocabularies),
            manifest["info"],
            groups=tables["groups"]["group"].to_numpy(),
            edges=formats.read_pairs(tables["edges"]),
            space_id=manifest["space_id"],
            parent=manifest["parent"],
        )
        model.id = manifest["id"]  # The checksums have vouched for it.
        return model


def unit_rows(matrix: NDArray[Any]) -> NDArray[Any]:
    """Rows scaled to length 1; rows of zeros stay so."""
    lengths = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(lengths > 0, lengths, 1)
