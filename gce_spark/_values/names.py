"""Column names, matched as Spark matches them: exactly, or else ignoring case."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import chain, count
from typing import Any

from gce_spark.errors import InputError

_MOST_LISTED = 20


def position(name: str, available: Sequence[Any]) -> int:
    """Where `name` stands among a table's column labels."""
    name, labels = str(name), [str(label) for label in available]  # pandas allows any label.
    found = [i for i, label in enumerate(labels) if label == name] or [
        i for i, label in enumerate(labels) if label.lower() == name.lower()
    ]
    if len(found) > 1:
        raise InputError(f"The table has {len(found)} columns named {name!r}. Rename all but one.")
    if not found:
        raise InputError(
            f"There is no column {name!r}.{suggestion(name, labels)} "
            f"The columns are: {listing(labels)}."
        )
    return found[0]


def resolve(names: Iterable[str], available: Sequence[Any]) -> list[str]:
    """The table's own spelling of each name."""
    return [str(available[position(name, available)]) for name in names]


def repeated(names: Iterable[str]) -> str | None:
    """The first name that has come before, ignoring case."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            return name
        seen.add(name.lower())
    return None


def distinct(names: Iterable[str]) -> list[str]:
    """A name that has come before, ignoring case, gets the ending __2, __3 and so on."""
    found: dict[str, str] = {}
    for name in names:
        tries = chain([name], (f"{name}__{n}" for n in count(2)))
        free = next(own for own in tries if own.lower() not in found)
        found[free.lower()] = free
    return list(found.values())


def suggestion(word: str, choices: Iterable[str]) -> str:
    by_lower = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def listing(names: Sequence[str]) -> str:
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def escape_substitution(sql: str) -> str:
    """Spark puts a setting in place of `${x}`, and does not read again what it has put there."""
    return sql.replace("${", "$${gce_spark.nothing}{")
