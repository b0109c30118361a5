"""The names that `labels` gives to values, and a value as people are shown it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import pyarrow as pa

from gce_spark._values.keys import Key, as_list, usual_spelling, usual_spellings
from gce_spark._values.vocabulary import Vocabulary

_LONGEST = 120


class ShownValue(NamedTuple):
    text: str  # its name, or else its key, or else the kind of node
    key: str = ""  # if it has a name, since two values may share one
    is_value: bool = True

    @property
    def caption(self) -> str:
        return f"{self.text} ({self.key})" if self.key else self.text


class ValueNames:
    """A key finds its name as a cell finds its node: exactly, or else under another spelling."""

    def __init__(self, by_column: Mapping[str, Mapping[Key, str]]) -> None:
        self._by_column = {
            column: {**dict(zip(usual_spellings(list(own)), own.values(), strict=True)), **own}
            for column, own in by_column.items()
        }

    def __contains__(self, column: str) -> bool:
        return column in self._by_column

    def find(self, column: str, keys: pa.Array | list[Key]) -> list[str | None]:
        """The name of each key, or None."""
        own, listed = self._by_column.get(column, {}), _listed(keys)
        return [
            own.get(key) or own.get(usual)
            for key, usual in zip(listed, usual_spellings(listed), strict=True)
        ]

    def show_key(self, column: str, key: Key) -> ShownValue:
        if key is None:
            return ShownValue("missing", is_value=False)
        own = self._by_column.get(column, {})
        name = own.get(key) or own.get(usual_spelling(key))
        return ShownValue(name[:_LONGEST], key[:_LONGEST]) if name else ShownValue(key[:_LONGEST])

    def show(self, vocabulary: Vocabulary, node: int) -> ShownValue:
        if node < len(vocabulary.values):
            return self.show_key(vocabulary.name, vocabulary.values[node].as_py())
        return ShownValue("missing" if node == vocabulary.missing else "rare", is_value=False)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 1].rstrip()}…"


def _listed(keys: pa.Array | list[Key]) -> list[Key]:
    return keys if isinstance(keys, list) else as_list(keys)
