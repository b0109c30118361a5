"""The one upgrade, from what any earlier format stored to today's stored form.

Format 1 held only pairs and plain vectors. Format 2 added statistics, and format 3 temporal
features and affinity. Each kept its own kind of sums, numbered by the model's nodes or its own
hashes, and the floats that it had made of them. Today's formulas make the same floats.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._features.statistics.serving import measure, smoothing
from gce_spark._store import codecs
from gce_spark._store.codecs import FORMAT, Fields, Stored, Tables
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.shards import Run, Sums, layer_of
from gce_spark._sums.spec import Folding, Label, Spec, Timing, name_of
from gce_spark._sums.summing import FINGERPRINT_LANES, JOURNAL
from gce_spark._sums.table import Table
from gce_spark._values.hashing import (
    FOLDS,
    MISSING_TEXT,
    Hashes,
    column_factor,
    key_hashes,
    value_hashes,
)
from gce_spark._values.keys import as_list, usual_spellings
from gce_spark._values.numbers import rounded
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Cross, Doubles, Ints, Vocabulary, text_array

_FAMILY_OF = {"statistics": "statistics", "temporal": "temporal", "effects": "affinity"}


def open_stored(stored: Stored, folder: str | None = None) -> Any:
    """The record of a model or of counts."""
    return codecs.unpack(_Upgrade(stored).run() if stored.version < FORMAT else stored, folder)


class _Upgrade:
    def __init__(self, stored: Stored) -> None:
        self.kind, self.tables = stored.kind, dict(stored.tables)
        self.fields: Fields = {"bags": [], "edges": {}, "has_pairs": True, **stored.fields}
        self.vocabularies = codecs.read_nodes(self.tables["nodes"], self.fields)
        self.columns = tuple(self.fields["columns"])
        self.fields.setdefault("rows", int(self.vocabularies[0].counts.sum()))
        self.apart = [_kept_apart(v) * (self.kind == "model") for v in self.vocabularies]

    def run(self) -> Stored:
        fields, tables, aggregates = self.fields, self.tables, {}
        if "sums" in fields:
            aggregates["statistics"] = self._label_sums(fields["sums"], tables["sums"])
        if "temporal" in fields:
            aggregates["temporal"] = self._state(fields["temporal"], tables)
        if "affinity" in fields:
            aggregates["affinity"] = self._affinity(fields["affinity"], tables)
        if any(own.spec.folding for own in aggregates.values()):
            has_rare = any(v.has_rare for v in self.vocabularies) or any(self.apart)
            limited = has_rare or fields["info"]["settings"]["min_count"] > 1
            apart = {"apart": self.apart} if any(self.apart) else {}
            fields["info"] = fields["info"] | {"limited": limited} | apart
        if self.kind == "model":
            fields["info"] = {"fitted": []} | fields["info"]  # It knows batches by their values.
            self._blocks(aggregates)
        more_fields, more_tables, blobs = codecs.pack_aggregates(aggregates)
        return Stored(self.kind, FORMAT, fields | more_fields, tables | more_tables, blobs)

    def _blocks(self, aggregates: Mapping[str, Aggregate]) -> None:
        plain = [
            {"kind": "vectors", "name": v.name, "columns": [at], "rows": len(v) + 1}
            for at, v in enumerate(self.vocabularies)
        ]
        blocks, pairs, left = [], [], self.tables.get("affinity")
        for entry in self.fields.get("blocks", plain):
            kind, cross = entry["kind"], tuple(entry["columns"])
            if family := _FAMILY_OF.get(kind):
                parameters = _smoothing(aggregates[family], cross) if kind == "statistics" else []
                entry = entry | {"kind": "keyed", "family": family, "parameters": parameters}
            elif left is not None and kind == "affinity":
                for column, size in zip(cross, entry["sizes"], strict=True):
                    pairs.append(self._side(column, left[:size]))
                    left = left[size:]
                sizes = list(map(len, pairs[-2:]))
                entry = entry | {"family": kind, "sizes": sizes, "rows": sum(sizes)}
            blocks.append({"family": "vectors"} | entry)
        self.tables |= {"affinity": pa.concat_tables(pairs)} if pairs else {}
        fitted = {name: self._fitted(name, own) for name, own in aggregates.items()}
        self.fields |= {"blocks": blocks, "fitted": fitted}

    def _fitted(self, family: str, aggregate: Aggregate) -> dict[str, Any]:
        if family == "temporal":
            return {"priors": self.fields["temporal"]["priors"]}
        if family == "statistics":
            return {"mean": self.fields["info"]["statistics"]["mean"]}
        return {"means": aggregate.means_without_each_fold().tolist()}

    def _side(self, column: int, rows: pa.Table) -> pa.Table:
        """It had a row for each node, and then one for unseen values."""
        hashes, _ = self._values(column)
        kept = np.flatnonzero(~pd.Index(hashes).duplicated())
        keys = np.append(hashes[kept], np.uint64(0))
        return rows.take(np.append(kept, len(rows) - 1)).append_column("key", pa.array(keys))

    def _values(self, column: int) -> tuple[Hashes, pa.Array]:
        """The hash and the text of each node but the rare one."""
        v, apart = self.vocabularies[column], self.apart[column]
        keys = as_list(v.keys[: v.rare])
        texts = np.array(usual_spellings(keys), object)
        texts[v.find(apart)] = apart
        hashes = key_hashes(list(texts)) * np.uint64(column_factor(v.name))
        return hashes, text_array(texts).fill_null(MISSING_TEXT)

    def _table(self, cross: Cross, nodes: Any, slots: Ints, sums: Doubles) -> Sums:
        values = [self._values(column) for column in cross]
        hashes = [own[at] for (own, _), at in zip(values, nodes, strict=True)]
        texts = values[0][1].take(nodes[0]) if len(cross) == 1 else None
        table = _named(self.columns, cross, hashes, texts, slots, sums)
        return Sums.of(table.where(table.sums.any(axis=1)))

    def _label_sums(self, described: Fields, rows: pa.Table) -> Aggregate:
        """Each combination had its rows, its squares, and the label's sums in each fold."""
        given, tables = described["supervision"], {}
        label = Label(given["label"], given["classes"] and tuple(given["classes"]))
        crosses = tuple(map(tuple, given["groups"]))
        for cross, size in zip(crosses, described["cells"], strict=True):
            own, rows = rows[:size], rows[size:]
            by_fold = _flat(own["sums"], FOLDS, len(label.classes or "ns"))
            labelled = by_fold.sum(axis=2) if label.classes else by_fold[:, :, 0]
            sums = np.dstack([labelled, by_fold, np.zeros((size, FOLDS, int(not label.classes)))])
            first = labelled.argmax(axis=1)  # which takes what was not kept by fold
            sums[np.arange(size), first, 0] += own["rows"].to_numpy() - labelled.sum(axis=1)
            if not label.classes:
                sums[np.arange(size), first, -1] = own["squares"].to_numpy()
            slots, sums = (
                np.tile(np.arange(FOLDS), size),
                sums.reshape(size * FOLDS, 1 + label.lanes),
            )
            if cross:
                nodes = _flat(own["nodes"], len(cross)).repeat(FOLDS, axis=0).T
                tables[name_of(cross, self.columns)] = self._table(cross, nodes, slots, sums)
            else:  # Its id stands for the fingerprint that it lacks.
                marks = np.array([int(self.fields["id"][:16], 16)] * FOLDS, np.uint64)
                tables[JOURNAL] = _journal(slots, sums, marks)
        folding = Folding(tuple(given["fold_by"]), (), described.get("exact_folds", True))
        is_pruned = described["floor"] > 1 or any(v.has_rare for v in self.vocabularies)
        options = {"is_chosen": given.get("automatic", False), "is_pruned": is_pruned}
        spec = Spec(self.columns, crosses[1:], label, folding=folding, options=options)
        return Aggregate(spec, tables, (0,))

    def _affinity(self, described: Fields, stored: Tables) -> Aggregate:
        """A pair had an entry for each combination, fold and class."""
        singles = self._label_sums(described["sums"], stored["valuesums"])
        spec, tables, rows = singles.spec, dict(singles.tables), stored["pairsums"]
        assert spec.label is not None
        pairs = tuple(map(tuple, described["pairs"]))
        for pair, size in zip(pairs, described["entries"], strict=True):
            own = {name: rows[name][:size].to_numpy() for name in rows.column_names}
            rows, labelled = rows[size:], own["rows"] * (own["folds"] < FOLDS)
            if spec.label.classes:
                lanes = [labelled * (own["classes"] == at) for at in range(spec.label.lanes)]
            else:
                lanes = [labelled, own["totals"], np.zeros(size)]
            sums = np.column_stack([own["rows"], *lanes]).astype(np.float64)
            nodes, slots = [own["first"], own["second"]], own["folds"].astype(np.int64) % FOLDS
            tables[name_of(pair, self.columns)] = self._table(pair, nodes, slots, sums)
        options = {**spec.options, "is_named": described["named"], "is_optional": False}
        found = Spec(
            spec.columns, spec.crosses + pairs, spec.label, (), spec.folding, None, options
        )
        return Aggregate(found, tables, singles.batches)

    def _state(self, given: Fields, stored: Tables) -> Aggregate:
        """It had running sums of the closed periods, and the own sums of the open ones."""
        classes, crosses = given["classes"], tuple(map(tuple, given["crosses"]))
        label = Label(given["label"], classes and tuple(classes)) if given["label"] else None
        timing = Timing(Clock(**given["clock"]), given["delay"], None, given["delay"] > 0)
        options = {"half_lives": given["half_lives"]}
        spec = Spec(
            self.columns, crosses[1:], label, tuple(given["numbers"]), None, timing, options
        )
        is_number = bool(label and not classes)  # whose squares were not kept
        index = pd.Index(stored["combinations"]["hash"].to_numpy())
        numbers = stored["combinations"]["cross"].to_numpy()
        members = _flat(stored["combinations"]["members"], 3)

        def read(name: str, spans: int, number: int) -> Any:
            places = index.get_indexer(stored[name]["hash"].to_numpy())
            own = np.flatnonzero(numbers[places] == number)
            sums = _flat(stored[name]["sums"], spans, spec.lanes - is_number)[own]
            sums = np.insert(sums, [3] * is_number, 0, axis=2).reshape(len(own), spans * spec.lanes)
            return places[own], 2 * stored[name]["period"].to_numpy()[own], sums

        def layer(name: str, spans: int, number: int) -> Any:
            (places, *entries), cross, texts = read(name, spans, number), crosses[number], None
            if len(cross) == 1:
                keys = stored["keys"]["value"].filter(pc.equal(stored["keys"]["column"], cross[0]))
                usual = list(dict.fromkeys(usual_spellings(as_list(keys))))
                at = pd.Index(value_hashes(self.columns[cross[0]], usual)).get_indexer(
                    index[places]
                )
                texts = text_array(usual).fill_null(MISSING_TEXT).take(at)
            hashes = list(members[places].T[: len(cross)])
            return layer_of(_named(self.columns, cross, hashes, texts, *entries))

        spans, tables = 1 + len(given["half_lives"]), {}
        for number, name in enumerate(spec.names, 1):
            closed = Run((), (), layer("closed", spans, number), is_closed=True)
            tables[name] = Sums((), spec.lanes).plus([closed, Run(layer("open", 1, number))])
        periods, rows, marks = (own.to_numpy() for own in stored["periods"].columns)
        (_, slots, recent), earlier = read("open", 1, 0), read("closed", spans, 0)[2]
        slots = np.concatenate([2 * periods, slots, [2 * periods.min()] * len(earlier)]).astype(int)
        sums = np.vstack([np.zeros((len(rows), spec.lanes)), recent, earlier[:, : spec.lanes]])
        sums[:, 0] = np.pad(rows, (0, len(sums) - len(rows)))
        if is_number:  # Squares serve only to refuse a label that is constant.
            sums[:, 3] = sums[:, 1] + 2 * sums[:, 2] ** 2 / sums[:, 1].clip(1)
        tables[JOURNAL] = _journal(slots, sums, np.pad(marks, (0, len(sums) - len(rows))))
        return Aggregate(spec, tables)


