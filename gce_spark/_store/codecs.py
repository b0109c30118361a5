"""Records to their stored form and back. docs/storage.md describes that form."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._model.block import Block
from gce_spark._model.part import Part, part_types
from gce_spark._model.record import ModelRecord, Origin, Pending, revision_of
from gce_spark._values.vocabulary import Vocabulary, text_array
from gce_spark.errors import StorageError

FORMAT = 4  # Raised when a folder gains a meaning that an earlier release would miss.

Fields = dict[str, Any]  # of the manifest
Tables = dict[str, pa.Table]  # each becomes a Parquet file


class Stored(NamedTuple):
    kind: str  # model or counts
    version: int  # of the format
    fields: Fields
    tables: Tables


def pack(record: CountsRecord | ModelRecord) -> Stored:
    if isinstance(record, CountsRecord):
        fields, tables = _pack_counts(record)
        kind, aggregates = "counts", list(record.aggregates.values())
    else:
        fields, tables = _pack_model(record)
        kind, aggregates = "model", [p.aggregate for p in record.parts.values() if p.aggregate]
    edges = {v.name: list(v.edges) for v in record.vocabularies if v.edges is not None}
    fields |= {"id": record.id, "columns": record.columns, "info": record.info}
    fields |= {"bags": record.bags, "edges": edges}
    tables["nodes"] = _nodes_table(record.vocabularies)
    for more_fields, more_tables in (aggregate.stored() for aggregate in aggregates):
        fields, tables = fields | more_fields, tables | more_tables
    return Stored(kind, FORMAT, fields, tables)


def unpack(stored: Stored, folder: str | None = None) -> Any:
    if stored.version > FORMAT:  # A folder is refused by its manifest, so this is a pickle.
        raise StorageError(f"This pickle has format version {stored.version}. Upgrade gce_spark.")
    fields, tables = _upgrade(stored), stored.tables
    is_counts = stored.kind == "counts"
    record = _unpack_counts(fields, tables) if is_counts else _unpack_model(fields, tables, folder)
    vars(record)["id"] = fields["id"]  # Spares hashing it all again.
    return record


def _upgrade(stored: Stored) -> Fields:
    """Format 1 held only pairs and plain vectors. Later formats have only added optional keys."""
    if stored.version > 1:
        return stored.fields
    fields: Fields = stored.fields | {"bags": [], "edges": {}}
    vocabularies = _read_nodes(stored.tables["nodes"], fields)
    blocks = [
        {"kind": "vectors", "name": v.name, "columns": [at], "rows": len(v) + 1}
        for at, v in enumerate(vocabularies)
    ]
    return fields | {"blocks": blocks, "rows": int(vocabularies[0].counts.sum()), "has_pairs": True}


def _pack_counts(counts: CountsRecord) -> tuple[Fields, Tables]:
    fields: Fields = {"rows": counts.rows, "has_pairs": counts.has_pairs}
    tables = {"pairs": _pairs_table(counts.pairs)}
    if counts.basket_spec and counts.totals:
        totals = {"units": counts.totals.units, "pairs": counts.totals.pairs}
        fields |= {"company": asdict(counts.basket_spec), "totals": totals}
        tables["totals"] = pa.table({"count": counts.totals.nodes})
    return fields, tables


def _unpack_counts(fields: Fields, tables: Tables) -> CountsRecord:
    basket_spec = totals = None
    if given := fields.get("company"):
        basket_spec = BasketSpec(**given | {"group_by": tuple(given["group_by"])})
        totals = Totals(tables["totals"]["count"].to_numpy(), **fields["totals"])
    found = {name: kind.read_aggregate(fields, tables) for name, kind in part_types().items()}
    return CountsRecord(
        _read_nodes(tables["nodes"], fields),
        _read_pairs(tables["pairs"]),
        fields["rows"],
        fields["info"],
        {name: aggregate for name, aggregate in found.items() if aggregate},
        fields["has_pairs"],
        basket_spec,
        totals,
    )


def _pack_model(model: ModelRecord) -> tuple[Fields, Tables]:
    fields: Fields = {"space_id": model.space_id, "parent": model.parent, "blocks": []}
    lists = {"line": model.recorded_lineage, "bases": model.bases}
    fields |= {key: list(own) for key, own in lists.items() if own}
    tables = {"groups": pa.table({"group": model.super_nodes}), "edges": _pairs_table(model.edges)}
    for block in model.blocks:
        entry, rows = block.stored()
        known = {"kind": block.kind, "name": block.name, "columns": list(block.columns)}
        fields["blocks"].append(known | {"rows": len(rows)} | entry)
        tables[block.kind] = pa.concat_tables([tables.get(block.kind, rows[:0]), rows])
    return fields, tables | _pending_tables(model.pending)


def _unpack_model(fields: Fields, tables: Tables, folder: str | None) -> ModelRecord:
    return ModelRecord(
        _read_nodes(tables["nodes"], fields),
        _read_parts(fields, tables),
        fields["info"],
        tables["groups"]["group"].to_numpy(),
        _read_pairs(tables["edges"]),
        fields["space_id"],
        fields["parent"],
        pending=_read_pending(tables, len(fields["columns"])),
        recorded_lineage=tuple(fields.get("line", ())),
        bases=tuple(fields.get("bases", ())),
        origin=Origin(folder, revision_of(fields["id"], fields["info"])) if folder else None,
    )


def _read_parts(fields: Fields, tables: Tables) -> dict[str, Part]:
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


def _pending_tables(pending: Sequence[Pending]) -> Tables:
    if not any(len(pending.values) for pending in pending):
        return {}
    parts = {
        "waiting": [pa.table({"value": b.values, "count": b.counts}) for b in pending],
        "sightings": [_pairs_table(b.edges) for b in pending],
    }
    return {
        name: pa.concat_tables(
            rows.add_column(0, "column", [np.full(len(rows), at, np.int32)])
            for at, rows in enumerate(columns)
        )
        for name, columns in parts.items()
    }


def _read_pending(tables: Tables, columns: int) -> tuple[Pending, ...]:
    if "waiting" not in tables:
        return ()
    values, edges = (_by_column(tables[name], columns) for name in ("waiting", "sightings"))
    return tuple(
        Pending(rows["value"].combine_chunks(), rows["count"].to_numpy(), _read_pairs(seen))
        for rows, seen in zip(values, edges, strict=True)
    )


def _nodes_table(vocabularies: Sequence[Vocabulary]) -> pa.Table:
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


def _read_nodes(table: pa.Table, fields: Fields) -> tuple[Vocabulary, ...]:
    columns, edges = fields["columns"], {name: tuple(own) for name, own in fields["edges"].items()}
    return tuple(
        replace(_vocabulary(name, rows), is_bag=name in fields["bags"], edges=edges.get(name))
        for name, rows in zip(columns, _by_column(table, len(columns)), strict=True)
    )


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


def _pairs_table(pairs: Pairs) -> pa.Table:
    first, second = pairs.first.astype(np.int32), pairs.second.astype(np.int32)
    return pa.table({"first": first, "second": second, "count": pairs.counts})


def _read_pairs(table: pa.Table) -> Pairs:
    return Pairs.of(*(table[name].to_numpy() for name in ("first", "second", "count")))
