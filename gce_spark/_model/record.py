"""A model as plain data, and a selection of its columns."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._counts.record import ModelInfo
from gce_spark._host.messages import warn
from gce_spark._model.block import Block
from gce_spark._model.lookup import Lookup
from gce_spark._model.part import Part, RowsSeen
from gce_spark._values import names
from gce_spark._values.vocabulary import Columnar, Ints, content_id, text_array
from gce_spark.errors import InputError, SettingsError

SHORT_ID = 12


def revision_of(model_id: str, info: Mapping[str, Any]) -> str:
    """Finer than the id, which an extension keeps if it adds only to the pending values."""
    text = " ".join([model_id, *info.get("counted", ())])
    return hashlib.sha256(text.encode()).hexdigest()[:SHORT_ID]


class Origin(NamedTuple):
    folder: str
    revision: str  # that was read from it


@dataclass(frozen=True, eq=False)
class ModelRecord(Columnar):
    parts: Mapping[str, Part]  # by family, in the order of their floats
    info: ModelInfo
    super_nodes: NDArray[np.int32]  # each node's, or -1
    edges: Pairs  # the part of the graph that `inspect` and `extend` use
    inherited_space: str | None = None  # Without one, the model starts a space of its own.
    parent: str | None = None
    pending: tuple[Pending, ...] = ()  # one for each column, or none
    recorded_lineage: tuple[str, ...] = ()  # Format 1 recorded none.
    # The revisions that it was made from, back to one that was fitted or read from a folder.
    bases: tuple[str, ...] = ()
    origin: Origin | None = None  # of this record, or else of its first base. It is not stored.

    @cached_property
    def id(self) -> str:
        return content_id(
            self.vocabularies, (a for part in self.parts.values() for a in part.arrays)
        )

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for part in self.parts.values() for block in part.blocks)

    @property
    def method(self) -> str:
        return "+".join(part.method(self) for part in self.parts.values())

    @property
    def uses_pairs(self) -> bool:
        return any(part.uses_pairs for part in self.parts.values())

    @property
    def cross_fits(self) -> bool:
        return any(part.cross_fits for part in self.parts.values())

    def with_part(self, part: Part, info: ModelInfo | None = None) -> ModelRecord:
        """The part goes last, or in the place of its family's."""
        model = replace(
            self, parts={**self.parts, part.family: part}, info=self.info | (info or {})
        )
        if twice := names.repeated(block.name for block in model.blocks):
            raise InputError(
                f"Two parts of the output would be named {twice!r}. Rename that column."
            )
        return model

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
    def revision(self) -> str:
        return revision_of(self.id, self.info)

    @property
    def is_as_read(self) -> bool:
        return self.origin is not None and self.origin.revision == self.revision

    def made_from(self, base: ModelRecord) -> ModelRecord:
        earlier = () if base.is_as_read else base.bases
        return replace(self, bases=(*earlier, base.revision), origin=base.origin)

    def expected_in(self, folder: str) -> tuple[str, ...]:
        """The revisions that a save there may replace, if the folder has ever held one of them."""
        if self.origin and self.origin.folder == folder:
            return (self.revision,) if self.is_as_read else self.bases
        # Whoever extends one folder's model into another folder means to replace what is there.
        return () if self.origin and not self.is_as_read else self.bases

    @property
    def whole_id(self) -> str:
        """The id of the model that this is a selection of, or else its own."""
        return str(self.info.get("selected_from", self.id))

    @cached_property
    def lookup(self) -> Lookup:
        past = next(filter(None, (part.past() for part in self.parts.values())), None)
        return Lookup(self.vocabularies, self.blocks, past=past)

    def lookup_for(self, cross_fit: bool | None) -> Lookup:
        return self._cross_fitting_lookup if cross_fit and self.cross_fits else self.lookup

    @cached_property
    def _cross_fitting_lookup(self) -> Lookup:
        folds = next(filter(None, (part.folds(self) for part in self.parts.values())))
        return replace(self.lookup, folds=folds)

    def check_encoding(self, cross_fit: bool | None, source: dict[str, Any] | None) -> None:
        if cross_fit and not self.cross_fits:
            warn("This model has no statistics, so cross_fit changes nothing.")
        for part in self.parts.values():
            part.check_encoding(self, cross_fit, source)

    def check_encoded(self, cross_fit: bool | None, seen: RowsSeen) -> None:
        for part in self.parts.values():
            part.check_encoded(self, cross_fit, seen)


class Pending(NamedTuple):
    """One column's waiting values, the most recently seen first."""

    values: pa.Array
    counts: Ints
    edges: Pairs  # from a value's place here to the model's nodes that it has been seen with


NOTHING_PENDING = Pending(text_array([]), np.zeros(0, np.int64), NO_PAIRS)


def select_columns(model: ModelRecord, columns: Sequence[str]) -> ModelRecord:
    """A cross's floats stay where all its columns do."""
    chosen = [names.position(name, model.columns) for name in columns]
    if not chosen or len(set(chosen)) < len(chosen):
        raise SettingsError(f"Select some of {names.listing(model.columns)}, each once.")
    if chosen == list(range(len(model.columns))):
        return model
    nodes = np.concatenate([np.arange(*model.offsets[at : at + 2]) for at in chosen])
    number = np.full(model.offsets[-1], -1)
    number[nodes] = np.arange(len(nodes))
    edges = model.edges.take((number[model.edges.first] >= 0) & (number[model.edges.second] >= 0))
    selection = ModelRecord(
        tuple(model.vocabularies[at] for at in chosen),
        {},
        model.info | {"selected_from": model.whole_id},
        model.super_nodes[nodes],
        Pairs.of(number[edges.first], number[edges.second], edges.counts),
        model.space_id,
        model.parent,
        recorded_lineage=model.lineage,
    ).made_from(model)
    for part in model.parts.values():
        selection = part.select(chosen, selection)
    return selection
