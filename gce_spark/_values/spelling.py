"""Other spellings of a key, which readers and servers make of one value.

Counting never merges a column's values, and encoding tries these for a key that the model lacks.
Folds and a label's classes always go by the usual spelling.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._values.keys import Key, as_list, key_of

BOOLEAN = "True|False|TRUE|FALSE"  # as Python and spreadsheets write them
WHOLE = r"-?(?:0|[1-9]\d*)\.0+"  # an integer that has been through a float
WIDENED = r"-?\d+\.\d{7,}"  # a float32 that has been through a double
TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?"
_ANY = re.compile(f"({BOOLEAN})|({WHOLE})|({WIDENED})|({TIME})", re.ASCII)


def usual_spelling(key: Key) -> Key:
    """The key that the value would have had as a boolean, a number or a timestamp."""
    found = _ANY.fullmatch(key or "")
    if key is None or found is None:
        return key
    if found[1]:
        return key.lower()
    if found[2]:
        return key.partition(".")[0]
    if found[3]:
        with np.errstate(over="ignore"):
            narrow = np.float32(key)
        return key_of(narrow, "") if float(narrow) == float(key) else key
    try:
        return key_of(pd.Timestamp(key), "")
    except (ValueError, OverflowError):
        return key


def usual_spellings(keys: Sequence[Key]) -> list[Key]:
    """The same for many keys, of which few or none are spelled otherwise."""
    usual, text = list(keys), pa.array(keys, pa.large_string())
    for at in np.flatnonzero(_has_other_spellings(text)).tolist():
        usual[at] = usual_spelling(usual[at])
    return usual


def find_lookalikes(values: pa.Array) -> list[str]:
    """Two values that differ only in case, spacing or a final period, if there are any."""
    plain = values
    if not pc.all(pc.string_is_ascii(values)).as_py():
        plain = pc.utf8_normalize(values, "NFKD")
    plain = pc.replace_substring_regex(pc.utf8_lower(plain), r"\s+|\.$", "")
    tally = pc.value_counts(plain)
    shared = tally.field("values").filter(pc.greater(tally.field("counts"), 1))
    return values.filter(pc.equal(plain, shared[0]))[:2].to_pylist() if len(shared) else []


def find_respellings(values: pa.Array) -> Iterator[tuple[Key, int]]:
    """The usual spelling of those of a column's values that have another, and their places."""
    if len(pc.unique(pc.utf8_length(values))) == 1:  # Release 0.1.0 kept the padding of CHAR(n).
        for at in np.flatnonzero(pc.ends_with(values, " ")).tolist():
            yield values[at].as_py().rstrip(" "), at
    places = np.flatnonzero(_has_other_spellings(values))
    yield from zip(map(usual_spelling, as_list(values.take(places))), places.tolist(), strict=True)


def _has_other_spellings(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{_ANY.pattern})$").fill_null(False)
