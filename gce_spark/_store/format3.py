"""Format 3: format 2 with temporal features or affinity, which an older release must refuse."""

from __future__ import annotations

from gce_spark._counts.record import CountsRecord
from gce_spark._model.record import ModelRecord
from gce_spark._store.format2 import pack_counts, pack_model, unpack_counts, unpack_model

__all__ = ["holds", "pack_counts", "pack_model", "unpack_counts", "unpack_model"]


def holds(record: CountsRecord | ModelRecord) -> bool:
    return True
