"""Read `labels`, the names of values, from a mapping, a frame or a file. Serving imports this."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from gce_spark._frames.rows import PolarsLike, as_arrow, is_from
from gce_spark._host.messages import warn
from gce_spark._store import files
from gce_spark._values import names
from gce_spark._values.keys import Key, key_of
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

Labels: TypeAlias = (
    Mapping[str, Any] | pd.DataFrame | pa.Table | PolarsLike | str | os.PathLike[str]
)
Named = dict[Key, str]

_FORMS = "{column: {key: text}}, or a frame or a .csv or .parquet file of key and text"
_OF_SEVERAL = ["column", "key", "text"]


def read_labels(
    labels: Labels | None, vocabularies: Sequence[Vocabulary], column: str | None = None
) -> ValueNames:
    """`column` is the only one that will be shown, if there is one.

    A column may come twice among the vocabularies, with its old values and with its new ones.
    """
    if labels is None:
        return ValueNames({})
    columns = list(dict.fromkeys(v.name for v in vocabularies))
    column = None if column is None else columns[names.position(column, columns)]
    by_column: dict[str, Named] = {}
    for name, entries in _split_by_column(labels, columns):
        if name is None:
            named = _by_key(entries, {})
            by_column[column or _holder_of(named, vocabularies)] = named
        else:
            _by_key(entries, by_column.setdefault(_resolve(name, columns), {}))
    found = ValueNames(by_column)
    if column is not None and column not in found:
        warn(f"labels has no names for column {column!r}, so its values get none.")
    for name in by_column:
        if column in (None, name) and not _count_named(found, name, vocabularies):
            values = next(v.values[:3].to_pylist() for v in vocabularies if v.name == name)
            warn(
                f"No key in labels is a value of {name!r}. The keys begin with "
                f"{list(by_column[name])[:3]}, and the values with {values}."
            )
    return found


def _split_by_column(
    labels: Any, columns: Sequence[str]
) -> Iterator[tuple[str | None, Iterable[tuple[Any, Any]]]]:
    """Each column's keys and texts. The column is None if the labels do not say which it is."""
    if isinstance(labels, Mapping):
        for name, own in labels.items():
            name = _resolve(name, columns)
            is_mapping = isinstance(own, Mapping | pd.Series)
            yield name, own.items() if is_mapping else _entries(_table_of(own), [name])[1]
        return
    table = _table_of(labels)
    if sorted(table) != _OF_SEVERAL:
        yield _entries(table, columns)
        return
    grouped: dict[str, list[tuple[Any, Any]]] = {}
    for name, key, text in zip(*map(table.__getitem__, _OF_SEVERAL), strict=True):
        grouped.setdefault(str(name), []).append((key, text))
    yield from grouped.items()


def _entries(
    table: dict[str, Any], columns: Sequence[str]
) -> tuple[str | None, Iterable[tuple[Any, Any]]]:
    """The keys come first, unless only the second heading is `key` or the name of a column."""
    if len(table) != 2:
        raise InputError(
            f"labels needs two columns, the key and its text, and has {len(table)}: "
            f"{names.listing(list(table))}. Select two, or give column, key and text."
        )
    known = set(map(str.lower, columns))
    key, text = sorted(table, key=lambda heading: heading.lower() not in {"key", *known})
    return key if key.lower() in known else None, zip(table[key], table[text], strict=True)


def _table_of(given: Any) -> dict[str, Any]:
    """The cells under each heading."""
    if isinstance(given, str | os.PathLike):
        given = _read_file(os.fspath(given))
    elif is_from("pyspark.sql", given) and hasattr(given, "toPandas"):
        given = given.toPandas()
    elif isinstance(given := as_arrow(given), pa.Table | pa.RecordBatch):
        given = given.to_pandas(integer_object_nulls=True)
    if not isinstance(given, pd.DataFrame):
        raise SettingsError(f"labels cannot be read from a {type(given).__name__}. Give {_FORMS}.")
    if twice := names.repeated(map(str, given.columns)):
        raise InputError(f"labels has two columns named {twice!r}. Rename one.")
    return {str(heading): cells.array for heading, cells in given.items()}


def _read_file(path: str) -> pd.DataFrame:
    if not path.lower().endswith((".csv", ".parquet")):
        raise SettingsError(f"labels names {path!r}, which is no such file. Give {_FORMS}.")
    content = io.BytesIO(files.read_file(path))
    try:
        if path.lower().endswith(".parquet"):
            return pd.read_parquet(content)
        # As text, so that 007 and NA stay keys. With a header, pandas would accept longer rows.
        rows = pd.read_csv(content, header=None, dtype=str, keep_default_na=False, na_values=[""])
    except (ValueError, OSError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read labels from {path}: {str(error).strip().rstrip('.')}. Give Parquet, or "
            "CSV in UTF-8 with commas and a header."
        ) from None
    return rows[1:].set_axis(list(rows.iloc[0]), axis=1)


def _by_key(entries: Iterable[tuple[Any, Any]], named: Named) -> Named:
    """Add to `named`. A value whose text is missing or empty has no name."""
    for given_key, given_text in entries:
        try:
            key, text = key_of(given_key, "labels"), key_of(given_text, "labels")
        except InputError:
            raise InputError(
                f"labels has the entry {given_key!r:.60}: {given_text!r:.60}. Make the key one "
                "value, and its name one piece of valid text."
            ) from None
        if key is None and text:
            raise InputError(f"labels has no key for the text {text!r:.60}. Drop that entry.")
        if text and named.setdefault(key, text) != text:
            raise InputError(
                f"labels gives the key {key!r:.60} two names, {named[key]!r:.60} and "
                f"{text!r:.60}. Keep one."
            )
    return named


def _resolve(name: Any, columns: Sequence[str]) -> str:
    try:
        return columns[names.position(name, columns)]
    except InputError as error:
        raise InputError(f"labels names an unknown column. {error} Give {_FORMS}.") from None


def _holder_of(named: Named, vocabularies: Sequence[Vocabulary]) -> str:
    """The column that has most of these keys. Ids of different things often coincide."""
    held = {
        name: _count_named(ValueNames({name: named}), name, vocabularies)
        for name in dict.fromkeys(v.name for v in vocabularies)
    }
    best, *others = sorted(held, key=lambda name: -held[name])
    fix = "Name its key column after the column that it is for, or give {column: labels}."
    if others and not held[best]:
        raise InputError(f"No key in labels is a value of {names.listing(list(held))}. {fix}")
    if others and held[others[0]] == held[best]:
        raise InputError(f"The keys in labels fit both {best!r} and {others[0]!r}. {fix}")
    if others and held[others[0]]:
        warn(
            f"labels is taken to be for {best!r}, though {others[0]!r} has some of its keys. {fix}"
        )
    return best


def _count_named(found: ValueNames, column: str, vocabularies: Sequence[Vocabulary]) -> int:
    own = (v.values for v in vocabularies if v.name == column)
    return max(sum(map(bool, found.find(column, values))) for values in own)
