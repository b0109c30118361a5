"""A model's affinity features: their blocks, their folds, and the label sums behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import run_starts
from gce_spark._features.affinity.sums import AffinitySums, PairSums, read_affinity_sums
from gce_spark._features.statistics.block import Statistics
from gce_spark._features.statistics.folds import (
    check_fits_rows,
    check_told,
    folds_of_model,
    has_all_rows,
)
from gce_spark._features.statistics.sums import CrossSums, combination_codes
from gce_spark._model.block import Batch, Block, Matrix, list_array, matrix_of, stem_of
from gce_spark._model.lookup import Folds
from gce_spark._model.part import ExportShape, Part, RowsSeen, export_combinations, move_cross
from gce_spark._model.record import ModelRecord
from gce_spark._values.classes import describe_label
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross

# Each block holds a fit without each fold, and last the fit of all rows.
ALL_FOLDS, FITS = FOLDS, FOLDS + 1
_PRODUCTS_AT_ONCE = 1 << 17

GAIN = (
    "Gain is the share of the label's variance that a pair's cross-fitted affinity explains beyond "
    "the biases of its two values, and beyond the pair's own rate if the model has that."
)
NO_PAIR = "No pair's affinity lowers the out-of-fold error, so each column has only its effect."

_MOST_ENTRIES = 1_000_000  # of one pair: the check is sent to executors


def _fits_of(batch: Batch) -> NDArray[np.int64]:
    return np.full(batch.rows, ALL_FOLDS) if batch.folds is None else batch.folds


def _name_outputs(stem: str, outputs: int) -> list[str]:
    return [stem] if outputs == 1 else [f"{stem}_{at}" for at in range(outputs)]


@dataclass(frozen=True, eq=False)
class Effects:
    """How far each of a column's values moves the label from its mean."""

    kind: ClassVar[str] = "effects"

    name: str
    columns: tuple[int, ...]
    table: Matrix  # [nodes and unseen, fits, outputs]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [self.table]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        return _name_outputs(f"{columns[self.columns[0]]}_effect", self.table.shape[2])

    def find(self, batch: Batch) -> tuple[Matrix, NDArray[Any]]:
        places = batch.nodes[self.columns[0]].astype(np.int64) * FITS + _fits_of(batch)
        return self.table.reshape(-1, self.table.shape[2]), places

    @classmethod
    def for_one_row(cls, blocks: Sequence[Effects]) -> Callable[[list[int]], Matrix]:
        tables = [(block.table[:, ALL_FOLDS], block.columns[0]) for block in blocks]
        return lambda nodes: np.concatenate([table[nodes[at]] for table, at in tables])

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        return {}, pa.table({"effects": list_array(self.table.reshape(len(self.table), -1))})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Effects:
        table = matrix_of(rows["effects"]).reshape(len(rows), FITS, -1)
        return cls(entry["name"], tuple(entry["columns"]), table)


class Side(NamedTuple):
    """One column of a pair. A rare or unseen value has zeros."""

    vectors: Matrix  # [nodes and unseen, dimensions], of length 1
    # [nodes and unseen, fits, outputs, a bias and then the other side's dimensions]
    weights: Matrix


