"""What the page shows, as plain numbers and text. Only the most frequent values are drawn."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gce_spark._features.vectors.serving import matrices_of
from gce_spark._learn.sketch import prominent_nodes
from gce_spark._model.block import unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._values.value_names import ShownValue, ValueNames, shorten

MAP_WIDTH, MAP_HEIGHT = 560, 380
_POINTS_IN_ALL = 6_000
_CANDIDATES = 20_000
_LABELS, _LABEL_LENGTH = 40, 18
_LISTED, _NEIGHBOURS = 10, 4
_MEMBERS = 24


class Node(NamedTuple):
    column: str
    value: ShownValue
    rows: int
    group: int


class Point(NamedTuple):
    node: Node
    x: float
    y: float
    radius: float
    label: str
    label_x: float


@dataclass(frozen=True)
class ColumnView:
    name: str
    nodes: int
    width: int
    points: list[Point]
    searched: int
    neighbours: list[tuple[Node, list[tuple[Node, float]]]]


def column_view(model: ModelRecord, column: int, value_names: ValueNames) -> ColumnView:
    vocabulary, matrix = model.vocabularies[column], matrices_of(model)[column]
    frequent = np.argsort(-vocabulary.counts, kind="stable")[:_CANDIDATES]
    start, directions = model.offsets[column], unit_rows(matrix[frequent])
    drawn = frequent[: np.clip(_POINTS_IN_ALL // len(model.columns), _LISTED, 500)]
    nodes = _nodes(model, start + drawn, value_names)
    similarity = directions[:_LISTED] @ directions.T
    neighbours = []
    for at, row in enumerate(similarity):
        order = np.argsort(-row, kind="stable")
        nearest = order[order != at][:_NEIGHBOURS]
        others = _nodes(model, start + frequent[nearest], value_names)
        found = zip(others, row[nearest].tolist(), strict=True)
        neighbours.append((nodes[at], list(found)))
    points = _points(nodes, _plane(directions[: len(drawn)]))
    return ColumnView(
        vocabulary.name, len(vocabulary), matrix.shape[1], points, len(frequent), neighbours
    )


def heat_map(
    model: ModelRecord, value_names: ValueNames
) -> tuple[list[Node], list[tuple[int, int, int, float]]]:
    """Prominent nodes in order of super-node, and cells of (row, column, count, shade)."""
    chosen = np.intersect1d(prominent_nodes(model.vocabularies), model.edges.first)
    chosen = chosen[np.argsort(model.super_nodes[chosen], kind="stable")]
    place = np.full(model.offsets[-1], -1)
    place[chosen] = np.arange(len(chosen))
    rows, columns = place[model.edges.first], place[model.edges.second]
    inside = (rows >= 0) & (columns >= 0)
    counts = model.edges.counts[inside]
    shades = np.log1p(counts) / np.log1p(counts.max(initial=1))
    fields = (rows[inside], columns[inside], counts, shades.round(2))
    cells = list(zip(*(field.tolist() for field in fields), strict=True))
    return _nodes(model, chosen, value_names), cells


def super_nodes(model: ModelRecord, value_names: ValueNames) -> list[tuple[int, int, list[Node]]]:
    """For each super-node, largest first: its number, its size and its most frequent members."""
    counts = np.concatenate([vocabulary.counts for vocabulary in model.vocabularies])
    order = np.argsort(-counts, kind="stable")
    groups = model.super_nodes[order]
    sizes = np.bincount(groups[groups >= 0])
    return [
        (group, int(sizes[group]), _nodes(model, order[groups == group][:_MEMBERS], value_names))
        for group in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    ]


def loss_curve(losses: list[float], width: int, height: int) -> str:
    """The points of an SVG polyline."""
    x, y = np.linspace(0, width, len(losses)), height * (1 - _stretch(np.array(losses)))
    return " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))


def _nodes(model: ModelRecord, numbers: NDArray[Any], value_names: ValueNames) -> list[Node]:
    columns, nodes = np.searchsorted(model.offsets, numbers, side="right") - 1, []
    for column, number in zip(columns, numbers, strict=True):
        v, at = model.vocabularies[column], int(number - model.offsets[column])
        group = int(model.super_nodes[number])
        nodes.append(Node(v.name, value_names.show(v, at), int(v.counts[at]), group))
    return nodes


def _plane(vectors: NDArray[Any]) -> NDArray[Any]:
    """The first two principal components, each stretched over 0 to 1."""
    centred = np.pad(vectors - vectors.mean(axis=0), [(0, 0), (0, 1)]).astype(np.float64)
    axes = np.linalg.eigh(centred.T @ centred)[1][:, :-3:-1]
    return _stretch((centred @ axes).round(6))


def _stretch(values: NDArray[Any]) -> NDArray[Any]:
    span = np.ptp(values, axis=0)
    return np.where(span > 0, (values - values.min(axis=0)) / np.where(span > 0, span, 1), 0.5)


def _points(nodes: list[Node], plane: NDArray[Any]) -> list[Point]:
    """The most frequent get a label, where there is room for one."""
    points: list[Point] = []
    boxes: list[tuple[float, float, float]] = []
    for node, (across, down) in zip(nodes, plane.tolist(), strict=True):
        x, y = 45 + across * (MAP_WIDTH - 90), 28 + down * (MAP_HEIGHT - 44)
        label = shorten(node.value.text, _LABEL_LENGTH)
        half = 3.4 * len(label) + 3
        middle = min(max(x, half), MAP_WIDTH - half)  # A long name must not leave the map.
        crowded = any(abs(middle - a) < half + other and abs(y - b) < 13 for a, b, other in boxes)
        if crowded or len(boxes) >= _LABELS:
            label = ""
        else:
            boxes.append((middle, y, half))
        radius = 2.5 + 5 * (node.rows / nodes[0].rows) ** 0.5 * min(1, 8 / len(nodes) ** 0.5)
        points.append(
            Point(node, round(x, 1), round(y, 1), round(radius, 1), label, round(middle, 1))
        )
    return points
