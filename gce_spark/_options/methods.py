"""The registry of methods. To add one, write its learner and add its line here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Method:
    learner: str  # "module:function" under `_learn`, from TrainingInput to TrainingResult
    learns_from: Literal["counts", "rows"]
    needs: tuple[str, str] | None = None  # a module, and the extra that installs it
    takes: tuple[str, ...] = ()  # the training options that it heeds, beside dim, pad and seed
    supervised: bool = False
    pools: bool = False  # whether it has a soft assignment to give
    min_count: int = 1
    tables: int = 8  # arrays of nodes by hidden width that it holds at its peak

    @property
    def uses_torch(self) -> bool:
        return self.needs == _TORCH


_TORCH = ("torch", "train")
_GRAPH = ("normalization", "diagonal", "hidden", "memory_limit")
_STEPS = ("epochs", "learning_rate")
_NETWORK = (*_STEPS, "hidden", "batch_size", "device")

METHODS = {
    "diffpool": Method(
        "graph.learners:diffpool",
        "counts",
        _TORCH,
        takes=(*_GRAPH, *_NETWORK, "representation", "loss", "init"),
        pools=True,
        tables=21,
    ),
    "spectral": Method("graph.learners:spectral", "counts", takes=_GRAPH),
    "entity": Method(
        "entity.training:entity",
        "rows",
        _TORCH,
        takes=(*_NETWORK, "sample_rows"),
        supervised=True,
        # A value seen once or twice would learn its rows' labels, and leak them to the next model.
        min_count=5,
    ),
    "word2vec": Method(
        "skipgram:word2vec", "rows", ("gensim", "word2vec"), takes=(*_STEPS, "sample_rows")
    ),
    "node2vec": Method(
        "skipgram:node2vec",
        "counts",
        ("gensim", "node2vec"),
        takes=(*_STEPS, "walks", "walk_length", "memory_limit"),
    ),
}


def is_supervised(name: object) -> bool:
    """For the adapters, which are asked before their parameters are validated."""
    return any(name == known and method.supervised for known, method in METHODS.items())
