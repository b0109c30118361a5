"""The rules of keys, their spellings and bins in SQL, for a cell of any type.

Where SQL cannot follow a rule, the expression raises an error that names the cause.
"""

from __future__ import annotations

import re
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from unicodedata import combining

from gce_spark._values.keys import BOOLEAN, TIME, WHOLE, WIDENED
from gce_spark._values.numbers import Edges, assign_bins, float32_equivalents

_NUMBER, _DATE = r"(?i)-?([\d.]+|inf\w*) *$", r"\d{4}-\d\d-\d\d"
_TEXT_TYPES = "(?is)(string|varchar|char|enum).*"
_UTC_JSON = "map('timeZone', 'UTC', 'timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSSXXX')"
_nfc, _nfd = partial(unicodedata.normalize, "NFC"), partial(unicodedata.normalize, "NFD")


def case(branches: dict[str, str], otherwise: str) -> str:
    whens = " ".join(f"WHEN {condition} THEN {value}" for condition, value in branches.items())
    return f"CASE {whens} ELSE {otherwise} END" if branches else otherwise


@dataclass(frozen=True)
class Sql:
    is_spark: bool  # or else DuckDB
    decimals: Mapping[str, str]  # the mark of each column of written amounts, by lower-case name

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

    def error(self, message: str) -> str:
        return f"{'raise_error' if self.is_spark else 'error'}({self.text(message)})"

    def matches(self, text: str, pattern: str) -> str:
        if self.is_spark:
            return f"{text} RLIKE " + self.text(rf"\A(?:{pattern})\z")
        return f"regexp_full_match({text}, {self.text(pattern)})"

    def key(self, column: str, keys: Sequence[str]) -> str:
        """The key of a row's cell, if it can be one of `keys`. A time is left in ISO 8601."""
        cell = f"r.{self.name(column)}"
        text, kind = f"CAST({cell} AS STRING)", f"lower(typeof({cell}))"
        is_float = f"{kind} IN ('float', 'double')"
        branches = {f"{is_float} AND isnan(TRY_CAST({text} AS DOUBLE))": "NULL"}
        if _any_starts(keys, _NUMBER):
            branches |= {
                f"{kind} = 'float'": self._float(f"TRY_CAST({text} AS FLOAT)", column),
                f"{kind} = 'double'": self._float(f"TRY_CAST({text} AS DOUBLE)", column),
                f"{kind} LIKE 'decimal%'": _digits(text),
            }
        if _any_starts(keys, _DATE):
            branches[f"{kind} IN ('timestamp', 'timestamp with time zone')"] = self._iso(cell)
        return case(branches, self._normalized(text, keys, column))

    def usual(self, key: str, keys: Sequence[str], column: str) -> str:
        """The usual spelling of a key, if it can be that of one of `keys`."""
        branches = {}
        if any(own.lower() in ("true", "false") for own in keys):
            branches[self.matches(key, BOOLEAN)] = f"lower({key})"
        if _any_starts(keys, _NUMBER):
            number = f"TRY_CAST({key} AS DOUBLE)"
            narrow = f"TRY_CAST({number} AS FLOAT)"
            branches[self.matches(key, WHOLE)] = f"split_part({key}, '.', 1)"
            is_widened = f"{self.matches(key, WIDENED)} AND CAST({narrow} AS DOUBLE) = {number}"
            branches[is_widened] = self._float(narrow, column)
        if _any_starts(keys, _DATE):
            branches[self.matches(key, TIME)] = f"coalesce({self._time(key)}, {key})"
        return case(branches, key)

    def bin(self, key: str, edges: Edges, column: str) -> str:
        number = f"TRY_CAST({key} AS DOUBLE)"
        *labels, last = assign_bins([*map(repr, edges), "inf"], edges, column)
        is_unread = f"{number} IS NULL"
        if self.decimals.get(column.lower()) == "comma":  # In such text, 7.459 is 7459.
            is_unread += " OR " + self.matches(f"typeof(r.{self.name(column)})", _TEXT_TYPES)
        label_of = {edge: f"'{label}'" for edge, label in zip(edges, labels, strict=True)}
        branches = {
            f"{key} IS NULL OR isnan({number})": "NULL",
            is_unread: self.error(f"Column {column!r} has bins. Cast it to a number."),
            **{f"{number} = {n:.17e}": label_of[e] for n, e in float32_equivalents(edges).items()},
            **{f"{number} <= {edge:.17e}": label for edge, label in label_of.items()},
        }
        return case(branches, f"'{last}'")

    def _float(self, number: str, column: str) -> str:
        """Java prints a spare digit for some tiny powers of two, and DuckDB for some float32."""
        text, size = f"CAST({number} AS STRING)", f"abs({number})"
        is_beyond = f"{size} >= 9e18"
        if self.is_spark:
            is_beyond += f" OR {size} < 1e-7 AND {size} = pow(2, round(log2({size})))"
        refusal = f"Column {column!r} has a float whose digits SQL cannot give. Store it as text."
        branches = {
            f"lower({text}) LIKE '%inf%'": f"replace(lower({text}), 'inity', '')",
            is_beyond: self.error(refusal),
            f"{number} % 1 = 0": f"CAST(TRY_CAST({number} AS BIGINT) AS STRING)",
        }
        if self.is_spark:
            text = case(
                {f"{size} > 1": f"CAST(TRY_CAST({text} AS DECIMAL(38, 18)) AS STRING)"}, text
            )
        elif number.endswith("FLOAT)"):
            short = f"printf('%.8g', {number})"
            is_better = (
                f"length({short}) < length({text}) AND TRY_CAST({short} AS FLOAT) = {number}"
            )
            text = case({is_better: short}, text)
        return case(branches, _digits(text))

    def _iso(self, cell: str) -> str:
        """A timestamp, with its offset if it is an instant, whatever the session's zone."""
        if self.is_spark:  # The one way to format a time that compiles for a cell of any type.
            return f"nullif(get_json_object(to_json(array({cell}), {_UTC_JSON}), '$[0]'), 'null')"
        return f"regexp_replace(CAST({cell} AS STRING), '([-+][0-9]{{2}})$', '\\1:00')"

    def _time(self, text: str) -> str:
        """The key of a time in ISO 8601. Its fraction stays text, which keeps nanoseconds."""
        seconds, fraction, offset = (
            f"regexp_extract({text}, '^.{{16}}{pattern}', 1)"
            for pattern in ("(:..)", ":..([.][0-9]*[1-9])", "[^-+]*([-+].*)")
        )
        whole = (
            f"left({text}, 16) || coalesce(nullif({seconds}, ''), ':00') || "
            f"coalesce(nullif(left({offset}, 3), '') || ':' || right({offset}, 2), 'Z')"
        )
        if self.is_spark:
            utc = self._iso(f"TRY_CAST({whole} AS TIMESTAMP)")
        else:
            utc = f"CAST(TRY_CAST({whole} AS TIMESTAMPTZ) AT TIME ZONE 'UTC' AS STRING)"
        return f"replace(replace(left({utc}, 19), ' ', 'T') || {fraction} || 'Z', 'T00:00:00Z', '')"

    def _normalized(self, text: str, keys: Sequence[str], column: str) -> str:
        """Spark has no function for NFC, so it composes just the letters that the keys have."""
        if not self.is_spark:
            return f"nfc_normalize({text})"
        letters = set("".join(keys))
        if not (pattern := _unnormalized(letters)):
            return text
        pairs = sorted(((_nfd(c), c) for c in letters if _nfd(c) != c), reverse=True)
        rules = ", ".join(f"array({self.text(parts)}, {self.text(c)})" for parts, c in pairs)
        composed = f"aggregate(array({rules}), {text}, (t, p) -> replace(t, p[0], p[1]))"
        tries = [text, composed] if pairs else [text]
        refusal = self.error(
            f"Column {column!r} has text that is not in Unicode NFC. Normalize it."
        )
        return case(
            {f"{text} IS NULL": "NULL"} | {f"{t} NOT RLIKE {self.text(pattern)}": t for t in tries},
            refusal,
        )


