"""A model as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gce_spark._counts.label_sums import LabelSums
from gce_spark._counts.pairs import Pairs
from gce_spark._model.backlog import Backlog
from gce_spark._model.block import Block, Matrix
from gce_spark._model.folds import folds_of_model
from gce_spark._model.lookup import Lookup
from gce_spark._model.vectors import Vectors
from gce_spark._values import names
from gce_spark._values.digest import content_id
from gce_spark._values.vocabulary import Columnar, Vocabulary
from gce_spark.errors import SettingsError

SHORT_ID = 12


@dataclass(frozen=True, eq=False)
class ModelRecord(Columnar):
    blocks: tuple[Block, ...]
    info: dict[str, Any]  # the settings, the source and the record of training
    super_nodes: NDArray[np.int32]  # each node's, or -1
    edges: Pairs  # the part of the graph that `inspect` and `extend` use
    inherited_space: str | None = None  # Without one, the model starts a space of its own.
    parent: str | None = None
    sums: LabelSums | None = None  # behind its statistics, kept so that `extend` can add to them
    backlogs: tuple[Backlog, ...] = ()  # one for each column, or none
    recorded_lineage: tuple[str, ...] = ()  # Release 0.1.0 recorded none.

    @cached_property
    def id(self) -> str:
        return content_id(self.vocabularies, (a for block in self.blocks for a in block.arrays))

    @property
    def space_id(self) -> str:
        return self.inherited_space or self.id

    @property
    def lineage(self) -> tuple[str, ...]:
        """The fit, and each extension since that added values, by the starts of their ids."""
        if self.recorded_lineage:
            return self.recorded_lineage
        ids = [self.parent, self.id] if self.parent and self.id != self.space_id else [self.id]
        return tuple(found[:SHORT_ID] for found in ids)

    @property
    def whole_id(self) -> str:
        """The id of the model that this is a selection of, or else its own."""
        return str(self.info.get("selected_from", self.id))

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.vocabularies, self.blocks)

    def lookup_for(self, cross_fit: bool | None) -> Lookup:
        return self._cross_fitting_lookup if cross_fit and self.sums else self.lookup

    @cached_property
    def _cross_fitting_lookup(self) -> Lookup:
        assert self.sums is not None
        has_dropped = (
            self.sums.floor > 1
            or self.info["settings"]["min_count"] > 1
            or any(v.has_rare for v in self.vocabularies)
            or any(len(backlog.values) for backlog in self.backlogs)
        )
        has_parts = "extension" in self.info or len(self.info.get("absorbed", ())) > 1
        folds = folds_of_model(
            self.sums, self.blocks, self.vocabularies, is_complete=not (has_dropped and has_parts)
        )
        return Lookup(self.vocabularies, self.blocks, folds)

    @property
    def matrices(self) -> list[Matrix]:
        """Each column's vectors."""
        return [block.matrix for block in self.blocks if isinstance(block, Vectors)]

    def vectors_of(self, column: str) -> tuple[Vocabulary, Matrix]:
        at = names.position(column, self.columns)
        if not self.matrices:
            raise SettingsError(
                "This model holds statistics alone, and no vectors. Fit one with "
                "--features vectors,statistics."
            )
        return self.vocabularies[at], self.matrices[at]
