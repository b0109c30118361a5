"""A model that has seen more rows, in the space of the one that it extends."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from gce_spark._counts.label_sums import add_sums
from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._host.messages import warn
from gce_spark._learn.contexts import Contexts
from gce_spark._learn.growth import Tally, bound_backlogs, tally
from gce_spark._learn.learning import with_statistics
from gce_spark._learn.placement import place_values
from gce_spark._learn.repeated_rows import Repeat, overlaps, recognize
from gce_spark._learn.statistics.rates import check_usable
from gce_spark._learn.training_io import Floats
from gce_spark._model.backlog import NO_BACKLOG
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._model.vectors import vector_blocks
from gce_spark._options.calls import ForExtend
from gce_spark._values import names
from gce_spark._values.vocabulary import Ints, check_size, offsets_of, renumbering
from gce_spark.errors import InputError, SettingsError

_REMEMBERED_STEPS = 1_000


def extend_model(
    base: ModelRecord, counts: CountsRecord, settings: ForExtend, parts: Sequence[CountsRecord] = ()
) -> ModelRecord:
    """The base itself, if nothing changes. `counts` are of its columns, in order, and unfolded.

    If they are a sum, its `parts` are remembered, so that none of those counts again by itself.
    """
    anchor, counted, repeat = settings.anchor, base.info.get("counted", []), recognize(base, counts)
    batches = [recognize(base, part) for part in parts] or [repeat]
    adds = settings.remember and not (repeat.has_values or all(b.has_values for b in batches))
    tallies = [
        tally(*column, adds=adds)
        for column in zip(
            base.vocabularies,
            counts.vocabularies,
            base.backlogs or itertools.repeat(NO_BACKLOG),
            strict=False,
        )
    ]
    fresh, matrices, edges = _place_new_values(base, counts, tallies, settings)
    added = {t.old.name: len(values) for t, values in zip(tallies, fresh, strict=True)}
    refresh = _refresh(base, counts, settings, repeat)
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
    counted = counted + [batch.values for batch in batches] * adds
    step = {"source": counts.info["source"], "rows": counts.rows, "anchor": anchor, "added": added}
    model = ModelRecord(
        vocabularies,
        vector_blocks(vocabularies, matrices) if matrices else (),
        base.info | {"extension": step, "counted": counted[-_REMEMBERED_STEPS:]},
        super_nodes,
        Pairs.of(moved[base.edges.first], moved[base.edges.second], base.edges.counts),
        base.space_id if anchor == 1 else None,
        backlogs=bound_backlogs(list(map(Tally.waiting, tallies, fresh, edges)), moved),
    )
    model = _refresh_statistics(model, base, counts, refresh, [batch.labels for batch in batches])
    lineage = base.lineage + (model.id[:SHORT_ID],) * any(added.values())
    return replace(
        model,
        parent=base.parent if model.id == base.id else base.id,
        recorded_lineage=lineage if anchor == 1 else (),
    )


def _place_new_values(
    base: ModelRecord, counts: CountsRecord, tallies: list[Tally], settings: ForExtend
) -> tuple[Sequence[Ints], Sequence[Floats], Iterable[Pairs]]:
    """For each column: the values that get a node, its vectors, and what its values met."""
    ripe = [t.ripe(settings.limits.min_count) for t in tallies]
    if not base.matrices:
        return ripe, (), itertools.repeat(NO_PAIRS)
    contexts = Contexts(base, counts, tallies)
    placed = [
        place_values(contexts, at, t, ripe[at], settings.anchor) for at, t in enumerate(tallies)
    ]
    fresh, matrices = zip(*placed, strict=True)
    return fresh, matrices, map(contexts.edges, range(len(tallies)))


def _refresh(base: ModelRecord, counts: CountsRecord, settings: ForExtend, repeat: Repeat) -> str:
    """What was asked for, unless it has been done already, as when a task is retried."""
    is_done = repeat.has_labels if settings.refresh == "add" else repeat.has_no_other_labels
    if is_done or not (counts.sums and base.sums):
        return "keep"
    if settings.refresh != "add":
        return settings.refresh
    fix = "Give only the new rows, or pass --refresh replace with all of them, or --refresh keep."
    if not settings.remember and "refresh" not in settings.model_fields_set:
        raise SettingsError(
            "remember is off, so these rows may overlap earlier ones, whose labels would count "
            f"twice. {fix} If none overlap, pass --refresh add."
        )
    if overlaps(base.sums, counts.sums):
        warn(
            f"Going by fold_by, some of these rows were counted before, and now count twice. {fix}"
        )
    return "add"


def _refresh_statistics(
    model: ModelRecord,
    base: ModelRecord,
    counts: CountsRecord,
    refresh: str,
    fingerprints: Sequence[str | None],
) -> ModelRecord:
    if base.sums is None:
        return model
    parts = [(base.sums, base.vocabularies)]
    sources, absorbed = base.info["statistics"]["sources"], base.info.get("absorbed", [])
    if refresh == "replace":  # Empty sums stand in for the old, to keep their classes and groups.
        parts = [(base.sums.empty_like(), base.vocabularies)]
        sources, absorbed = [], []
    if counts.sums and refresh != "keep":
        parts.append((counts.sums, counts.vocabularies))
        sources, absorbed = [*sources, counts.info["source"]], [*absorbed, *fingerprints]
    sums = add_sums(parts, model.vocabularies)
    old, new = base.sums.target_spec, sums.target_spec
    if (new.classes, new.groups) != (old.classes, old.groups):
        added = [repr(name) for name in new.classes or () if name not in (old.classes or ())]
        cause = (
            f"have a class that the model lacks ({names.listing(added)})"
            if added
            else "were counted without one of the model's groups"
        )
        raise InputError(
            f"The new rows {cause}, so the features would change. Fit anew, or pass --refresh keep."
        )
    check_usable(sums)
    if (sums.groups[0].sums.sum(axis=(0, 1)) == 0).any() and new.classes:
        raise InputError("The new rows lack one of the model's classes. Pass --refresh add.")
    model = replace(model, info=model.info | {"absorbed": absorbed[-_REMEMBERED_STEPS:]})
    return with_statistics(model, sums, sources[-_REMEMBERED_STEPS:])
