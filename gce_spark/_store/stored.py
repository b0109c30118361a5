"""What a folder holds, between the codecs that give it meaning and the files that keep it."""

from __future__ import annotations

from typing import Any, NamedTuple

import pyarrow as pa

Fields = dict[str, Any]  # of the manifest
Tables = dict[str, pa.Table]  # each becomes a Parquet file


class Stored(NamedTuple):
    kind: str  # model or counts
    version: int  # of the format
    fields: Fields
    tables: Tables
