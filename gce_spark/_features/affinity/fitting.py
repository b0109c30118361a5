"""Affinity's part of a new or an extended model: its vectors, and the pairs that help."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from gce_spark._counts.pairs import Pairs, prune_pairs, run_starts, sum_pairs
from gce_spark._counts.record import AffinityInfo, Source
from gce_spark._features.affinity.part import FITS, NO_PAIR, Affinity, AffinityPart, Effects, Side
from gce_spark._features.affinity.ridge import (
    PENALTY,
    as_matrix,
    centre_labels,
    fit_effects,
    fit_weights,
)
from gce_spark._features.affinity.sums import NO_ENTRIES, AffinitySums, PairSums, add_pairs
from gce_spark._features.family import Extension, Update
from gce_spark._features.statistics.extension import (
    choose_refresh,
    fingerprint_labels,
    refresh_sums,
)
from gce_spark._features.statistics.rates import by_output, moments
from gce_spark._features.vectors.part import matrices_of
from gce_spark._host.messages import say, warn
from gce_spark._learn.memory import check_memory
from gce_spark._learn.training import train_vectors
from gce_spark._learn.training_io import Floats, TrainingInput, TrainingResult
from gce_spark._model.block import Matrix, stem_of, unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Training
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross, Doubles, Vocabulary, renumbering
from gce_spark.errors import InputError

FAMILY = AffinityPart.family

_MOST_PAIRS = 4
_LEAST_GAIN = 0.002  # of the label's variance
_CHANCE = 40  # rows' worth of squared error, which a pair of no use seldom saves
_SHARE_OF_BEST = 0.5  # Weaker pairs mostly repeat the best one.
_ENTRIES_AT_ONCE = 1 << 16

DIMENSIONS = 16
_PLACING_PENALTY = 1e-3  # for each value that it is learned from


def leading_family(model: ModelRecord) -> str:
    """The one that remembers which labels were counted. Both must always hold the same rows."""
    return "statistics" if "statistics" in model.parts else FAMILY


def fit_affinity(model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
    sums: AffinitySums = inputs.counts.aggregates[FAMILY]
    is_optional = sums.is_optional and not inputs.settings.names_features
    if is_optional and (not sums.has_entries or max(model.sizes.values()) == 1):
        return model
    if is_optional:  # This method needs no torch, and its vectors serve affinity as well.
        training = Training(method="spectral", seed=inputs.settings.seed).of(Training)
        inputs = replace(inputs, settings=inputs.settings.model_copy(update=training))
    without = model
    if "vectors" in model.parts:
        unit = vectors_of_model(model)
    else:
        result = train_on_pairs(sums, inputs)
        unit = list(map(unit_vectors, result.matrices, model.vocabularies))
        settings = model.info["settings"] | result.settings
        model = replace(model, info=model.info | {"settings": settings, "training": result.record})
    chosen = choose_pairs(model, sums, unit)
    if is_optional and not chosen:
        say("Affinity is left out, since it lowers no pair's out-of-fold error.")
        return without
    _announce(chosen, sums, model.columns)
    kept = {fitted.block.columns: sums.pairs[fitted.block.columns] for fitted in chosen}
    source = model.info["source"]
    absorbed = [fingerprint_labels(part, FAMILY) for part in inputs.parts or [inputs.counts]]
    sources = source if isinstance(source, list) else [source]
    return _with_affinity(model, replace(sums, pairs=kept), chosen, sources, absorbed)


def _announce(chosen: Sequence[Fitted], sums: AffinitySums, columns: Sequence[str]) -> None:
    shown = [
        f"{'*'.join(columns[at] for at in block.columns)} "
        + (f"gains {gain:.1%}" if gain > least_gain(sums) else "does not help")
        for block, gain in chosen
    ]
    if shown:
        say(f"Affinity: {', '.join(shown)}")
    else:
        warn(f"{NO_PAIR} Drop affinity from features, or force a pair with --affinity-pairs.")


def extend_affinity(extension: Extension) -> Update:
    refresh = choose_refresh(extension, leading_family(extension.base))
    return Update(lambda model: _refit(model, extension, refresh), refresh != "keep")


def _refit(model: ModelRecord, extension: Extension, refresh: str) -> ModelRecord:
    """The same pairs and the same old vectors, with weights from all the sums."""
    base, counts = extension.base, extension.counts
    part: Any = base.parts[FAMILY]
    held: AffinitySums = part.aggregate
    labels, sources, absorbed = refresh_sums(model, extension, refresh, FAMILY)
    if refresh == "replace":
        held = replace(held, pairs=dict.fromkeys(held.pairs, NO_ENTRIES))
    parts = [(held, base.vocabularies)]
    if refresh != "keep":
        parts.append((counts.aggregates[FAMILY], counts.vocabularies))
    pairs = add_pairs(parts, model.vocabularies, labels.target_spec.classes)
    if lost := sorted(held.pairs.keys() - pairs.keys()):
        shown = ",".join("*".join(model.columns[at] for at in pair) for pair in lost)
        raise InputError(f"These counts lack a pair of the model's. Add {shown} to affinity_pairs.")
    sums, fitted = held.with_labels(labels, pairs), []
    for block in part.pair_blocks:
        a, b = block.columns
        both = grow_vectors(block, pairs[a, b], base.vocabularies, model.vocabularies)
        fitted.append(PairFit(model, sums, (a, b), both).fit())
    return _with_affinity(model, sums, fitted, sources, absorbed)


def _with_affinity(
    model: ModelRecord,
    sums: AffinitySums,
    fitted: Sequence[Fitted],
    sources: list[Source],
    absorbed: list[str],
) -> ModelRecord:
    effects = (
        Effects(f"{v.name}_effect", (at,), fit_effects(sums, at, len(v)))
        for at, v in enumerate(model.vocabularies)
    )
    spec = sums.target_spec
    info: AffinityInfo = {
        "label": spec.label,
        "classes": None if spec.classes is None else list(spec.classes),
        "fold_by": list(spec.fold_by),
        "pairs": [
            {"columns": [model.columns[at] for at in block.columns], "gain": round(gain, 5)}
            for block, gain in fitted
        ],
        "sources": sources,
    }
    if leading_family(model) == FAMILY:
        model = replace(model, info=model.info | {"absorbed": absorbed})
    part = AffinityPart((*effects, *(pair.block for pair in fitted)), sums)
    return model.with_part(part, {"affinity": info})


class Fitted(NamedTuple):
    block: Affinity
    gain: float  # the share of the label's variance that only its affinity explains


@dataclass(frozen=True)
class PairFit:
    """What it takes to fit one pair of a model, and to judge it."""

    model: ModelRecord
    sums: AffinitySums
    pair: Cross
    vectors: tuple[Matrix, Matrix]

    def fit(self) -> Fitted:
        products, tables = np.zeros((4, 5)), list[Matrix]()
        for fit in range(FITS):
            weights = fit_weights(self.sums.pairs[self.pair], self.sums, self.vectors, fit)
            tables = tables or [np.empty((len(w), FITS, *w.shape[1:]), "f4") for w in weights]
            for table, own in zip(tables, weights, strict=True):
                table[:, fit] = own
            if fit < FOLDS:
                products += self._held_out_products(weights, fit)
        sides = Side(self.vectors[0], tables[0]), Side(self.vectors[1], tables[1])
        block = Affinity(f"{stem_of(self.pair, self.model.columns)}_affinity", self.pair, sides)
        return Fitted(block, _saved_error(products) / _total_error(self.sums))

    def screen(self) -> float:
        """The gain that the largest fold foretells, at under a sixth of the cost."""
        rows = by_output(self.sums.groups[0], self.sums)[0][0]
        fold, entries = int(rows.argmax()), self.sums.pairs[self.pair]
        held = entries.take(entries.folds == fold)
        weights = fit_weights(entries, self.sums, self.vectors, fold, (held.first, held.second))
        saved = _saved_error(self._held_out_products(weights, fold))
        return float(saved / _total_error(self.sums) * rows.sum() / rows[fold])

    def _held_out_products(self, weights: tuple[Matrix, Matrix], fold: int) -> Doubles:
        """[XᵀX | Xᵀy] over a fold's rows and all outputs.

        X is α, β, the combination's own effect if statistics give it anyway, and u·z + v·z.
        """
        entries, products = self.sums.pairs[self.pair], np.zeros((4, 5))
        statistics = self.model.parts.get("statistics")
        has_rate = statistics and self.pair in statistics.aggregate.target_spec.groups
        held = np.flatnonzero(entries.folds == fold)
        for output, labels in enumerate(centre_labels(entries, self.sums, fold)):
            n, s = _sum_other_folds(entries, labels, fold) if has_rate else np.zeros((2, len(held)))
            for start in range(0, len(held), _ENTRIES_AT_ONCE):
                part = slice(start, start + _ENTRIES_AT_ONCE)
                a, b = entries.first[held[part]], entries.second[held[part]]
                u, v = weights[0][a, output], weights[1][b, output]
                own = (s[part] - n[part] * (u[:, 0] + v[:, 0])) / (n[part] + PENALTY)
                both = np.einsum("ed,ed->e", u[:, 1:], self.vectors[1][b])
                both += np.einsum("ed,ed->e", v[:, 1:], self.vectors[0][a])
                x = np.stack([u[:, 0], v[:, 0], own, both])
                products += x @ np.vstack([x * entries.rows[held[part]], labels[held[part]]]).T
        return products


def choose_pairs(model: ModelRecord, sums: AffinitySums, vectors: Sequence[Matrix]) -> list[Fitted]:
    """The named pairs, or else the few best of those that help."""
    fits = [PairFit(model, sums, (a, b), (vectors[a], vectors[b])) for a, b in sums.pairs]
    if len(fits) > 1 and not sums.is_named:
        gains = np.array([fit.screen() for fit in fits])
        bar = _SHARE_OF_BEST * max(gains.max(), least_gain(sums))
        best = np.argsort(-gains, kind="stable")[:_MOST_PAIRS]
        fits = [fits[at] for at in sorted(best) if gains[at] > bar]
    found = (fit.fit() for fit in fits)
    return [fitted for fitted in found if sums.is_named or fitted.gain > least_gain(sums)]


def least_gain(sums: AffinitySums) -> float:
    """Of a pair that helps."""
    return max(_LEAST_GAIN, _CHANCE / float(by_output(sums.groups[0], sums)[0].sum()))


def _sum_other_folds(entries: PairSums, labels: Doubles, fold: int) -> Doubles:
    """For each entry of a fold, its combination's rows and labels in the other folds."""
    starts = run_starts(entries.first.astype(np.int64) << 32 | entries.second)
    places = starts.searchsorted(np.flatnonzero(entries.folds == fold), side="right") - 1
    is_read = (entries.folds != fold) & (entries.folds < FOLDS)
    return np.stack([np.add.reduceat(x * is_read, starts)[places] for x in (entries.rows, labels)])


