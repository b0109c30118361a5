"""The layout of formats 2 to 4: aggregates, and models of any blocks. See docs/storage.md."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import asdict, replace

import pyarrow as pa

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.record import Aggregate, CountsRecord
from gce_spark._model.record import ModelRecord
from gce_spark._model.registry import part_types
from gce_spark._store import format1
from gce_spark._store.stored import Fields, Tables
from gce_spark._values.vocabulary import Columnar, Vocabulary


def pack_counts(counts: CountsRecord) -> tuple[Fields, Tables]:
    fields, tables = format1.pack_counts(counts)
    fields |= {"rows": counts.rows, "has_pairs": counts.has_pairs, **_cell_kinds(counts)}
    if counts.basket_spec and counts.totals:
        totals = {"units": counts.totals.units, "pairs": counts.totals.pairs}
        fields |= {"company": asdict(counts.basket_spec), "totals": totals}
        tables["totals"] = pa.table({"count": counts.totals.nodes})
    return _with_aggregates(fields, tables, counts.aggregates.values())


def unpack_counts(fields: Fields, tables: Tables) -> CountsRecord:
    counts = format1.unpack_counts(fields, tables)
    if given := fields.get("company"):
        basket_spec = BasketSpec(**given | {"group_by": tuple(given["group_by"])})
        totals = Totals(tables["totals"]["count"].to_numpy(), **fields["totals"])
        counts = replace(counts, basket_spec=basket_spec, totals=totals)
    found = {name: kind.read_aggregate(fields, tables) for name, kind in part_types().items()}
    return replace(
        counts,
        vocabularies=_of_their_kinds(counts, fields),
        rows=fields["rows"],
        aggregates={name: aggregate for name, aggregate in found.items() if aggregate},
        has_pairs=fields["has_pairs"],
    )


def pack_model(model: ModelRecord) -> tuple[Fields, Tables]:
    fields, tables = format1.pack_without_blocks(model)
    fields |= {"blocks": [], **_cell_kinds(model)}
    for block in model.blocks:
        entry, rows = block.stored()
        known = {"kind": block.kind, "name": block.name, "columns": list(block.columns)}
        fields["blocks"].append(known | {"rows": len(rows)} | entry)
        tables[block.kind] = pa.concat_tables([tables.get(block.kind, rows[:0]), rows])
    return _with_aggregates(fields, tables, (part.aggregate for part in model.parts.values()))


def unpack_model(fields: Fields, tables: Tables) -> ModelRecord:
    model = format1.unpack_without_blocks(fields, tables)
    parts = format1.read_parts(fields, tables)
    return replace(model, vocabularies=_of_their_kinds(model, fields), parts=parts)


def _cell_kinds(record: Columnar) -> Fields:
    edges = {v.name: list(v.edges) for v in record.vocabularies if v.edges is not None}
    return {"bags": record.bags, "edges": edges}


def _of_their_kinds(record: Columnar, fields: Fields) -> tuple[Vocabulary, ...]:
    edges = {name: tuple(found) for name, found in fields["edges"].items()}
    return tuple(
        replace(v, is_bag=v.name in fields["bags"], edges=edges.get(v.name))
        for v in record.vocabularies
    )


def _with_aggregates(
    fields: Fields, tables: Tables, aggregates: Iterable[Aggregate | None]
) -> tuple[Fields, Tables]:
    for more_fields, more_tables in (aggregate.stored() for aggregate in aggregates if aggregate):
        fields, tables = fields | more_fields, tables | more_tables
    return fields, tables
