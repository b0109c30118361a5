"""The SQL that joins rows to an exported lookup table, and gives what `lookup` does."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from gce_spark._model.part import KEY_COLUMNS
from gce_spark._model.record import ModelRecord
from gce_spark._values.bins import assign_bins, float32_twins
from gce_spark._values.names import escape_substitution
from gce_spark._values.sql_types import TEXT, scale_of
from gce_spark._values.vocabulary import Vocabulary

_DUCKDB_TYPES = {"timestamp": "TIMESTAMPTZ", "timestamp_ntz": "TIMESTAMP"}


@dataclass(frozen=True)
class _Sql:
    model: ModelRecord
    is_spark: bool

    def name(self, name: str) -> str:
        if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            return name
        quote = "`" if self.is_spark else '"'
        return quote + name.replace(quote, 2 * quote) + quote

    def text(self, text: str) -> str:
        if self.is_spark:
            return "'" + re.sub(r"([\\'])", r"\\\1", text) + "'"
        return "'" + text.replace("'", "''") + "'"

    def entry(self, vector: str, place: int) -> str:
        return f"{vector}[{place + (not self.is_spark)}]"  # DuckDB counts a list's entries from 1.

    def double(self, vectors: Sequence[str], which: int, place: int) -> str:
        return f"CAST({self.entry(vectors[which], place)} AS DOUBLE)"

    def cell(self, v: Vocabulary) -> str:
        """A row's cell, ready to compare with `key`. It is null if it is missing."""
        cell, kind = f"r.{self.name(v.name)}", self._type(v)
        if v.edges is None and kind not in ("float", "double"):
            return (
                f"CAST({cell} AS STRING)" if kind in (TEXT, "bigint", "boolean", "date") else cell
            )
        if v.edges is None:
            return f"CASE WHEN NOT isnan({cell}) THEN {cell} END"
        number = f"CAST(CAST({cell} AS STRING) AS DOUBLE)"  # A float32 goes by its shortest digits.
        is_number = f"{cell} IS NOT NULL AND NOT isnan({number})"
        *labels, last = assign_bins([*map(repr, v.edges), "inf"], v.edges, v.name)
        label_of = dict(zip(v.edges, labels, strict=True))
        cases = [
            *(
                f"WHEN {number} = {n:.17e} THEN '{label_of[e]}'"
                for n, e in float32_twins(v.edges).items()
            ),
            *(f"WHEN {number} <= {e:.17e} THEN '{label}'" for e, label in label_of.items()),
        ]
        return f"CASE {' '.join(cases)} WHEN {is_number} THEN '{last}' END"

    def key(self, v: Vocabulary, key: str) -> str:
        kind = self._type(v)
        if v.edges is not None or kind in (TEXT, "bigint", "boolean", "date"):
            return key
        if kind == "decimal":
            return f"TRY_CAST({key} AS DECIMAL(38, {scale_of(v)}))"
        if kind.startswith("timestamp"):  # The key of a midnight is its date.
            key = f"CASE WHEN length({key}) = 10 THEN {key} || 'T00:00:00Z' ELSE {key} END"
        kind = kind if self.is_spark else _DUCKDB_TYPES.get(kind, kind)
        return f"TRY_CAST({key} AS {kind.upper()})"

    def _type(self, v: Vocabulary) -> str:
        return str(self.model.info.get("types", {}).get(v.name, TEXT))


def join_of(model: ModelRecord, dialect: str, *, flat: bool) -> str:
    """From `source_rows` and `gce_lookup`, the columns of layout `columns` or `flat`."""
    sql, notes, outputs, joins = _Sql(model, dialect == "spark"), [], ["r.*"], []
    blocks = [(part, block) for part in model.parts.values() for block in part.blocks]
    numbers = count()
    for part, block in blocks:
        if model.vocabularies[block.columns[0]].is_bag:
            notes.append(f"-- No join gives {block.name!r}, which has arrays. Use encode for it.")
            continue
        vectors = []
        for name, columns in part.exported_lookups(block):
            at = next(numbers)
            joins += _join_lookup(sql, at, part.export_kind, name, columns)
            vectors.append(f"coalesce(k{at}.vector, o{at}.vector)")
        features = block.feature_names(model.columns)
        whole, floats = vectors[0], [sql.entry(vectors[0], at) for at in range(len(features))]
        if formulas := part.join_formulas(block, partial(sql.double, vectors)):
            floats = [f"CAST({formula} AS FLOAT)" for formula in formulas]
            whole = f"{'array' if sql.is_spark else 'list_value'}({', '.join(floats)})"
        named = dict(zip(features, floats, strict=True)) if flat else {block.name: whole}
        outputs += [f"{value} AS {sql.name(f'embedding_{key}')}" for key, value in named.items()]
    notes += [f"-- {note}" for part in model.parts.values() for note in part.export_notes(model)]
    text = "\n".join([*notes, "SELECT " + ",\n  ".join(outputs), "FROM source_rows r", *joins])
    return escape_substitution(text) if sql.is_spark else text


def _join_lookup(sql: _Sql, at: int, kind: str, name: str, columns: Sequence[int]) -> list[str]:
    """The matching row as k{at}, and the row for all other values as o{at}."""
    members, name = [sql.model.vocabularies[c] for c in columns], sql.text(name)
    is_cells, first = kind == "cell", members[0]
    equals = "IS NOT DISTINCT FROM" if is_cells else "="
    matches = " AND ".join(
        f"({sql.key(v, f'k{at}.{key}')}) {equals} ({sql.cell(v)})"
        for v, key in zip(members, KEY_COLUMNS, strict=False)
    )
    # The vector of a rare value is that of an unseen one.
    other = f"CASE WHEN ({sql.cell(first)}) IS NULL THEN 'missing' ELSE 'unseen' END"
    other = "'unseen'" if is_cells else other
    return [
        f"LEFT JOIN gce_lookup k{at} ON k{at}.column = {name} AND k{at}.kind = '{kind}'",
        f"  AND {matches}",
        f"LEFT JOIN gce_lookup o{at} ON o{at}.column = {name}",
        f"  AND o{at}.kind = {other}",
    ]