def _any_starts(keys: Sequence[str], pattern: str) -> bool:
    return any(map(re.compile(pattern).match, keys))


def _digits(text: str) -> str:
    """A number as an engine prints it, such as 1.50, .5 or 1.0E-7, in plain digits."""
    zeros = f"repeat('0', TRY_CAST(regexp_extract({text}, '([0-9]+)$', 1) AS INT) - 1)"
    mantissa = f"replace(regexp_extract({text}, '([0-9.]+)', 1), '.', '')"
    small = f"regexp_extract({text}, '^(-?)', 1) || '0.' || {zeros} || {mantissa}"
    plain = f"replace(regexp_replace({text}, '^[.]', '0.'), '-.', '-0.')"
    branches = {
        f"lower({text}) LIKE '%e-%'": f"regexp_replace({small}, '[.]?0*$', '')",
        f"{text} LIKE '%.%'": f"regexp_replace({plain}, '[.]?0*$', '')",
    }
    return case(branches, text)


def _unnormalized(letters: set[str]) -> str:
    """A Java pattern that finds what NFC would change, in any spelling of these letters."""
    parts = set(_nfd("".join(letters)))
    forms = {c: own for c, own in _decompositions().items() if parts.issuperset(own)}
    tails = {part for c, own in forms.items() if _nfc(c) == c for part in own[1:]}
    jamo = {part for part in tails if unicodedata.category(part) == "Lo"}
    found = [_one_of({c for c in forms if _nfc(c) != c} | jamo)]
    for mark in sorted((tails | set(filter(combining, parts))) - jamo):
        before = {
            c
            for c in parts | set(forms)
            if _nfc(c + mark) != c + mark or (combining(c) and mark in tails)
        }
        found.append(_one_of(before) and _one_of(before) + _one_of({mark}))
    return "|".join(filter(None, found))


def _one_of(characters: set[str]) -> str:
    listed = "".join(
        c if c.isalpha() and _nfc(c) == c else rf"\x{{{ord(c):x}}}" for c in sorted(characters)
    )
    return listed and f"[{listed}]"


@cache
def _decompositions() -> dict[str, str]:
    return {c: own for c in map(chr, range(sys.maxunicode + 1)) if (own := _nfd(c)) != c}
