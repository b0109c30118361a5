"""A block: a lookup from one to three of a row's cells to some of its floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]


class Batch(NamedTuple):
    """Rows to encode."""

    nodes: Sequence[NDArray[np.int32]]  # for each of the model's columns, each row's node


class Block(Protocol):
    kind: ClassVar[str]

    @property
    def name(self) -> str:
        """Its key in `Model.slices`, and its output column under layout `columns`."""

    @property
    def feature_names(self) -> list[str]:
        """One for each of its floats."""

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """What the model's id is a hash of."""

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        """A table of floats, and each row's place in it."""

    def find_one(self, nodes: Sequence[int]) -> Matrix:
        """The floats of a single row, where building arrays would cost more than the lookup."""
