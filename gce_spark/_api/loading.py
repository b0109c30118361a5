"""Open what `save` wrote, and take a path wherever a model or counts are wanted."""

from __future__ import annotations

import os
from typing import Any

from gce_spark._api.counts import Counts, counts_record
from gce_spark._api.model import Model, model_record
from gce_spark._counts.record import CountsRecord
from gce_spark._features.upgrading import open_stored
from gce_spark._model.record import ModelRecord
from gce_spark._store import folders
from gce_spark.errors import SettingsError, StorageError

ModelLike = Model | str | os.PathLike[str]
CountsLike = Counts | str | os.PathLike[str]


def load(path: str | os.PathLike[str], *, version: str | None = None, quiet: bool = False) -> Any:
    """Open the Model, or the Counts, in a folder: local, s3a://, gs://, abfss://, hdfs://, dbfs:/.

    `version` is the id of an earlier model in the folder's `history`, or the start of one. All
    that is read is checked against its checksum, and large sums are read only as they are needed.
    No pickle is involved. Nothing is printed, `quiet` or not.
    """
    record = open_stored(folders.read(path, version), os.fspath(path))
    return Counts(record) if isinstance(record, CountsRecord) else Model(record)


def as_model(model: ModelLike, version: str | None = None) -> Model:
    return _as(Model, model, "Train a model from them first.", version)


def open_model(model: ModelLike) -> ModelRecord:
    return model_record(as_model(model))


def open_counts(counts: CountsLike) -> CountsRecord:
    return counts_record(_as(Counts, counts, "Name a folder that count wrote."))


def _as(kind: type, given: Any, fix: str, version: str | None = None) -> Any:
    if isinstance(given, str | os.PathLike):
        found = load(given, version=version)
        if not isinstance(found, kind):
            raise StorageError(f"{given} holds {type(found).__name__}, not {kind.__name__}. {fix}")
        return found
    if not isinstance(given, kind):
        raise SettingsError(f"Expected {kind.__name__} or its path, not {type(given).__name__}.")
    return given
