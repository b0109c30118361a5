"""What a lookup needs for floats that depend on a row's time, and not on its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from gce_spark._model.block import Matrix
from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key


class History(Protocol):
    @property
    def column(self) -> str:
        """The time, or else the column that holds the floats already."""

    @property
    def given_bytes(self) -> int:
        """In each cell of such a column, or else 0."""

    def floats(self, columns: Sequence[Cells], own: Cells, *, serving: bool) -> Matrix:
        """`own` are its column's raw cells. Only in `serving` may they be missing."""

    def for_one_row(self, keys: Sequence[Key], time: Any) -> Matrix: ...
