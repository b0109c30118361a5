"""A model that has seen more rows, in the space of the one that it extends."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gce_spark._counts.label_sums import add_sums
from gce_spark._counts.pairs import Pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._learn.learning import with_statistics
from gce_spark._learn.placement import place_values
from gce_spark._learn.statistics.rates import check_usable
from gce_spark._model.record import ModelRecord
from gce_spark._model.vectors import vector_blocks
from gce_spark._options.groups import Extending
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Vocabulary, check_size, offsets_of, renumbering
from gce_spark.errors import InputError

_REMEMBERED_STEPS = 1_000


def extend_model(base: ModelRecord, counts: CountsRecord, settings: Extending) -> ModelRecord:
    """`counts` has the base's columns, in the base's order. The base itself, if nothing changes."""
    anchor, absorbed = settings.anchor, base.info.get("absorbed", [])
    if base.matrices:
        vocabularies, matrices = zip(*place_values(base, counts, anchor), strict=True)
        blocks = vector_blocks(vocabularies, matrices)
    else:
        vocabularies, blocks = tuple(map(_grown, base.vocabularies, counts.vocabularies)), ()
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    added = {new.name: len(new) - base.sizes[new.name] for new in vocabularies}
    refresh = settings.refresh if counts.sums and base.sums else "keep"
    if counts.id in (absorbed if refresh == "add" else absorbed * (len(absorbed) == 1)):
        refresh = "keep"  # As when a task is retried.
    if anchor == 1 and refresh == "keep" and not any(added.values()):
        return base
    moved = np.concatenate(
        [offsets[at] + renumbering(v, vocabularies[at]) for at, v in enumerate(base.vocabularies)]
    )
    super_nodes = np.full(offsets[-1], -1, np.int32)
    super_nodes[moved] = base.super_nodes
    step = {"source": counts.info["source"], "rows": counts.rows, "anchor": anchor, "added": added}
    model = ModelRecord(
        vocabularies,
        blocks,
        {**base.info, "extension": step},
        super_nodes,
        Pairs.of(moved[base.edges.first], moved[base.edges.second], base.edges.counts),
        base.space_id if anchor == 1 else None,
        base.id,
    )
    return _refreshed(model, base, counts, refresh)


def _refreshed(
    model: ModelRecord, base: ModelRecord, counts: CountsRecord, refresh: str
) -> ModelRecord:
    if base.sums is None:
        return model
    parts = [(base.sums, base.vocabularies)]
    sources, absorbed = base.info["statistics"]["sources"], base.info.get("absorbed", [])
    if refresh == "replace":  # Empty sums stand in for the old, to keep their classes and groups.
        nothing = tuple(group.take(np.zeros(0, int)) for group in base.sums.groups)
        parts = [(replace(base.sums, groups=nothing, fold_values=(), floor=1), base.vocabularies)]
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


def _grown(old: Vocabulary, seen: Vocabulary) -> Vocabulary:
    """Without vectors to place, every new value gets a node."""
    fresh = np.flatnonzero(old.find(as_list(seen.values)) >= old.rare)
    return old.with_values(seen.values.take(fresh), seen.counts[fresh])
