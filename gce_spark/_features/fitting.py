"""The loops over the families: add counts up, fit a model from them, and extend one."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.fingerprints import fingerprint_values
from gce_spark._counts.pairs import NO_PAIRS, Pairs, order_pairs, prune_pairs, sum_pairs
from gce_spark._counts.record import CountsRecord, ExtensionInfo, ModelInfo
from gce_spark._features.family import REMEMBERED_STEPS, Extension, Family, families
from gce_spark._features.growth import ColumnGrowth, bound_pending, column_growth
from gce_spark._features.repeats import recognize_values
from gce_spark._learn.sketch import sketch
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.part import part_types
from gce_spark._model.record import NOTHING_PENDING, SHORT_ID, ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Training
from gce_spark._values import names
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import (
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    check_size,
    offsets_of,
    renumbering,
    text_array,
)
from gce_spark.errors import InputError


def learn(inputs: TrainingInput) -> ModelRecord:
    counts, settings = inputs.counts, inputs.settings
    wanted = families({*settings.features} & {*counts.families})
    for family in wanted:
        family.check_counts(counts)
    chosen = {**settings.of(Training), "task": settings.task}
    chosen["normalization"] = settings.normalization_for(counts.info["settings"])
    with_pairs = any(part_types()[family.name].uses_pairs for family in wanted)
    info: ModelInfo = {
        **counts.info,
        "settings": counts.info["settings"] | chosen,
        "rows": counts.rows,
        "pairs": counts.pairs.size,
        "dropped_share": counts.dropped_share,
        "training": {},
        "fitted": [fingerprint_values(p, with_pairs=with_pairs) for p in inputs.parts or [counts]],
    }
    super_nodes = np.full(counts.offsets[-1], -1, np.int32)
    model = ModelRecord(counts.vocabularies, {}, info, super_nodes, sketch(counts))
    for family in wanted:
        model = family.finalize(model, inputs)
    recorded = model.info["settings"] | {"features": list(model.parts)}
    return replace(model, info=model.info | {"settings": recorded})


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
    growths = [
        column_growth(*column, adds=adds)
        for column in zip(
            base.vocabularies,
            counts.vocabularies,
            base.pending or itertools.repeat(NOTHING_PENDING),
            strict=False,
        )
    ]
    extension = Extension(base, counts, batches, settings, growths, may_overlap, adds)
    updates = [family.extend(extension) for family in own]
    fresh = next((update.fresh for update in updates if update.fresh), extension.frequent)
    edges = next((update.edges for update in updates if update.edges), [NO_PAIRS] * len(fresh))
    added = {t.old.name: len(values) for t, values in zip(growths, fresh, strict=True)}
    is_related = any((t.known >= 0).any() for t in growths)
    if not (any(u.changes for u in updates) or any(added.values()) or (adds and is_related)):
        return base
    vocabularies = tuple(map(ColumnGrowth.grown, growths, fresh))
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
        pending=bound_pending(list(map(ColumnGrowth.still_pending, growths, fresh, edges)), moved),
    )
    for update in updates:
        model = update.apply(model)
    lineage = base.lineage + (model.id[:SHORT_ID],) * any(added.values())
    return replace(
        model,
        parent=base.parent if model.id == base.id else base.id,
        recorded_lineage=lineage if anchor == 1 else (),
    ).made_from(base)


def add_counts(
    parts: Sequence[CountsRecord], limits: Limits, max_cells: int | None = None
) -> CountsRecord:
    """What a part folded or pruned stays so. The info is the first part's."""
    columns = parts[0].columns
    for part in parts[1:]:
        if sorted(map(str.lower, part.columns)) != sorted(map(str.lower, columns)):
            raise InputError(
                f"Counts of different columns cannot be summed: {names.listing(columns)} against "
                f"{names.listing(part.columns)}. Count every part with the same columns."
            )
    basket_spec = _shared_basket_spec(parts)
    vocabularies = [
        _union([p.vocabularies[names.position(c, p.columns)] for p in parts], limits)
        for c in columns
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    total, totals = sum_pairs([]), Totals(np.zeros(offsets[-1], np.int64), 0, 0.0)
    for part in parts:
        positions = [names.position(name, columns) for name in part.columns]
        node = np.concatenate(
            [
                offsets[at] + renumbering(old, vocabularies[at])
                for old, at in zip(part.vocabularies, positions, strict=True)
            ]
        )
        pairs = part.pairs
        moved = order_pairs(node[pairs.first], node[pairs.second], pairs.counts)
        if basket_spec and part.basket_spec and part.totals:
            age = (basket_spec.now - part.basket_spec.now) / (basket_spec.half_life or np.inf)
            np.add.at(totals.nodes, node, _decay(part.totals.nodes, age))
            moved = Pairs(moved.codes, _decay(moved.counts, age))
            # Two values of one column that have both become rare are no pair.
            is_pair = (moved.first != moved.second) & (moved.counts > 0)
            kept = moved.counts[is_pair].sum(dtype=np.float64) / (1 - part.dropped_share)
            moved, units = moved.take(is_pair), round(part.totals.units * 0.5**age)
            totals = Totals(totals.nodes, totals.units + units, totals.pairs + float(kept))
        total = sum_pairs([total, moved])
    merged = {f.name: f.merge(parts, vocabularies, max_cells) for f in shared_families(parts)}
    has_pairs = all(part.has_pairs for part in parts)
    return CountsRecord(
        tuple(vocabularies),
        prune_pairs(
            total,
            vocabularies,
            limits.max_pairs,
            basket_spec.max_group_size if basket_spec else None,
        )
        if has_pairs
        else NO_PAIRS,
        sum(part.rows for part in parts),
        parts[0].info,
        {name: aggregate for name, aggregate in merged.items() if aggregate},
        has_pairs,
        basket_spec,
        totals if basket_spec else None,
    )


def shared_families(parts: Sequence[CountsRecord]) -> list[Family]:
    return families(set.intersection(*(set(part.families) for part in parts)))


def _shared_basket_spec(parts: Sequence[CountsRecord]) -> BasketSpec | None:
    specs = [part.basket_spec and replace(part.basket_spec, now=0) for part in parts]
    if len(set(specs)) > 1:
        raise InputError(
            "Counts cannot be summed unless all have the same group_by, max_group_size, weight "
            "and half_life, times of the same form, and arrays in the same columns."
        )
    return max(
        (part.basket_spec for part in parts if part.basket_spec), key=lambda c: c.now, default=None
    )


def _decay(counts: Ints, half_lives: float) -> Ints:
    return np.rint(counts * 0.5**half_lives).astype(np.int64) if half_lives else counts


def _union(parts: Sequence[Vocabulary], limits: Limits) -> Vocabulary:
    counted = [len(part) - part.has_rare for part in parts]
    keys = pa.concat_arrays([part.keys[:n] for part, n in zip(parts, counted, strict=True)])
    counts = np.concatenate([part.counts[:n] for part, n in zip(parts, counted, strict=True)])
    first, cells = parts[0], sum(int(part.counts.sum()) for part in parts)
    if any(part.edges != first.edges for part in parts):
        raise InputError(
            f"The counts have different bins of {first.name!r}. Count every part with the same "
            "edges, given as a list in bins."
        )
    union = replace(
        build_vocabulary(first.name, keys, counts, cells, limits),
        is_bag=first.is_bag,
        edges=first.edges,
    )
    folded = {key for part in (union, *parts) for key in as_list(part.folded)}
    return union.remembering(text_array(sorted(folded)))
