"""Other spellings of a key, which readers and servers make of one value.

They are tried only when encoding, for a key that the model lacks. Counting never merges them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._values.keys import Key, as_list, key_of

_BOOLEAN = "True|False|TRUE|FALSE"  # as Python and spreadsheets write them
_WHOLE = r"-?(?:0|[1-9]\d*)\.0+"  # an integer that has been through a float
_WIDENED = r"-?\d+\.\d{7,}"  # a float32 that has been through a double
_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?"
_ANY = re.compile(f"({_BOOLEAN})|({_WHOLE})|({_WIDENED})|({_TIME})", re.ASCII)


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


def respelled(values: pa.Array) -> Iterator[tuple[Key, int]]:
    """The usual spelling of those of a column's values that have another, and their places."""
    if len(pc.unique(pc.utf8_length(values))) == 1:  # Release 0.1.0 kept the padding of CHAR(n).
        for at in np.flatnonzero(pc.ends_with(values, " ")).tolist():
            yield values[at].as_py().rstrip(" "), at
    places = np.flatnonzero(pc.match_substring_regex(values, f"^(?:{_ANY.pattern})$"))
    yield from zip(map(usual_spelling, as_list(values.take(places))), places.tolist(), strict=True)