def _saved_error(products: Doubles) -> float:
    """The squared error that affinity saves, beside the best multiples of the other three."""
    gram, sides = products[:, :4], products[:, 4]
    with_it, without = (np.linalg.pinv(gram[:size, :size]) @ sides[:size] for size in (4, 3))
    return float(with_it @ sides - without @ sides[:3]) if with_it[3] > 0 else 0.0


def _total_error(sums: AffinitySums) -> float:
    return float(by_output(sums.groups[0], sums)[0].sum() * moments(sums)[1].sum())


def unit_vectors(matrix: Floats, vocabulary: Vocabulary) -> Matrix:
    """The leading dimensions at length 1. Rare and unseen values are like no other."""
    found = unit_rows(matrix[:, :DIMENSIONS]).astype(np.float32)
    found[vocabulary.rare :] = 0
    return found


def vectors_of_model(model: ModelRecord) -> list[Matrix]:
    return list(map(unit_vectors, matrices_of(model), model.vocabularies))


def train_on_pairs(sums: AffinitySums, inputs: TrainingInput) -> TrainingResult:
    """The rows of the pairs' entries are the co-occurrence graph."""
    counts, offsets = inputs.counts, inputs.counts.offsets
    edges = sum_pairs(
        Pairs.of(offsets[a] + entries.first, offsets[b] + entries.second, entries.rows)
        for (a, b), entries in sums.pairs.items()
    )
    edges = prune_pairs(edges, counts.vocabularies, counts.info["settings"]["max_pairs"])
    check_memory(inputs.settings, counts.columns, int(offsets[-1]), edges.size)
    graph = replace(counts, pairs=edges, has_pairs=True, basket_spec=None, totals=None)
    return train_vectors(replace(inputs, counts=graph))


