"""Vectors as a family. Their aggregate is the counts' own pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import (
    Extension,
    Family,
    Finding,
    Findings,
    NewRows,
    Request,
    Update,
)
from gce_spark._features.vectors import views
from gce_spark._features.vectors.drift import compare_cooccurrence, list_broken_values
from gce_spark._features.vectors.part import FoldedVectors, build_part, vectors_of
from gce_spark._features.vectors.placement import Contexts, place_values
from gce_spark._learn.training import train_vectors
from gce_spark._learn.training_io import Start, TrainingInput
from gce_spark._model.block import Matrix
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Drifting
from gce_spark._values.hashing import FOLDS
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import renumbering
from gce_spark.errors import SettingsError


class VectorsFamily(Family):
    name = title = "vectors"
    counts_plain_rows = False

    def aggregate(self, request: Request, counts: CountsRecord | None) -> CountsRecord:
        basket_spec = request.basket_spec
        found = request.frame.count(request.columns, request.settings, request.guard, basket_spec)
        return CountsRecord(
            tuple(found.vocabularies),
            found.pairs,
            found.rows,
            {},
            {},
            True,
            basket_spec,
            found.totals,
        )

    def finalize(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        result = train_vectors(inputs)
        if result.super_nodes is not None:
            model = replace(model, super_nodes=result.super_nodes)
        others = [np.stack(fits, axis=1) for fits in zip(*result.out_of_fold, strict=True)]
        record = result.record | ({"numbering": n.stored()} if (n := inputs.numbering) else {})
        return model.with_part(
            build_part(model.vocabularies, result.matrices, others),
            {"settings": model.info["settings"] | result.settings, "training": record},
        )

    def takes(self, model: ModelRecord, rows: NewRows, given: ForExtend) -> bool:
        if len(model.columns) < 2 and "group_by" not in model.info["settings"]:
            raise SettingsError("This model's values form no pairs to extend it by. Fit anew.")
        return True

    def asked_to_extend(self, given: ForExtend) -> str | None:
        return "anchor" if given.anchor < 1 else None

    def extend(self, extension: Extension) -> Update:
        growths, anchor = extension.growths, extension.settings.anchor
        contexts = Contexts(extension.base, extension.counts, growths)
        placed = [
            place_values(contexts, at, growths[at], frequent, anchor)
            for at, frequent in enumerate(extension.frequent)
        ]
        fresh, matrices = zip(*placed, strict=True)

        def apply(model: ModelRecord) -> ModelRecord:
            others = list(_grow_folds(extension.base, model, matrices))
            return model.with_part(build_part(model.vocabularies, matrices, others))

        return Update(
            apply,
            anchor < 1,
            fresh,
            [contexts.edges(at) for at in range(len(growths))],
        )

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
