"""A model's vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._features.vectors.blocks import Bags, FoldedVectors, Vectors
from gce_spark._features.vectors.export import export_vectors
from gce_spark._model.block import Matrix
from gce_spark._model.folds import Folds
from gce_spark._model.part import Part
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.row_ids import Numbering
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import SettingsError, TrainingError

if TYPE_CHECKING:
    from gce_spark._options.groups import LookupTable


class VectorsPart(Part):
    family = "vectors"
    block_types = (Vectors, FoldedVectors, Bags)
    export_kind = "value"
    uses_pairs = True

    @property
    def cross_fits(self) -> bool:  # type: ignore[override]
        return isinstance(self.blocks[0], FoldedVectors)

    def folds(self, model: ModelRecord) -> Folds | None:
        if not self.cross_fits:
            return None
        numbering = Numbering.restored(model.info["training"]["numbering"])
        return Folds(numbering=numbering, smallest_part=model.info["rows"] // 2)

    def blocks_among(self, chosen: Sequence[int]) -> tuple[Vectors, ...]:
        return tuple(sorted(super().blocks_among(chosen), key=lambda block: block.columns))

    def export(self, model: ModelRecord, options: LookupTable) -> Iterator[pa.Table]:
        shape = {"unit": options.unit, "typed": options.typed, "with_ids": options.with_ids}
        for vocabulary, block in zip(model.vocabularies, self.blocks, strict=True):
            yield export_vectors(model, vocabulary, block.matrix, **shape)

    def method(self, model: ModelRecord) -> str:
        return str(model.info["settings"]["method"])

    def facts(self, model: ModelRecord) -> dict[str, str]:
        settings, training = model.info["settings"], model.info["training"]
        found = {"method": f"{model.method}, dim {settings['dim']}, seed {settings['seed']}"}
        if "reconstruction" in training:
            found["reconstruction"] = f"{training['reconstruction']:.1%} of the centred graph"
        return found


def build_part(
    vocabularies: Sequence[Vocabulary],
    matrices: Sequence[NDArray[Any]],
    out_of_fold: Sequence[NDArray[Any]] = (),
) -> Part:
    """A block for each column, read-only and in float32."""
    blocks: list[Vectors] = []
    for at, (vocabulary, given) in enumerate(zip(vocabularies, matrices, strict=True)):
        matrix = np.ascontiguousarray(given, np.float32)
        if not np.isfinite(matrix).all():
            raise TrainingError("Training gave vectors that are not finite. Lower learning_rate.")
        matrix.flags.writeable = False
        own = vocabulary.name, (at,), matrix
        if out_of_fold:
            blocks.append(FoldedVectors(*own, out_of_fold[at].astype(np.float32)))
        else:
            blocks.append((Bags if vocabulary.is_bag else Vectors)(*own))
    return VectorsPart(tuple(blocks))


def matrices_of(model: ModelRecord) -> list[Matrix]:
    """Each column's vectors."""
    if VectorsPart.family not in model.parts:
        raise SettingsError(
            f"This model holds {' and '.join(model.parts)} alone, and no vectors. Fit one with "
            f"--features vectors,{','.join(model.parts)}."
        )
    return [block.matrix for block in model.parts[VectorsPart.family].blocks]


def vectors_of(model: ModelRecord, column: str) -> tuple[Vocabulary, Matrix]:
    at = names.position(column, model.columns)
    return model.vocabularies[at], matrices_of(model)[at]
