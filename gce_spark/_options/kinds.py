"""The kinds of value that options take, among them the methods, and how each is read from text."""

from __future__ import annotations

import csv
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from gce_spark._model.record import FAMILIES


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

# To add a method, write its learner and add its line here.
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


def split(value: Any) -> Any:
    """Read `a,b` as a list. Quotes protect a comma."""
    if isinstance(value, str):
        return [item.strip() for item in next(csv.reader([value], skipinitialspace=True), [])]
    if isinstance(value, Mapping):
        return value
    items = value if hasattr(value, "__iter__") else [value]
    return [item.item() if isinstance(item, np.generic) else item for item in items]


def assignments(value: Any) -> Any:
    """Read `8,sku=32` as {"*": 8, "sku": 32}."""
    if isinstance(value, str) and "=" in value:
        parts = (item.rpartition("=") for item in split(value))
        return {name.strip() or "*": number for name, _, number in parts}
    return value


def crossings(value: Any, mark: str = "*") -> Any:
    """Read `a*b,a*c` as [["a", "b"], ["a", "c"]]."""
    items = [] if isinstance(value, str) and value == "none" else split(value)
    return [[n.strip() for n in g.split(mark)] if isinstance(g, str) else split(g) for g in items]


def pairings(value: Any) -> Any:
    return crossings(value, ":")


def tables_by_name(value: Any) -> Any:
    """Read `a=x` and `["a=x", "b=y"]` as mappings. A path may hold a comma."""
    items = [value] if isinstance(value, str) else value
    if isinstance(items, list) and all(isinstance(own, str) and "=" in own for own in items):
        return dict(own.split("=", 1) for own in items)
    if not isinstance(value, Mapping):
        raise ValueError("give each a name, as NAME=TABLE, or in Python as {name: frame}")
    return value


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _one_of(registry: Mapping[str, Any], name: str) -> str:
    if name not in registry:
        raise ValueError(f"give one of {', '.join(map(repr, registry))}")
    return name


class Choices(tuple[str, ...]):
    """What `--help` offers for an option whose values come from a registry."""


Names = Annotated[list[str], BeforeValidator(split)]
Path = Annotated[str, BeforeValidator(_path), Field(min_length=1)]
MOST_DIMENSIONS = 1_024
Dim = Annotated[int, Field(ge=1, le=MOST_DIMENSIONS)]
MethodName = Annotated[str, AfterValidator(partial(_one_of, METHODS)), Choices(tuple(METHODS))]
Classifier = Literal["linear", "lightgbm", "catboost"]
Bins = Annotated[int, Field(ge=2, le=10_000)]
Feature = Annotated[str, AfterValidator(partial(_one_of, FAMILIES)), Choices(tuple(FAMILIES))]
Members = Annotated[list[str], Field(min_length=1, max_length=3)]
Pair = Annotated[list[str], Field(min_length=2, max_length=2)]
LogName = Annotated[str, Field(pattern=r"^\w+$")]