def grow_vectors(
    block: Affinity, entries: PairSums, old: Sequence[Vocabulary], new: Sequence[Vocabulary]
) -> tuple[Matrix, Matrix]:
    """The block's vectors, and ones for new values that have met a value which has one."""
    kept = []
    for column, side in zip(block.columns, block.sides, strict=True):
        kept.append(np.zeros((len(new[column]) + 1, side.vectors.shape[1]), np.float32))
        kept[-1][renumbering(old[column], new[column])] = side.vectors[:-1]
    met = as_matrix(entries, entries.rows, (len(kept[0]), len(kept[1])))
    return _place(kept[0], met, kept[1]), _place(kept[1], met.T, kept[0])


def _place(own: Matrix, met: sp.spmatrix, partners: Matrix) -> Matrix:
    """A ridge regression on the old values maps the mean of a value's partners to its vector."""
    context = unit_rows(met @ partners)
    has_context, has_vector = context.any(axis=1), own.any(axis=1)
    known, wanted = has_context & has_vector, has_context & ~has_vector
    if not (known.any() and wanted.any()):
        return own
    x, y = context[known], own[known].astype(np.float64)
    centre, level = x.mean(axis=0), y.mean(axis=0)
    gram = (x - centre).T @ (x - centre) + _PLACING_PENALTY * len(x) * np.eye(x.shape[1])
    weights = np.linalg.solve(gram, (x - centre).T @ (y - level))
    placed = own.copy()
    placed[wanted] = unit_rows((context[wanted] - centre) @ weights + level)
    return placed
