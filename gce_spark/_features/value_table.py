"""A few values with their figures: what the drift page shows behind a verdict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gce_spark._values.vocabulary import Vocabulary

LISTED = 8


class ValueRef(NamedTuple):
    """The page gives it its name."""

    vocabulary: Vocabulary
    node: int


class ValueTable(NamedTuple):
    column: int
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[ValueRef | str]]
    note: str = ""
