"""Vectors as a family. Their aggregate is the counts' own pairs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Description, Extension, Family, Finding, Findings
from gce_spark._features.vectors import views
from gce_spark._features.vectors.drift import compare_cooccurrence, list_broken_values
from gce_spark._features.vectors.growth import ColumnGrowth, bound_pending, column_growth
from gce_spark._features.vectors.placement import Contexts, place_values
from gce_spark._features.vectors.serving import FoldedVectors, build_part, vectors_of
from gce_spark._learn.training import train_vectors
from gce_spark._learn.training_io import Start, TrainingInput
from gce_spark._model.block import Matrix
from gce_spark._model.record import NOTHING_PENDING, ModelRecord
from gce_spark._options.groups import Drifting
from gce_spark._values.hashing import FOLDS
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import check_size, offsets_of, renumbering
from gce_spark.errors import SettingsError


class VectorsFamily(Family):
    name = title = "vectors"
    uses_pairs = True

    def fit(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        result = train_vectors(inputs)
        if result.super_nodes is not None:
            model = replace(model, super_nodes=result.super_nodes)
        others = [np.stack(fits, axis=1) for fits in zip(*result.out_of_fold, strict=True)]
        record = result.record | ({"numbering": n.stored()} if (n := inputs.numbering) else {})
        return model.with_part(
            self.name,
            build_part(model.vocabularies, result.matrices, others),
            {"settings": model.info["settings"] | result.settings, "training": record},
        )

    def extend(self, model: ModelRecord, extension: Extension) -> ModelRecord:
        base, counts, settings = extension.base, extension.counts, extension.settings
        if len(base.columns) < 2 and "group_by" not in base.info["settings"]:
            raise SettingsError("This model's values form no pairs to extend it by. Fit anew.")
        if not counts.has_pairs:  # Only labels have come, or rows have gone.
            return model
        pending = base.pending or itertools.repeat(NOTHING_PENDING)
        columns = zip(base.vocabularies, counts.vocabularies, pending, strict=False)
        growths = [column_growth(*column, adds=extension.is_new) for column in columns]
        contexts, anchor = Contexts(base, counts, growths), settings.anchor
        placed = (
            place_values(contexts, at, growth, growth.frequent(settings.limits.min_count), anchor)
            for at, growth in enumerate(growths)
        )
        fresh, matrices = zip(*placed, strict=True)
        is_related = extension.is_new and any((growth.known >= 0).any() for growth in growths)
        if not (anchor < 1 or is_related or any(map(len, fresh))):
            return model
        grown = tuple(map(ColumnGrowth.grown, growths, fresh))
        offsets = offsets_of(grown)
        check_size(offsets[-1])
        moved = np.concatenate(
            [offsets[at] + renumbering(v, grown[at]) for at, v in enumerate(base.vocabularies)]
        )
        super_nodes = np.full(offsets[-1], -1, np.int32)
        super_nodes[moved] = base.super_nodes
        met = map(contexts.edges, range(len(growths)))
        model = replace(
            model,
            vocabularies=grown,
            super_nodes=super_nodes,
            edges=Pairs.of(moved[base.edges.first], moved[base.edges.second], base.edges.counts),
            pending=bound_pending(
                list(map(ColumnGrowth.still_pending, growths, fresh, met)), moved
            ),
        )
        others = list(_grow_folds(base, model, matrices))
        return model.with_part(self.name, build_part(grown, matrices, others))

    def check_drift(self, model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Findings:
        evidence, landmarks = compare_cooccurrence(model, counts)
        broken = evidence.broken(limits.min_pairs)
        held = evidence.scores(range(len(model.columns)))[0].tolist()
        found = [
            Finding(at, "refit", f"only {held[at]:.0%} of the values' co-occurrences still hold")
            for at in broken
        ]
        tables = [list_broken_values(model, landmarks, at) for at in broken if landmarks]
        return Findings(found, {"pairs": held}, needs_refit=True, value_tables=tables)

    def describe(self, info: Any) -> Description:
        settings, training = info["settings"], info["training"]
        facts = {"method": f"{settings['method']}, dim {settings['dim']}, seed {settings['seed']}"}
        if "reconstruction" in training:
            facts["reconstruction"] = f"{training['reconstruction']:.1%} of the centred graph"
        return Description(facts)

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        return "_features/vectors/section.html", {
            "columns": [
                views.column_view(model, at, value_names) for at in range(len(model.columns))
            ],
            "heat_map": views.heat_map(model, value_names),
            "super_nodes": views.super_nodes(model, value_names),
            "losses": model.info["training"].get("losses", []),
            "views": views,
        }


def _grow_folds(
    base: ModelRecord, model: ModelRecord, matrices: Sequence[Matrix]
) -> Iterator[Matrix]:
    """A new value has been placed without labels, so every fold gets its one vector."""
    for at, block in enumerate(base.parts["vectors"].blocks):
        if isinstance(block, FoldedVectors):
            grown = np.repeat(matrices[at][:, None], FOLDS, axis=1)
            moved = renumbering(base.vocabularies[at], model.vocabularies[at])
            grown[[*moved, -1]] = block.out_of_fold
            yield grown


def start_from(model: ModelRecord) -> Start:
    return Start(model.id, partial(vectors_of, model))
