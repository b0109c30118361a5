"""Records to their stored form and back, through one codec for each format version."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Protocol

from gce_spark._counts.record import CountsRecord
from gce_spark._model.record import ModelRecord, Origin, revision_of
from gce_spark._store import format1, format2, format3
from gce_spark._store.stored import Fields, Stored, Tables


class Codec(Protocol):
    def holds(self, record: CountsRecord | ModelRecord) -> bool: ...
    def pack_counts(self, counts: CountsRecord) -> tuple[Fields, Tables]: ...
    def unpack_counts(self, fields: Fields, tables: Tables) -> CountsRecord: ...
    def pack_model(self, model: ModelRecord) -> tuple[Fields, Tables]: ...
    def unpack_model(self, fields: Fields, tables: Tables) -> ModelRecord: ...


CODECS: dict[int, Codec] = {1: format1, 2: format2, 3: format3}


def pack(record: CountsRecord | ModelRecord) -> Stored:
    """In the lowest version that can hold it, so that an older serving host still opens it."""
    version = min(version for version, codec in CODECS.items() if codec.holds(record))
    if isinstance(record, CountsRecord):
        return Stored("counts", version, *CODECS[version].pack_counts(record))
    return Stored("model", version, *CODECS[version].pack_model(record))


def unpack(stored: Stored, folder: str | None = None) -> Any:
    codec = CODECS[stored.version]
    read = codec.unpack_counts if stored.kind == "counts" else codec.unpack_model
    record = read(stored.fields, stored.tables)
    if folder and isinstance(record, ModelRecord):
        record = replace(
            record, origin=Origin(folder, revision_of(stored.fields["id"], record.info))
        )
    vars(record)["id"] = stored.fields["id"]  # Spares hashing it all again.
    return record
