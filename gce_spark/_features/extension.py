"""A model that has seen more rows, in the space of the one that it extends."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gce_spark._counts.info import ExtensionInfo
from gce_spark._counts.pairs import NO_PAIRS, Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import REMEMBERED_STEPS, Extension, families
from gce_spark._features.growth import Tally, bound_backlogs, tally
from gce_spark._features.repeats import recognize_values
from gce_spark._model.backlog import NO_BACKLOG
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._values.vocabulary import check_size, offsets_of, renumbering


def extend_model(
    base: ModelRecord, counts: CountsRecord, settings: ForExtend, parts: Sequence[CountsRecord] = ()
) -> ModelRecord:
    """The base itself, if nothing changes. `counts` are of its columns, in order, and unfolded.

    If they are a sum, its `parts` are remembered, so that none of those counts again by itself.
    """
    anchor, own, batches = settings.anchor, families(base.parts), parts or [counts]
    fingerprints, known = zip(*(recognize_values(base, batch) for batch in batches), strict=True)
    is_repeat = all(known) or (bool(parts) and recognize_values(base, counts)[1])
    may_overlap = not settings.remember or any(
        family.overlaps(base, counts, settings) for family in own
    )
    adds = not (may_overlap or is_repeat)
    tallies = [
        tally(*column, adds=adds)
        for column in zip(
            base.vocabularies,
            counts.vocabularies,
            base.backlogs or itertools.repeat(NO_BACKLOG),
            strict=False,
        )
    ]
    extension = Extension(base, counts, batches, settings, tallies, may_overlap, adds)
    updates = [family.extend(extension) for family in own]
    fresh = next((update.fresh for update in updates if update.fresh), extension.ripe)
    edges = next((update.edges for update in updates if update.edges), [NO_PAIRS] * len(fresh))
    added = {t.old.name: len(values) for t, values in zip(tallies, fresh, strict=True)}
    is_related = any((t.known >= 0).any() for t in tallies)
    if not (any(u.changes for u in updates) or any(added.values()) or (adds and is_related)):
        return base
    vocabularies = tuple(map(Tally.grown, tallies, fresh))
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    moved = np.concatenate(
        [offsets[at] + renumbering(v, vocabularies[at]) for at, v in enumerate(base.vocabularies)]
    )
    super_nodes = np.full(offsets[-1], -1, np.int32)
    super_nodes[moved] = base.super_nodes
    counted = base.info.get("counted", []) + list(fingerprints) * adds
    step: ExtensionInfo = {
        "source": counts.info["source"],
        "rows": counts.rows,
        "anchor": anchor,
        "added": added,
    }
    model = ModelRecord(
        vocabularies,
        {},
        base.info | {"extension": step, "counted": counted[-REMEMBERED_STEPS:]},
        super_nodes,
        Pairs.of(moved[base.edges.first], moved[base.edges.second], base.edges.counts),
        base.space_id if anchor == 1 else None,
        backlogs=bound_backlogs(list(map(Tally.waiting, tallies, fresh, edges)), moved),
    )
    for update in updates:
        model = update.apply(model)
    lineage = base.lineage + (model.id[:SHORT_ID],) * any(added.values())
    return replace(
        model,
        parent=base.parent if model.id == base.id else base.id,
        recorded_lineage=lineage if anchor == 1 else (),
    ).made_from(base)
