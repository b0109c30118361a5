"""A model that has seen more rows, in the space of the one that it extends."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat

import numpy as np

from gce_spark._counts.label_sums import add_sums
from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._learn.contexts import Contexts
from gce_spark._learn.growth import Tally, bounded, tally
from gce_spark._learn.learning import with_statistics
from gce_spark._learn.lesson import Floats
from gce_spark._learn.placement import place_values
from gce_spark._learn.statistics.rates import check_usable
from gce_spark._model.backlog import NO_BACKLOG
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._model.vectors import vector_blocks
from gce_spark._options.calls import ForExtend
from gce_spark._values.digest import content_id
from gce_spark._values.vocabulary import Ints, check_size, offsets_of, renumbering
from gce_spark.errors import InputError

_REMEMBERED_STEPS = 1_000


def extend_model(base: ModelRecord, counts: CountsRecord, settings: ForExtend) -> ModelRecord:
    """The base itself, if nothing changes. `counts` are of its columns, in order, and unfolded."""
    anchor, counted = settings.anchor, base.info.get("counted", [])
    mark, is_fit = content_id(counts.vocabularies, counts.pairs)[:SHORT_ID], _is_fit(base, counts)
    adds = settings.remember and not is_fit and mark not in counted
    tallies = [
        tally(*column, adds=adds)
        for column in zip(
            base.vocabularies,
            counts.vocabularies,
            base.backlogs or repeat(NO_BACKLOG),
            strict=False,
        )
    ]
    fresh, matrices, edges = _placed(base, counts, tallies, settings)
    added = {t.old.name: len(values) for t, values in zip(tallies, fresh, strict=True)}
    refresh = _refresh(base, counts, settings, is_fit)
    is_related = any((t.known >= 0).any() for t in tallies)
    if anchor == 1 and refresh == "keep" and not any(added.values()) and not (adds and is_related):
        return base
    vocabularies = tuple(map(Tally.grown, tallies, fresh))
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    moved = np.concatenate(
        [offsets[at] + renumbering(v, vocabularies[at]) for at, v in enumerate(base.vocabularies)]
    )
    super_nodes = np.full(offsets[-1], -1, np.int32)
    super_nodes[moved] = base.super_nodes
    step = {"source": counts.info["source"], "rows": counts.rows, "anchor": anchor, "added": added}
    model = ModelRecord(
        vocabularies,
        vector_blocks(vocabularies, matrices) if matrices else (),
        base.info | {"extension": step, "counted": (counted + [mark] * adds)[-_REMEMBERED_STEPS:]},
        super_nodes,
        Pairs.of(moved[base.edges.first], moved[base.edges.second], base.edges.counts),
        base.space_id if anchor == 1 else None,
        backlogs=bounded(list(map(Tally.waiting, tallies, fresh, edges)), moved),
    )
    model = _refreshed(model, base, counts, refresh)
    line = base.line + (model.id[:SHORT_ID],) * any(added.values())
    return replace(
        model,
        parent=base.parent if model.id == base.id else base.id,
        recorded_line=line if anchor == 1 else (),
    )


def _is_fit(base: ModelRecord, counts: CountsRecord) -> bool:
    """Whether these are the very rows that the model was fitted on."""
    return (base.parent, base.info["rows"]) == (None, counts.rows) and all(
        np.array_equal(old.counts[:size], seen.counts[:size]) and old.values == seen.values[:size]
        for old, seen in zip(base.vocabularies, counts.vocabularies, strict=True)
        for size in [len(old.values)]
    )


def _placed(
    base: ModelRecord, counts: CountsRecord, tallies: list[Tally], settings: ForExtend
) -> tuple[Sequence[Ints], Sequence[Floats], Iterable[Pairs]]:
    """For each column: the values that get a node, its vectors, and what its values met."""
    ripe = [t.ripe(settings.limits.min_count) for t in tallies]
    if not base.matrices:
        return ripe, (), repeat(NO_PAIRS)
    contexts = Contexts(base, counts, tallies)
    placed = [
        place_values(contexts, at, t, ripe[at], settings.anchor) for at, t in enumerate(tallies)
    ]
    fresh, matrices = zip(*placed, strict=True)
    return fresh, matrices, map(contexts.edges, range(len(tallies)))


def _refresh(base: ModelRecord, counts: CountsRecord, settings: ForExtend, is_fit: bool) -> str:
    """What was asked for, unless it has been done already, as when a task is retried."""
    if not (counts.sums and base.sums):
        return "keep"
    absorbed = base.info.get("absorbed", [])
    held = absorbed if settings.refresh == "add" or len(absorbed) == 1 else []
    old, new = base.sums.groups[0].sums, counts.sums.groups[0].sums
    is_same = is_fit and old.shape == new.shape and np.allclose(old, new)
    return "keep" if is_same or counts.id in held else settings.refresh


def _refreshed(
    model: ModelRecord, base: ModelRecord, counts: CountsRecord, refresh: str
) -> ModelRecord:
    if base.sums is None:
        return model
    parts = [(base.sums, base.vocabularies)]
    sources, absorbed = base.info["statistics"]["sources"], base.info.get("absorbed", [])
    if refresh == "replace":  # Empty sums stand in for the old, to keep their classes and groups.
        parts = [(base.sums.emptied(), base.vocabularies)]
        sources, absorbed = [], []
    if counts.sums and refresh != "keep":
        parts.append((counts.sums, counts.vocabularies))
        sources, absorbed = [*sources, counts.info["source"]], [*absorbed, counts.id]
    sums = add_sums(parts, model.vocabularies)
    old, new = base.sums.supervision, sums.supervision
    if (new.classes, new.groups) != (old.classes, old.groups):
        raise InputError(
            "The new rows have a class that the model lacks, or were counted without one of its "
            "groups, so the features would change. Fit anew, or pass --refresh keep."
        )
    check_usable(sums)
    if (sums.groups[0].sums.sum(axis=(0, 1)) == 0).any() and new.classes:
        raise InputError("The new rows lack one of the model's classes. Pass --refresh add.")
    model = replace(model, info=model.info | {"absorbed": absorbed[-_REMEMBERED_STEPS:]})
    return with_statistics(model, sums, sources[-_REMEMBERED_STEPS:])
