"""Open what `save` wrote."""

from __future__ import annotations

import os
from typing import Any

from gce_spark._core import storage
from gce_spark._core.counts import Counts
from gce_spark._core.model import Model
from gce_spark.errors import SettingsError, StorageError

ModelLike = Model | str | os.PathLike[str]


def load(path: str | os.PathLike[str]) -> Any:
    """Open the Model, or the Counts, in a folder: local, s3a://, gs://, abfss://, hdfs://, dbfs:/.

    Every file is checked against its checksum. No pickle is involved.
    """
    manifest, tables = storage.read(path)
    if manifest["format"] == "gce_spark.counts":
        return Counts._restore(manifest, tables)
    return Model._restore(manifest, tables)


def as_model(model: ModelLike) -> Model:
    return _as(Model, model, "Train a model from them first.")


def as_counts(counts: Counts | str | os.PathLike[str]) -> Counts:
    return _as(Counts, counts, "Name a folder that count wrote.")


def _as(kind: type, given: Any, mend: str) -> Any:
    if isinstance(given, str | os.PathLike):
        found = load(given)
        if not isinstance(found, kind):
            raise StorageError(f"{given} holds {type(found).__name__}, not {kind.__name__}. {mend}")
        return found
    if not isinstance(given, kind):
        raise SettingsError(f"Expected {kind.__name__} or its path, not {type(given).__name__}.")
    return given
