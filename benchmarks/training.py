"""Training, without Spark: against a dense DiffPool autoencoder, or on a very large graph."""

from __future__ import annotations

import argparse
import resource
from functools import partial
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch
from torch import Tensor, nn

import gce_spark as gce
from benchmarks.measuring import hardware, median
from gce_spark._api.counts import counts_record
from gce_spark._counts.pairs import Pairs, sum_pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._learn import memory
from gce_spark._learn.devices import pick_device
from gce_spark._learn.graph.weights import build_graph
from gce_spark._options.groups import Training
from gce_spark._values.vocabulary import Vocabulary

_COLUMNS = 4
_EPOCHS = 50
_HIDDEN, _CLUSTERS = 64, 30


def synthetic_counts(values: int, edges: int) -> gce.Counts:
    """A random graph over four columns, in which low-numbered values are the frequent ones."""
    random, size = np.random.default_rng(0), values // _COLUMNS
    blocks = [(a, b) for a in range(_COLUMNS) for b in range(a + 1, _COLUMNS)]
    each, parts = edges // len(blocks), []
    for a, b in blocks:
        first, second = (size * random.random((2, 2 * each)) ** 2).astype(np.int64)
        block = sum_pairs(
            [Pairs.of(a * size + first, b * size + second, random.zipf(2.0, 2 * each))]
        )
        parts.append(block.take(random.permutation(block.size)[:each]))
    pairs = sum_pairs(parts.pop() for _ in blocks)
    own = 1 + sum(np.bincount(end, pairs.counts, values) for end in (pairs.first, pairs.second))
    keys = pa.array(np.arange(size)).cast(pa.large_string())
    vocabularies = [
        Vocabulary(f"c{at}", keys, counts.astype(np.int64))
        for at, counts in enumerate(np.split(own, _COLUMNS))
    ]
    return gce.Counts(
        CountsRecord(
            tuple(vocabularies),
            pairs,
            int(vocabularies[0].counts.sum()),
            {"settings": {}, "source": None},
        )
    )


class DenseAutoencoder(nn.Module):
    """The paper's shape in PyTorch Geometric: GCNs, DiffPool, and a decoder of 64·N² weights."""

    def __init__(self, nodes: int) -> None:
        from torch_geometric.nn import DenseGCNConv

        super().__init__()
        self.first, self.second = DenseGCNConv(nodes, _HIDDEN), DenseGCNConv(_HIDDEN, _HIDDEN)
        self.assign, self.pooled = DenseGCNConv(_HIDDEN, _CLUSTERS), DenseGCNConv(_HIDDEN, _HIDDEN)
        self.decoder = nn.Linear(_HIDDEN, nodes * nodes)

    def forward(self, features: Tensor, adjacency: Tensor) -> Tensor:
        from torch_geometric.nn import dense_diff_pool

        hidden = self.second(self.first(features, adjacency).relu(), adjacency).relu()
        pooled, coarse, _, _ = dense_diff_pool(hidden, adjacency, self.assign(hidden, adjacency))
        return self.decoder(self.pooled(pooled, coarse).relu().mean(dim=1)).view_as(adjacency)


def against_dense(counts: gce.Counts, device: torch.device) -> None:
    graph = build_graph(counts_record(counts), "row", diagonal=0)
    adjacency = torch.from_numpy(graph.matrix.toarray())[None].to(device)
    features = torch.eye(graph.nodes, device=device)[None]
    network = DenseAutoencoder(graph.nodes).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 0.005)

    def dense(epochs: int) -> None:
        for _ in range(epochs):
            optimiser.zero_grad()
            loss = (network(features, adjacency) - adjacency).square().sum()
            loss.backward()
            optimiser.step()
            loss.item()

    ours = partial(
        gce.train, counts, epochs=_EPOCHS, loss="reconstruction", device=device.type, quiet=True
    )
    ours()
    dense(1)
    sparse_seconds = median(f"gce.train, {_EPOCHS} epochs, start and output too", ours, 5)
    dense_seconds = median(f"dense autoencoder, {_EPOCHS} epochs", partial(dense, _EPOCHS), 1)
    print(f"times faster: {dense_seconds / sparse_seconds:.0f}")


def alone(counts: gce.Counts, device: torch.device, epochs: int | None, loss: Any) -> None:
    torch.optim.Adam([torch.zeros(1)])  # It imports much, whatever the graph's size.
    before = psutil.Process().memory_info().rss
    median("gce.train", partial(gce.train, counts, epochs=epochs, loss=loss, device=device.type), 1)
    nodes, on_gpu = sum(counts.sizes.values()), device.type == "cuda"
    host, gpu = memory.estimate(nodes, counts.n_pairs, _HIDDEN, Training(loss=loss), on_gpu)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"peak memory {peak / 1e9:.2f} GB")
    print(f"training added {(peak - before) / 1e9:.2f} GB, estimated {host / 1e9:.2f} GB")
    if on_gpu:
        used = torch.cuda.max_memory_allocated()
        print(f"GPU peak {used / 1e9:.2f} GB, estimated {gpu / 1e9:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--values", type=int, default=1_000, help="over 2,000 skips the dense peer")
    parser.add_argument("--edges", type=int, help="24 for each value, by default")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--loss", choices=["smoothed", "likelihood", "reconstruction"])
    options = parser.parse_args()
    device = pick_device(options.device)
    counts = synthetic_counts(options.values, options.edges or 24 * options.values)
    print(f"{hardware()}, {device}\n{counts}")
    if options.values <= 2_000:
        against_dense(counts, device)
    else:
        alone(counts, device, options.epochs, options.loss)


if __name__ == "__main__":
    main()
