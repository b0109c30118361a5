"""Records to their stored form and back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gce_spark._counts.record import CountsRecord
from gce_spark._model.record import ModelRecord, Origin, revision_of
from gce_spark._store import format1, format2
from gce_spark._store.stored import Stored
from gce_spark.errors import StorageError

FORMAT = 4  # Raised when a folder gains a meaning that an earlier release would miss.


def pack(record: CountsRecord | ModelRecord) -> Stored:
    if isinstance(record, CountsRecord):
        return Stored("counts", FORMAT, *format2.pack_counts(record))
    return Stored("model", FORMAT, *format2.pack_model(record))


def unpack(stored: Stored, folder: str | None = None) -> Any:
    if stored.version > FORMAT:  # A folder is refused by its manifest, so this is a pickle.
        raise StorageError(f"This pickle has format version {stored.version}. Upgrade gce_spark.")
    codec = format1 if stored.version == 1 else format2
    read = codec.unpack_counts if stored.kind == "counts" else codec.unpack_model
    record = read(stored.fields, stored.tables)
    if folder and isinstance(record, ModelRecord):
        record = replace(
            record, origin=Origin(folder, revision_of(stored.fields["id"], record.info))
        )
    vars(record)["id"] = stored.fields["id"]  # Spares hashing it all again.
    return record
