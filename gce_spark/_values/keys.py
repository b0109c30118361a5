"""The key rule: which cells are the same value.

Counting, encoding and serving all come through `key_of`. A key is text; None means missing.
"""

from __future__ import annotations

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark.errors import InputError

Key = str | None

BOOLEAN = "True|False|TRUE|FALSE"  # as Python and spreadsheets write them
WHOLE = r"-?(?:0|[1-9]\d*)\.0+"  # an integer that has been through a float
WIDENED = r"-?\d+\.\d{7,}"  # a float32 that has been through a double
TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?(?:Z|[-+]\d\d:?\d\d)?"
_ANY = re.compile(f"({BOOLEAN})|({WHOLE})|({WIDENED})|({TIME})", re.ASCII)


def key_of(value: Any, column: str) -> Key:
    """The key of one cell. `column` is only named in errors."""
    if isinstance(value, str):
        # `str.__str__` gives the text of a subclass, such as an enum member, and not its name.
        return str.__str__(value) if value.isascii() else _text_key(str.__str__(value), column)
    if value is None or value is pd.NA or value is pd.NaT:
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return _float_key(value)
    if isinstance(value, Decimal):
        return _decimal_key(value)
    if isinstance(value, dt.date | np.datetime64):
        return _time_key(value)
    if isinstance(value, pd.Interval):  # Beside a missing cell, pandas makes floats of its ends.
        ends = f"{key_of(value.left, column)}, {key_of(value.right, column)}"
        return f"{'(['[value.closed_left]}{ends}{')]'[value.closed_right]}"
    if isinstance(value, pd.Period):
        return str(value)
    raise unsupported_type_error(column, type(value).__name__)


def keys_of(values: pa.Array, column: str) -> list[Key]:
    """`key_of` for each of an array's values, with shortcuts for ASCII text and integers."""
    kind = values.type
    if pa.types.is_integer(kind):
        return as_list(values.cast(pa.string()))
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        if pc.all(pc.string_is_ascii(values)).as_py():
            return as_list(values)
        try:
            values.validate(full=True)
        except pa.ArrowInvalid:
            raise not_text(column) from None
        cells = as_list(values)
    elif pa.types.is_floating(kind) or pa.types.is_temporal(kind):
        # Through numpy, which keeps a float's width and a timestamp's nanoseconds.
        cells = list(values.to_numpy(zero_copy_only=False))
    else:
        cells = values.to_pylist()
    return [key_of(cell, column) for cell in cells]


def as_list(text: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Several times faster than `to_pylist`."""
    return np.asarray(text).tolist()


def unsupported_type_error(column: str, type_name: str) -> InputError:
    return InputError(
        f"Column {column!r} has type {type_name}, which cannot be a category. "
        "Leave it out, or turn it into text first."
    )


def not_text(*columns: str) -> InputError:
    return InputError(
        f"Column {' or '.join(map(repr, columns))} holds text that is not UTF-8. Read the source "
        "with its own encoding (--encoding), or clean the column, as with Spark's make_valid_utf8."
    )


def _text_key(text: str, column: str) -> Key:
    try:
        text.encode()
    except UnicodeError:  # A lone surrogate.
        raise not_text(column) from None
    return unicodedata.normalize("NFC", text)


def _float_key(value: float | np.floating[Any]) -> Key:
    if math.isnan(value):
        return None
    if math.isfinite(value) and value == int(value):
        return str(int(value))
    return np.format_float_positional(value, unique=True, trim="-")


def _decimal_key(value: Decimal) -> Key:
    if not value.is_finite():
        return None if value.is_nan() else _float_key(float(value))
    if value == int(value):
        return str(int(value))
    return format(value, "f").rstrip("0")


def _time_key(value: dt.date | np.datetime64) -> Key:
    if isinstance(value, pd.Timestamp):
        value = value.to_datetime64()
    elif isinstance(value, dt.datetime):
        offset = np.timedelta64(value.utcoffset() or dt.timedelta())
        value = np.datetime64(value.replace(tzinfo=None), "us") - offset
    moment = np.datetime64(value)
    if np.isnat(moment):
        return None
    day = moment.astype("datetime64[D]")
    if day == moment:
        return str(day)
    second = moment.astype("datetime64[s]")
    return f"{second}Z" if second == moment else f"{str(moment).rstrip('0')}Z"


# Other spellings of a key, which readers and servers make of one value.
#
# Counting never merges a column's values, and encoding tries these for a key that the model lacks.
# Folds and a label's classes always go by the usual spelling.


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
    if len(pc.unique(pc.utf8_length(values))) == 1:  # Format 1 kept the padding of CHAR(n).
        for at in np.flatnonzero(pc.ends_with(values, " ")).tolist():
            yield values[at].as_py().rstrip(" "), at
    places = np.flatnonzero(_has_other_spellings(values))
    yield from zip(map(usual_spelling, as_list(values.take(places))), places.tolist(), strict=True)


def _has_other_spellings(text: pa.Array) -> pa.Array:
    return pc.match_substring_regex(text, f"^(?:{_ANY.pattern})$").fill_null(False)
