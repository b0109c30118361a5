"""Model: floats for every row, whichever method made them."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._counts.values import sizes_of
from gce_spark._features.upgrading import open_stored
from gce_spark._features.vectors.serving import vectors_of
from gce_spark._frames.rows import Rows, column_of, encode_rows
from gce_spark._inspect.profiles import nameable, nearest_to, profiled
from gce_spark._inspect.reading_labels import Labels, read_labels
from gce_spark._model.block import Matrix, unit_rows
from gce_spark._model.layouts import unpack
from gce_spark._model.record import ModelRecord, overview, select_columns
from gce_spark._store import codecs, folders
from gce_spark._store.codecs import Stored
from gce_spark._store.paths import name_of
from gce_spark._values.keys import as_list, key_of
from gce_spark.errors import InputError, SettingsError


class Model:
    """A lookup table from values to vectors. It needs neither Spark nor torch.

    Get one from `gce_spark.fit`, `train`, `extend` or `load`; the constructor is private.
    """

    __module__ = "gce_spark"  # so that its pickles name no private path

    def __init__(self, record: ModelRecord) -> None:
        self._record = record

    @property
    def columns(self) -> list[str]:
        return self._record.columns

    @property
    def width(self) -> int:
        """The length of a row's embedding."""
        return self._record.lookup.width

    @property
    def slices(self) -> dict[str, slice]:
        """Where each column's vector, and each group's statistics, stand in a row's embedding."""
        return dict(self._record.lookup.slices)

    @property
    def feature_names(self) -> list[str]:
        """A name for each float of a row's embedding."""
        return self._record.lookup.feature_names()

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each column."""
        return sizes_of(self._record)

    @property
    def id(self) -> str:
        """A hash of the values, their counts and their vectors."""
        return self._record.id

    @property
    def space_id(self) -> str:
        """Shared by models whose vectors may be mixed: a fit, and all that extend it."""
        return self._record.space_id

    @property
    def parent(self) -> str | None:
        """The id of the model that this one extends."""
        return self._record.parent

    @property
    def info(self) -> dict[str, Any]:
        """The settings, the source and the training record, as the manifest holds them."""
        return copy.deepcopy(dict(self._record.info))

    def lookup(self, rows: Rows) -> Matrix:
        """Encode a pandas, polars or pyarrow frame, or a list of dicts: float32 [rows, width].

        This is for serving, and never cross-fits: encode the counted rows with `gce.encode`.
        """
        return encode_rows(rows, self._record)

    def unpack(self, column: Any) -> Matrix:
        """A column of layout `packed` or `ids`, from any frame in memory: float32 [rows, width]."""
        return unpack(self._record.lookup, column_of(column))

    def select(self, columns: Iterable[str] | str) -> Model:
        """A model of these columns alone, in this order, with the same vectors.

        It keeps the statistics of groups that lie among them.
        """
        record = select_columns(
            self._record, [columns] if isinstance(columns, str) else list(columns)
        )
        return self if record is self._record else Model(record)

    def vectors(self, column: str) -> pd.DataFrame:
        """A row for each node: value, kind (value, missing or rare), count and vector."""
        vocabulary, matrix = vectors_of(self._record, column)
        return pd.DataFrame(
            {
                "value": pd.Series(as_list(vocabulary.keys), dtype=object),
                "kind": vocabulary.kinds,
                "count": vocabulary.counts,
                "vector": list(matrix[:-1].copy()),
            }
        )

    def neighbors(
        self, column: str, value: Any, k: int = 10, *, labels: Labels | None = None
    ) -> pd.DataFrame:
        """The k values of the same column that are nearest by cosine: value, similarity.

        `labels` adds their names, as for `gce.inspect`, in the column value_label.
        """
        if k < 1:
            raise SettingsError(f"k must be at least 1, not {k}.")
        vocabulary, matrix = vectors_of(self._record, column)
        node = vocabulary.node(key_of(value, column))
        if node >= vocabulary.rare:
            raise InputError(
                f"{value!r} has no vector of its own in column {column!r}: it is rare or "
                "unseen. Model.vectors lists the values that have one."
            )
        directions = unit_rows(matrix)
        similarity = directions[: len(vocabulary.values)] @ directions[node]
        order = np.argsort(-similarity, kind="stable")
        has_direction = (
            np.count_nonzero(directions, axis=1) > 0
        )  # A vector of zeros is near to none.
        nearest = order[(order != node) & has_direction[order] & has_direction[node]][:k]
        values = as_list(vocabulary.values.take(nearest))
        found = pd.DataFrame({"value": values, "similarity": similarity[nearest]})
        if labels is not None:
            value_names = read_labels(labels, self._record.vocabularies, column)
            found["value_label"] = value_names.find(vocabulary.name, values)
        return found

    def profile(
        self, column: str, value: Any, k: int = 10, *, labels: Labels | None = None
    ) -> pd.DataFrame:
        """A key's profiles, each as the k values nearest to it: log, profile, value, similarity.

        `labels` adds their names, as for `gce.inspect`, in the column value_label.
        """
        if not profiled(self._record, column):
            raise SettingsError(f"Column {column!r} has no profile. Fit with logs or profiles.")
        named = None if labels is None else read_labels(labels, nameable(self._record.described))
        return nearest_to(self._record, column, key_of(value, column), k, named)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        overwrite: bool = False,
        keep_versions: int | None = None,
    ) -> None:
        """Write to a folder. A different model there is refused unless `overwrite` is set.

        The model that is replaced stays in the folder's `history`, which holds the latest
        `keep_versions` (100).

        A fit replaces whatever is there. A model that was made from one of the folder's is refused
        if the folder has moved on since, as it does when another job saves an extension.
        """
        stored, bases = codecs.pack(self._record), self._record.expected_in(name_of(path))
        folders.save(path, stored, overwrite=overwrite, keep=keep_versions, bases=bases)

    def __repr__(self) -> str:
        method, values = self._record.method, sum(self.sizes.values())
        return (
            f"Model(method={method!r}, columns={len(self.columns)}, "
            f"values={values:,}, width={self.width}, id={self.id[:8]!r})"
        )

    def _repr_html_(self) -> str:
        table = overview(self._record).to_html(index=False, border=0, max_rows=30)
        return f"<p><code>{escape(repr(self))}</code></p>{table}"

    def __getstate__(self) -> dict[str, Any]:
        return codecs.for_pickle(self._record)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._record = open_stored(Stored(**state))


def model_record(model: Model) -> ModelRecord:
    return model._record
