"""A model's affinity features, and the label sums behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from gce_spark._features.affinity.blocks import ALL_FOLDS, Affinity, Effects
from gce_spark._features.affinity.folds import build_folds
from gce_spark._features.affinity.sums import AffinitySums, read_affinity_sums
from gce_spark._features.statistics.cross_fitting import check_fits_rows, check_told
from gce_spark._model.block import Block
from gce_spark._model.folds import Folds
from gce_spark._model.part import Part, RowsSeen, export_combinations, move_cross
from gce_spark._model.record import ModelRecord
from gce_spark._values.classes import describe_label
from gce_spark._values.vocabulary import Cross

if TYPE_CHECKING:
    from gce_spark._options.groups import LookupTable

GAIN = (
    "Gain is the share of the label's variance that a pair's cross-fitted affinity explains beyond "
    "the biases of its two values, and beyond the pair's own rate if the model has that."
)
NO_PAIR = "No pair's affinity lowers the out-of-fold error, so each column has only its effect."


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

    def export(self, model: ModelRecord, options: LookupTable) -> Iterator[pa.Table]:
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
