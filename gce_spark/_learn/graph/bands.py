"""Products with a sparse matrix, a band of rows at a time, so that no whole result need exist."""

from __future__ import annotations

from collections.abc import Iterator

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# On a CPU, a band's temporary arrays stay in the cache. A GPU needs more work for each launch.
_CPU_ROWS, _GPU_ROWS = 4_096, 131_072


def bands_of(x: Tensor) -> list[slice]:
    return _cut(len(x), x.device)


class BandedMatrix:
    """A square matrix on a device. On a CPU it shares the memory of scipy's."""

    def __init__(self, matrix: sp.spmatrix, device: torch.device) -> None:
        rows = matrix.tocsr()
        self._bands: list[tuple[slice, list[Tensor]]] = []
        for band in _cut(rows.shape[0], device):
            starts = rows.indptr[band.start : band.stop + 1]
            entries = slice(starts[0], starts[-1])
            arrays = starts[:-1] - starts[0], rows.indices[entries], rows.data[entries]
            self._bands.append((band, [torch.from_numpy(array).to(device) for array in arrays]))

    def products(self, x: Tensor, weights: Tensor | None = None) -> Iterator[tuple[slice, Tensor]]:
        """Each band of MX, with the rows of X multiplied by `weights`.

        `embedding_bag` is this product, and is three times as fast on a CPU as torch's sparse one.
        """
        x = x.detach()
        for band, (starts, columns, values) in self._bands:
            scaled = values if weights is None else values * weights.index_select(0, columns)
            yield band, embedding_bag(columns, x, starts, mode="sum", per_sample_weights=scaled)

    def __matmul__(self, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        for band, product in self.products(x):
            out[band] = product
        return out


def _cut(size: int, device: torch.device) -> list[slice]:
    step = _CPU_ROWS if device.type == "cpu" else _GPU_ROWS
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]