def _kept_apart(vocabulary: Vocabulary) -> list[str]:
    """The values that have a node of their own, beside that of their usual spelling."""
    keys = as_list(vocabulary.values)
    spelled = zip(keys, usual_spellings(keys), strict=True)
    return [
        k for k, usual in spelled if k != usual and vocabulary.node(k) != vocabulary.node(usual)
    ]


def _named(
    columns: Sequence[str],
    cross: Cross,
    hashes: Sequence[Hashes],
    texts: pa.Array | None,
    slots: Ints,
    sums: Doubles,
) -> Table:
    ordered = [hashes[at] for at in np.argsort([columns[column].lower() for column in cross])]
    members = np.column_stack(ordered[:-1]) if len(cross) > 1 else None
    return Table.of(np.sum(ordered, axis=0), slots, sums, members, texts)


def _journal(slots: Ints, sums: Doubles, fingerprints: Hashes) -> Sums:
    limbs = fingerprints.astype("<u8").view("<u2").reshape(-1, FINGERPRINT_LANES)
    return Sums.of(Table.of(np.zeros(len(slots), np.uint64), slots, np.hstack([sums, limbs])))


def _smoothing(aggregate: Aggregate, cross: Cross) -> list[float]:
    assert aggregate.spec.label is not None
    mean, variance = aggregate.moments()
    (found,) = measure(aggregate.spec.label, mean.tolist(), aggregate.of(cross).apart.read())
    return list(rounded(smoothing(found.sums[0, 1:], variance)).tolist())


def _flat(lists: pa.ChunkedArray, *shape: int) -> NDArray[Any]:
    return pc.list_flatten(lists).to_numpy().reshape(len(lists), *shape)