@dataclass(frozen=True, eq=False)
class Affinity:
    """A pair's floats are computed from its two values, so an unseen combination has them too."""

    kind: ClassVar[str] = "affinity"

    name: str
    columns: tuple[int, ...]
    sides: tuple[Side, Side]

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return [np.array(self.columns, np.int64), *self.sides[0], *self.sides[1]]

    @property
    def outputs(self) -> int:
        return self.sides[0].weights.shape[2]

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        there, back = stem_of(self.columns, columns), stem_of(self.columns[::-1], columns)
        stems = f"{there}_bias", f"{there}_affinity", f"{back}_affinity"
        return [name for stem in stems for name in _name_outputs(stem, self.outputs)]

    def find(self, batch: Batch) -> tuple[Matrix, None]:
        (a, b), fits = (batch.nodes[at] for at in self.columns), _fits_of(batch)
        found = np.empty((batch.rows, 3 * self.outputs), np.float32)
        step = max(1, _PRODUCTS_AT_ONCE // self.sides[0].weights[0, 0].size)
        for start in range(0, batch.rows, step):
            rows = slice(start, start + step)
            found[rows] = self.compute(a[rows], b[rows], fits[rows])
        return found, None

    @classmethod
    def for_one_row(cls, blocks: Sequence[Affinity]) -> Callable[[list[int]], Matrix]:
        return lambda nodes: np.concatenate(
            [b.compute(nodes[b.columns[0]], nodes[b.columns[1]], ALL_FOLDS) for b in blocks]
        )

    def compute(self, a: Any, b: Any, fits: Any) -> Matrix:
        """The floats of arrays of nodes, or of one row's."""
        first, second = self.sides
        u, v = first.weights[a, fits], second.weights[b, fits]
        parts = u[..., 0] + v[..., 0], _dot(u, second.vectors[b]), _dot(v, first.vectors[a])
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def served_rows(self, side: int) -> Matrix:
        """For each node and unseen: its vector, and then each output's weights."""
        vectors, weights = self.sides[side]
        return np.hstack([vectors, weights[:, ALL_FOLDS].reshape(len(vectors), -1)])

    def formulas(self, entry: Callable[[int, int], str]) -> list[str]:
        """`compute` as SQL, given that for an entry of a side's `served_rows`."""
        dims = [side.vectors.shape[1] for side in self.sides]

        def weight(side: int, output: int, at: int) -> str:
            return entry(side, dims[side] + output * (1 + dims[1 - side]) + at)

        def dot(side: int, output: int) -> str:
            terms = range(dims[1 - side])
            return " + ".join(
                f"{weight(side, output, 1 + d)} * {entry(1 - side, d)}" for d in terms
            )

        outputs = range(self.outputs)
        biases = [f"{weight(0, output, 0)} + {weight(1, output, 0)}" for output in outputs]
        return biases + [dot(side, output) for side in (0, 1) for output in outputs]

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        parts = (
            pa.table({"vector": list_array(z), "weights": list_array(w.reshape(len(w), -1))})
            for z, w in self.sides
        )
        entry = {"sizes": [len(side.vectors) for side in self.sides], "outputs": self.outputs}
        return entry, pa.concat_tables(parts)

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Affinity:
        first, second = (
            Side(
                matrix_of(part["vector"]),
                matrix_of(part["weights"]).reshape(len(part), FITS, entry["outputs"], -1),
            )
            for part in (rows[: entry["sizes"][0]], rows[entry["sizes"][0] :])
        )
        return cls(entry["name"], tuple(entry["columns"]), (first, second))


def _dot(weights: Matrix, vectors: Matrix) -> NDArray[np.float64]:
    """Exact products, added from left to right: the same bits for one row, many rows and SQL."""
    products = np.multiply(weights[..., 1:], vectors[..., None, :], dtype=np.float64)
    return np.add.accumulate(products, axis=-1)[..., -1]


class AffinityPart(Part):
    family = "affinity"
    block_types = (Effects, Affinity)
    cross_fits = True
    read_aggregate = staticmethod(read_affinity_sums)

    @property
    def pair_blocks(self) -> list[Affinity]:
        return [block for block in self.blocks if isinstance(block, Affinity)]

    def blocks_among(self, chosen: Sequence[int]) -> tuple[Any, ...]:
        kept = super().blocks_among(chosen)
        effects = sorted(kept[: len(chosen)], key=lambda block: block.columns)
        return (*effects, *kept[len(chosen) :])

    def select(self, chosen: Sequence[int], selection: ModelRecord) -> ModelRecord:
        sums: AffinitySums = self.aggregate
        spec, info = sums.target_spec, selection.info["affinity"]
        sums = replace(
            sums,
            target_spec=replace(spec, groups=spec.groups[: len(chosen) + 1]),
            groups=(sums.groups[0], *(sums.groups[1 + at] for at in chosen)),
            pairs={move_cross(p, chosen): e for p, e in sums.pairs.items() if {*p} <= {*chosen}},
        )
        described = [p for p in info["pairs"] if set(p["columns"]) <= set(selection.columns)]
        part = AffinityPart(self.blocks_among(chosen), sums)
        return selection.with_part(part, {"affinity": info | {"pairs": described}})

    def export(self, model: ModelRecord, options: ExportShape) -> Iterator[pa.Table]:
        """A pair has rows for the values of each side, and the join multiplies them."""
        for block in self.blocks:
            for side, (name, (column,)) in enumerate(self.exported_lookups(block)):
                is_pair, v = isinstance(block, Affinity), model.vocabularies[column]
                floats = block.served_rows(side) if is_pair else block.table[:, ALL_FOLDS]
                keys, counts = v.keys[: v.rare], v.counts[: v.rare]
                yield export_combinations(name, [keys], counts, floats[: v.rare + 1])

    def exported_lookups(self, block: Block) -> list[tuple[str, Cross]]:
        if not isinstance(block, Affinity):
            return super().exported_lookups(block)
        return [(f"{block.name}:{side + 1}", (at,)) for side, at in enumerate(block.columns)]

    def join_formulas(self, block: Block, entry: Callable[[int, int], str]) -> list[str] | None:
        return block.formulas(entry) if isinstance(block, Affinity) else None

    def facts(self, model: ModelRecord) -> dict[str, str]:
        spec, by = self.aggregate.target_spec, self.aggregate.folded_by
        return {"label": f"{describe_label(spec.label, spec.classes)}, folded by {by}"}

    def describe(self, model: ModelRecord) -> list[str]:
        table = gains(model)
        return [f"{table.to_string(index=False)}\n{GAIN}" if len(table) else why_no_pair(model)]

    def folds(self, model: ModelRecord) -> Folds:
        return build_folds(model, self.aggregate)

    def check_encoding(
        self, model: ModelRecord, cross_fit: bool | None, source: dict[str, Any] | None
    ) -> None:
        if "statistics" not in model.parts:  # Which has the same rows, and has checked them.
            check_told(model, self.aggregate, cross_fit, source, self.family)

    def check_encoded(self, model: ModelRecord, cross_fit: bool | None, seen: RowsSeen) -> None:
        if "statistics" not in model.parts:
            check_fits_rows(model, self.aggregate, cross_fit, seen)


def why_no_pair(model: ModelRecord) -> str:
    return "This selection has no pair with affinity." if model.whole_id != model.id else NO_PAIR


def gains(model: ModelRecord) -> pd.DataFrame:
    """The pairs of a model's affinity, the strongest first."""
    return pd.DataFrame(
        {"affinity pair": " * ".join(pair["columns"]), "gain": f"{pair['gain']:.2%}"}
        for pair in sorted(model.info["affinity"]["pairs"], key=lambda pair: -pair["gain"])
    )


def build_folds(model: ModelRecord, sums: AffinitySums) -> Folds:
    spec, blocks = sums.target_spec, []
    checked = replace(
        sums,
        target_spec=replace(spec, groups=(*spec.groups, *sums.pairs)),
        groups=(*sums.groups, *map(_combine, sums.pairs.values())),
        floor=1 + any(len(entries.rows) > _MOST_ENTRIES for entries in sums.pairs.values()),
    )
    no_floats = np.zeros((0, 0), np.float32)
    for cross, own in zip(checked.target_spec.groups[1:], checked.groups[1:], strict=True):
        sizes = tuple(len(model.vocabularies[at]) + 1 for at in cross)
        codes = combination_codes(list(own.nodes.T), sizes)
        blocks.append(Statistics("", cross, sizes, codes, no_floats, no_floats))
    is_complete = has_all_rows(model, sums)
    return folds_of_model(checked, blocks, model.vocabularies, is_complete=is_complete)


def _combine(entries: PairSums) -> CrossSums:
    """The rows in each fold of the combinations that end within the first entries."""
    part = entries.take(slice(_MOST_ENTRIES + 1))
    starts = run_starts(part.first.astype(np.int64) << 32 | part.second)
    if len(entries.rows) > _MOST_ENTRIES:
        part, starts = part.take(slice(starts[-1])), starts[:-1]
    places = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(part.rows)))
    by_fold = np.bincount(places * (FOLDS + 1) + part.folds, part.rows, len(starts) * (FOLDS + 1))
    rows, sums = by_fold.reshape(-1, FOLDS + 1), np.zeros((len(starts), FOLDS, 1))
    sums[:, :, 0] = rows[:, :FOLDS]
    nodes = np.column_stack([part.first[starts], part.second[starts]])
    return CrossSums(nodes, rows.sum(axis=1).astype(np.int64), sums, np.zeros(len(starts)))
