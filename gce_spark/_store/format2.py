"""Format 2: label sums, and models of any blocks. docs/storage.md describes it."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.label_sums import CrossSums, LabelSums, TargetSpec
from gce_spark._counts.record import CountsRecord
from gce_spark._model.block import Block, list_array
from gce_spark._model.record import ModelRecord
from gce_spark._model.statistics import Statistics
from gce_spark._model.vectors import Bags, Vectors
from gce_spark._store import format1
from gce_spark._store.stored import Fields, Tables
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Columnar, Vocabulary
from gce_spark.errors import StorageError

BLOCKS: dict[str, type[Block]] = {"vectors": Vectors, "bags": Bags, "statistics": Statistics}


def holds(record: CountsRecord | ModelRecord) -> bool:
    return True


def pack_counts(counts: CountsRecord) -> tuple[Fields, Tables]:
    fields, tables = format1.pack_counts(counts)
    fields |= {"rows": counts.rows, "has_pairs": counts.has_pairs, **_cell_kinds(counts)}
    if counts.basket_spec and counts.totals:
        totals = {"units": counts.totals.units, "pairs": counts.totals.pairs}
        fields |= {"company": asdict(counts.basket_spec), "totals": totals}
        tables["totals"] = pa.table({"count": counts.totals.nodes})
    return _with_sums(fields, tables, counts.sums)


def unpack_counts(fields: Fields, tables: Tables) -> CountsRecord:
    counts = format1.unpack_counts(fields, tables)
    if given := fields.get("company"):
        basket_spec = BasketSpec(**given | {"group_by": tuple(given["group_by"])})
        totals = Totals(tables["totals"]["count"].to_numpy(), **fields["totals"])
        counts = replace(counts, basket_spec=basket_spec, totals=totals)
    return replace(
        counts,
        vocabularies=_of_their_kinds(counts, fields),
        rows=fields["rows"],
        sums=_read_sums(fields, tables),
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
    return _with_sums(fields, tables, model.sums)


def unpack_model(fields: Fields, tables: Tables) -> ModelRecord:
    blocks, left = [], dict(tables)
    for entry in fields["blocks"]:
        kind, rows = entry["kind"], entry["rows"]
        if kind not in BLOCKS:
            raise StorageError(f"This model has a block of kind {kind!r}. Upgrade gce_spark.")
        blocks.append(BLOCKS[kind].restored(entry, left[kind][:rows]))
        left[kind] = left[kind][rows:]
    model = format1.unpack_without_blocks(fields, tables)
    return replace(
        model,
        vocabularies=_of_their_kinds(model, fields),
        blocks=tuple(blocks),
        sums=_read_sums(fields, tables),
    )


def _cell_kinds(record: Columnar) -> Fields:
    edges = {v.name: list(v.edges) for v in record.vocabularies if v.edges is not None}
    return {"bags": record.bags, "edges": edges}


def _of_their_kinds(record: Columnar, fields: Fields) -> tuple[Vocabulary, ...]:
    edges = {name: tuple(found) for name, found in fields["edges"].items()}
    return tuple(
        replace(v, is_bag=v.name in fields["bags"], edges=edges.get(v.name))
        for v in record.vocabularies
    )


def _with_sums(fields: Fields, tables: Tables, sums: LabelSums | None) -> tuple[Fields, Tables]:
    if sums is None:
        return fields, tables
    target_spec = asdict(sums.target_spec)
    described = {
        # Beside "supervision", in which release 0.1.0 takes no key that it does not know.
        "exact_folds": target_spec.pop("exact_folds"),
        "witnesses": " ".join(sums.witnesses),
        "supervision": target_spec,
        "cells": [len(group.rows) for group in sums.groups],
        "fold_values": list(map(str, sums.fold_values)),
        "floor": sums.floor,
    }
    parts = (
        pa.table(
            {
                "nodes": list_array(group.nodes),
                "rows": group.rows,
                "sums": list_array(
                    group.sums.reshape(len(group.rows), FOLDS * group.sums.shape[2])
                ),
                "squares": group.squares,
            }
        )
        for group in sums.groups
    )
    return fields | {"sums": described}, tables | {"sums": pa.concat_tables(parts)}


def _read_sums(fields: Fields, tables: Tables) -> LabelSums | None:
    if "sums" not in fields:
        return None
    described, left = fields["sums"], tables["sums"]
    given = described["supervision"]
    target_spec = replace(
        TargetSpec(**given),
        classes=None if given["classes"] is None else tuple(given["classes"]),
        exact_folds=described.get("exact_folds", True),
        fold_by=tuple(given["fold_by"]),
        groups=tuple(map(tuple, given["groups"])),
    )
    groups = []
    for group, size in zip(target_spec.groups, described["cells"], strict=True):
        rows, left = left[:size], left[size:]
        nodes, sums = (pc.list_flatten(rows[name]).to_numpy() for name in ("nodes", "sums"))
        groups.append(
            CrossSums(
                nodes.astype(np.int32, copy=False).reshape(size, len(group)),
                rows["rows"].to_numpy(),
                sums.reshape(size, FOLDS, target_spec.slots),
                rows["squares"].to_numpy(),
            )
        )
    fold_values = tuple(map(int, described["fold_values"]))
    witnesses = tuple(described.get("witnesses", "").split())
    return LabelSums(target_spec, tuple(groups), fold_values, described["floor"], witnesses)
