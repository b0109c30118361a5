"""Format 1: counts of pairs, and models of one matrix a column. docs/storage.md describes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._model.backlog import Backlog
from gce_spark._model.block import Block
from gce_spark._model.part import Part
from gce_spark._model.record import ModelRecord
from gce_spark._model.registry import part_types
from gce_spark._store.stored import Fields, Tables
from gce_spark._values.vocabulary import Vocabulary, text_array
from gce_spark.errors import StorageError

_KIND = "vectors"  # of the only blocks that it holds


def pack_counts(counts: CountsRecord) -> tuple[Fields, Tables]:
    tables = {"nodes": nodes_table(counts.vocabularies), "pairs": pairs_table(counts.pairs)}
    return {"id": counts.id, "columns": counts.columns, "info": counts.info}, tables


def unpack_counts(fields: Fields, tables: Tables) -> CountsRecord:
    vocabularies = read_nodes(tables["nodes"], fields["columns"])
    rows = int(vocabularies[0].counts.sum())
    return CountsRecord(vocabularies, read_pairs(tables["pairs"]), rows, fields["info"])


def unpack_model(fields: Fields, tables: Tables) -> ModelRecord:
    model = unpack_without_blocks(fields, tables)
    blocks = [
        {"kind": _KIND, "name": v.name, "columns": [at], "rows": len(v) + 1}
        for at, v in enumerate(model.vocabularies)
    ]
    return replace(model, parts=read_parts({"blocks": blocks}, tables))


def read_parts(fields: Fields, tables: Tables) -> dict[str, Part]:
    types = {
        block.kind: (part, block) for part in part_types().values() for block in part.block_types
    }
    blocks, left = defaultdict[type[Part], list[Block]](list), dict(tables)
    for entry in fields["blocks"]:
        kind, rows = entry["kind"], entry["rows"]
        if kind not in types:
            raise StorageError(f"This model has a block of kind {kind!r}. Upgrade gce_spark.")
        part, block = types[kind]
        blocks[part].append(block.restored(entry, left[kind][:rows]))
        left[kind] = left[kind][rows:]
    return {
        part.family: part(tuple(own), part.read_aggregate(fields, tables))
        for part, own in blocks.items()
    }


def pack_without_blocks(model: ModelRecord) -> tuple[Fields, Tables]:
    fields = {
        "id": model.id,
        "space_id": model.space_id,
        "parent": model.parent,
        "columns": model.columns,
        "info": model.info,
    }
    if model.recorded_lineage:
        fields["line"] = list(model.recorded_lineage)
    if model.bases:
        fields["bases"] = list(model.bases)
    return fields, {
        "nodes": nodes_table(model.vocabularies),
        "groups": pa.table({"group": model.super_nodes}),
        "edges": pairs_table(model.edges),
        **_backlog_tables(model.backlogs),
    }


def unpack_without_blocks(fields: Fields, tables: Tables) -> ModelRecord:
    return ModelRecord(
        read_nodes(tables["nodes"], fields["columns"]),
        {},
        fields["info"],
        tables["groups"]["group"].to_numpy(),
        read_pairs(tables["edges"]),
        fields["space_id"],
        fields["parent"],
        backlogs=_read_backlogs(tables, len(fields["columns"])),
        recorded_lineage=tuple(fields.get("line", ())),
        bases=tuple(fields.get("bases", ())),
    )


def _backlog_tables(backlogs: Sequence[Backlog]) -> Tables:
    if not any(len(backlog.values) for backlog in backlogs):
        return {}
    parts = {
        "waiting": [pa.table({"value": b.values, "count": b.counts}) for b in backlogs],
        "sightings": [pairs_table(b.edges) for b in backlogs],
    }
    return {
        name: pa.concat_tables(
            rows.add_column(0, "column", [np.full(len(rows), at, np.int32)])
            for at, rows in enumerate(columns)
        )
        for name, columns in parts.items()
    }


def _read_backlogs(tables: Tables, columns: int) -> tuple[Backlog, ...]:
    if "waiting" not in tables:
        return ()
    values, edges = (_by_column(tables[name], columns) for name in ("waiting", "sightings"))
    return tuple(
        Backlog(rows["value"].combine_chunks(), rows["count"].to_numpy(), read_pairs(seen))
        for rows, seen in zip(values, edges, strict=True)
    )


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


def read_nodes(table: pa.Table, columns: Sequence[str]) -> tuple[Vocabulary, ...]:
    return tuple(map(_vocabulary, columns, _by_column(table, len(columns))))


def _by_column(table: pa.Table, columns: int) -> list[pa.Table]:
    bounds = np.searchsorted(table["column"].to_numpy(), np.arange(columns + 1))
    return [table[start:stop] for start, stop in pairwise(bounds)]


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
