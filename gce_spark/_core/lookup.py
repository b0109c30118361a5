"""The one lookup behind `Model.lookup` and both Spark encoders."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gce_spark._core.cells import Cells, cell
from gce_spark._core.keys import key_of
from gce_spark._core.vocabulary import Ints, Vocabulary

Matrix = NDArray[np.float32]

_CACHE_BYTES = 1 << 19  # Output is filled in blocks that stay in the CPU's cache.


@dataclass(frozen=True, eq=False)
class Lookup:
    """For each column, a matrix with a row for each node and then the fallback vector."""

    vocabularies: tuple[Vocabulary, ...]
    matrices: tuple[Matrix, ...]

    @cached_property
    def slices(self) -> list[slice]:
        bounds = accumulate((matrix.shape[1] for matrix in self.matrices), initial=0)
        return [slice(start, stop) for start, stop in pairwise(bounds)]

    @property
    def width(self) -> int:
        return self.slices[-1].stop

    def encode(self, columns: Sequence[Cells]) -> Matrix:
        nodes = [v.nodes(cells) for v, cells in zip(self.vocabularies, columns, strict=True)]
        out = np.empty((len(nodes[0]), self.width), np.float32)
        step = max(256, _CACHE_BYTES // (4 * self.width))
        for start in range(0, len(out), step):
            rows = slice(start, start + step)
            for matrix, node, part in zip(self.matrices, nodes, self.slices, strict=True):
                out[rows, part] = matrix.take(node[rows], axis=0)
        return out

    def encode_one(self, row: Mapping[str, Any]) -> Matrix:
        """The same for one row, where building arrays would cost more than the lookup."""
        vectors = [
            matrix[v.index.get(key_of(cell(row, v.name), v.name), -1)]
            for v, matrix in zip(self.vocabularies, self.matrices, strict=True)
        ]
        return np.concatenate(vectors)[np.newaxis]


def coverage(vocabulary: Vocabulary, cells: Cells) -> Ints:
    """How many of the cells are missing, rare and unseen."""
    rows = np.bincount(cells.codes, minlength=len(cells.keys))
    nodes = vocabulary.find(cells.keys)
    missing = np.array([key is None for key in cells.keys], bool)
    unseen = (nodes == len(vocabulary)) & ~missing
    rare = (nodes == vocabulary.rare) & ~missing & ~unseen
    return np.array([rows[kind].sum() for kind in (missing, rare, unseen)], np.int64)
