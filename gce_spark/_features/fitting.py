"""The loops over the families: add counts up, fit a model from them, and extend one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from gce_spark._counts import values
from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.fingerprints import fingerprint_values
from gce_spark._counts.pairs import NO_PAIRS, Pairs, order_pairs, prune_pairs, sum_pairs
from gce_spark._counts.record import CountsRecord, ExtensionInfo, ModelInfo
from gce_spark._features.family import Extension, counted_for, families
from gce_spark._features.labels import check_usable, new_class_error
from gce_spark._host.messages import warn
from gce_spark._learn.sketch import sketch
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._options.groups import Counting, Training
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import Engine
from gce_spark._sums.ledger import LEDGER
from gce_spark._sums.spec import Spec
from gce_spark._values import names
from gce_spark._values.classes import list_classes
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import (
    Ints,
    Limits,
    Vocabulary,
    build_vocabulary,
    check_size,
    nodes_in,
    offsets_of,
    renumbering,
    text_array,
)
from gce_spark.errors import InputError

_REMEMBERED_STEPS = 1_000


def learn(inputs: TrainingInput) -> ModelRecord:
    counts, settings = inputs.counts, inputs.settings
    wanted = families({*settings.features} & {*counted_for(counts)})
    kept = (*(family.name for family in wanted), LEDGER)
    aggregates = {name: counts.aggregates[name] for name in kept if name in counts.aggregates}
    for aggregate in values.summed(aggregates):  # Before any family spends time on training.
        check_usable(aggregate)
    chosen = {**settings.of(Training), "task": settings.task}
    chosen["normalization"] = settings.normalization_for(counts.info["settings"])
    info: ModelInfo = {
        **counts.info,
        "settings": counts.info["settings"] | chosen,
        "rows": counts.rows,
        "pairs": counts.pairs.size,
        "dropped_share": counts.dropped_share,
        "training": {},
    }
    if not values.summed(aggregates):
        parts = inputs.parts or [counts]
        info["fitted"] = [fingerprint_values(part, with_pairs=True) for part in parts]
    vocabularies, edges = counts.vocabularies, NO_PAIRS
    if any(family.uses_pairs for family in wanted):
        edges = sketch(counts)
    elif not any(family.by_fold for family in wanted):  # Or every night would write them again.
        vocabularies = values.blank(vocabularies)
    elif counts.has_pairs:
        limits, limited = _limits_of(info), info.get("limited", False)
        vocabularies = values.vocabularies_of(aggregates, vocabularies, limits, limited)
    super_nodes = np.full(offsets_of(vocabularies)[-1], -1, np.int32)
    model = ModelRecord(vocabularies, {}, info, super_nodes, edges, aggregates=aggregates)
    for family in wanted:
        model = family.fit(model, inputs)
    recorded = model.info["settings"] | {"features": list(model.parts)}
    return replace(model, info=model.info | {"settings": recorded})


def extend_model(
    extension: Extension, aggregates: Mapping[str, Aggregate], parts: Sequence[CountsRecord] = ()
) -> ModelRecord:
    """The model with these aggregates; or the base itself, if nothing changes.

    If the counts are a sum, its `parts` are remembered, so that none of those counts again.
    """
    base, counts, anchor = extension.base, extension.counts, extension.settings.anchor
    is_changed = any(own is not base.aggregates.get(name) for name, own in aggregates.items())
    model = replace(base, aggregates=aggregates) if is_changed else base
    if is_changed and not base.uses_pairs:
        model = _with_new_values(model, extension.settings.limits)
    for family in families(base.parts):
        if family.uses_pairs or is_changed:
            model = family.extend(model, extension)
    if model is base:
        return base
    before, after = values.sizes_of(base), values.sizes_of(model)
    added = {name: max(0, size - before[name]) for name, size in after.items()}
    source = counts.info["source"]
    step: ExtensionInfo = {"source": source, "rows": counts.rows, "anchor": anchor, "added": added}
    info = model.info | {"extension": step}
    if extension.is_new and not values.summed(aggregates):
        new = [fingerprint_values(part, with_pairs=True) for part in parts or [counts]]
        info["counted"] = [*base.info.get("counted", []), *new][-_REMEMBERED_STEPS:]
    model = replace(model, info=info, inherited_space=base.space_id if anchor == 1 else None)
    has_new_nodes = any(added.values()) and not values.is_blank(model)
    lineage = base.lineage + (model.id[:SHORT_ID],) * has_new_nodes
    return replace(
        model,
        parent=base.parent if model.id == base.id else base.id,
        recorded_lineage=lineage if anchor == 1 else (),
    ).made_from(base)


def _with_new_values(model: ModelRecord, limits: Limits) -> ModelRecord:
    """The old ones keep their places, which are their ids."""
    old, limited = model.vocabularies, model.info.get("limited", False)
    found = old
    if not values.is_blank(model):
        found = values.vocabularies_of(model.aggregates, old, limits, limited)
    if any(map(len, found)):
        found = tuple(map(_in_old_order, old, found))
    super_nodes = np.full(offsets_of(found)[-1], -1, np.int32)
    return replace(model, vocabularies=found, super_nodes=super_nodes, edges=NO_PAIRS, pending=())


def _in_old_order(old: Vocabulary, new: Vocabulary) -> Vocabulary:
    added = new.values.filter(pa.array(old.find(as_list(new.values)) >= old.rare, pa.bool_()))
    found = replace(new, values=pa.concat_arrays([old.values, added]))
    found = replace(found, counts=np.zeros(len(found.values) + len(new) - len(new.values), int))
    counts = np.append(new.counts, 0)[nodes_in(new, found)]
    is_lost = np.flatnonzero(new.find(as_list(old.values)) >= new.rare)  # outranked since
    counts[is_lost] = old.counts[is_lost]
    return replace(found, counts=counts).remembering(found.folded)


def add_to_model(
    held: Mapping[str, Aggregate], new: Mapping[str, Aggregate], engine: Engine
) -> dict[str, Aggregate]:
    """Its features must stay, so the new aggregates must have its crosses and no other class."""
    found = dict(held)
    for name, theirs in new.items():
        if name not in held:
            found |= {name: theirs} if name == LEDGER else {}
            continue
        spec = _shared_spec(held[name].spec, theirs.spec)
        if lost := [own for own in held[name].spec.names if own not in spec.names]:
            shown = ",".join(map("*".join, lost))
            raise InputError(
                f"The counts lack some of the model's groups or pairs for {name}: {shown}. Count "
                "with the model's --groups and --affinity-pairs."
            )
        if spec.label != held[name].spec.label:
            raise new_class_error(held[name].spec, spec)
        found[name] = _add(spec, [held[name], theirs], engine)
    return found


def add_aggregates(parts: Sequence[Aggregate], columns: Sequence[str], engine: Engine) -> Aggregate:
    """With the crosses that all parts have, and the classes that any has."""
    spec = reduce(_shared_spec, (part.spec.among(columns) for part in parts))
    if spec.label and spec.label.classes:  # Format 2 had numbers in the order of their text.
        spec = replace(spec, label=spec.label._replace(classes=list_classes(spec.label.classes)))
    is_chosen = all(part.spec.options.get("is_optional") for part in parts)
    if not is_chosen and any(len(part.spec.crosses) > len(spec.crosses) for part in parts):
        warn(
            "The counts have different groups or pairs, and only those that all have are kept. "
            "Name the same --groups and --affinity-pairs when counting each part."
        )
    return _add(spec, parts, engine)


def _add(spec: Spec, parts: Sequence[Aggregate], engine: Engine) -> Aggregate:
    alike = (
        own.with_spec(replace(spec, label=own.spec.label)).with_label(spec.label, engine)
        for own in parts
    )
    return reduce(Aggregate.plus, alike).compact(engine)


def _shared_spec(a: Spec, b: Spec) -> Spec:
    ours, theirs = options_of(a), options_of(b)
    for key in (key for key in ours if str(ours[key]).lower() != str(theirs.get(key)).lower()):
        raise InputError(
            f"These sums cannot be added up: {key} is {ours[key]!r}, against {theirs.get(key)!r}. "
            f"Count every part with the same {key}."
        )
    crosses = tuple(c for c, name in zip(a.crosses, a.names, strict=False) if name in b.names)
    label, folding = a.label, a.folding
    if label and b.label and label.classes is not None:
        label = label._replace(classes=list_classes(b.label.classes or (), label.classes))
    if folding and b.folding:
        numbered_by = folding.numbered_by or b.folding.numbered_by
        folding = folding._replace(
            numbered_by=numbered_by, exact_keys=folding.exact_keys or b.folding.exact_keys
        )
    return replace(a, crosses=crosses, label=label, folding=folding, lookups=b.lookups)


def options_of(spec: Spec) -> dict[str, Any]:
    """Those that sums must share to add up."""
    found: dict[str, Any] = {"label": spec.label and spec.label.name, "aggregate": [*spec.numbers]}
    if spec.label:
        found["task"] = "regression" if spec.label.classes is None else "classification"
    if spec.folding:
        found["fold_by"] = sorted(spec.folding.fold_by)
    if ids := getattr(spec, "ids", None):
        found["id_column"] = list(ids) * spec.is_strict  # type: ignore[attr-defined]
    if timing := spec.timing:
        clock, label_clock = timing.clock, timing.label_clock
        found |= {"time_column": clock.column, "period": clock.period or "a number"}
        found |= {"time_zone": clock.zone, "label_time": label_clock and label_clock.column}
        held_all = " for whole rows, as in format 3" * timing.holds_all
        found["delay"] = f"{timing.delay}{held_all}" if held_all else timing.delay
    return found | {key: own for key, own in spec.options.items() if key in Counting.model_fields}


def add_counts(parts: Sequence[CountsRecord], limits: Limits, engine: Engine) -> CountsRecord:
    """What a part folded or pruned among its pairs stays so. The info is the first part's."""
    columns, info = parts[0].columns, parts[0].info
    for part in parts[1:]:
        if sorted(map(str.lower, part.columns)) != sorted(map(str.lower, columns)):
            raise InputError(
                f"Counts of different columns cannot be summed: {names.listing(columns)} against "
                f"{names.listing(part.columns)}. Count every part with the same columns."
            )
        for v in parts[0].vocabularies:
            if v.edges != part.vocabularies[names.position(v.name, part.columns)].edges:
                raise InputError(
                    f"The counts have different bins of {v.name!r}. Count every part with the "
                    "same edges, given as a list in bins."
                )
    aggregates = {}
    for name in dict.fromkeys(name for part in parts for name in part.aggregates):
        own = [part.aggregates[name] for part in parts if name in part.aggregates]
        if len(own) == len(parts) or name == LEDGER:
            aggregates[name] = add_aggregates(own, columns, engine)
    rows = sum(part.rows for part in parts)
    if all(part.has_pairs for part in parts):
        return replace(_add_pairs(parts, limits), aggregates=aggregates)
    if not values.summed(aggregates):
        raise InputError("These counts share no features. Count every part with the same ones.")
    limited = info.get("limited", False) or limits.min_count > 1
    vocabularies = values.vocabularies_of(aggregates, parts[0].vocabularies, limits, limited)
    return CountsRecord(vocabularies, NO_PAIRS, rows, info, aggregates, has_pairs=False)


def _add_pairs(parts: Sequence[CountsRecord], limits: Limits) -> CountsRecord:
    columns = parts[0].columns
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
    most = basket_spec.max_group_size if basket_spec else None
    return CountsRecord(
        tuple(vocabularies),
        prune_pairs(total, vocabularies, limits.max_pairs, most),
        sum(part.rows for part in parts),
        parts[0].info,
        basket_spec=basket_spec,
        totals=totals if basket_spec else None,
    )


def _limits_of(info: ModelInfo) -> Limits:
    return Limits(*(info["settings"][key] for key in Limits._fields))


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
    union = replace(
        build_vocabulary(first.name, keys, counts, cells, limits),
        is_bag=first.is_bag,
        edges=first.edges,
    )
    folded = {key for part in (union, *parts) for key in as_list(part.folded)}
    return union.remembering(text_array(sorted(folded)))
