"""Affinity as a family. It sums what statistics do, for single columns and for some pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._features import labels
from gce_spark._features.affinity import fitting
from gce_spark._features.affinity.fitting import Evidence, Fitted
from gce_spark._features.affinity.serving import Effects
from gce_spark._features.family import Description, Extension, Request
from gce_spark._features.statistics.family import StatisticsFamily, warn_about_folds
from gce_spark._features.vectors.serving import matrices_of
from gce_spark._host.messages import say, warn
from gce_spark._learn.training_io import TrainingInput
from gce_spark._model.keyed import keyed_blocks
from gce_spark._model.record import ModelRecord, Part
from gce_spark._options.groups import Counting, Training
from gce_spark._sums.spec import Rows, Spec
from gce_spark._sums.summing import estimate_keys
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Cross
from gce_spark.errors import InputError, SettingsError

GAIN = (
    "Gain is the share of the label's variance that a pair's cross-fitted affinity explains beyond "
    "the biases of its two values, and beyond the pair's own rate if the model has that."
)
NO_PAIR = "No pair's affinity lowers the out-of-fold error, so each column has only its effect."

_TOO_LARGE = "Affinity is not tried on so large a table. For that, ask for it in features."
_MOST_PAIRED = 9  # columns
_AFFORDABLE_SUMS, _AFFORDABLE_VALUES = 4_000_000, 300_000


class AffinityFamily(StatisticsFamily):
    name, title = "affinity", "affinity features"
    options = ("fold_by", "affinity_pairs")

    def check(self, settings: Counting) -> None:
        if not settings.label:
            raise SettingsError("Affinity needs a label. Name the column to predict in --label.")
        super().check(settings)

    def plan(self, request: Request) -> Spec | None:
        """If nobody has asked for affinity, it must be cheap, and then earn its place."""
        settings, columns = request.settings, request.columns
        warn_about_folds(request)
        is_named = bool(settings.affinity_pairs)
        is_optional = not (is_named or settings.names_features)
        pairs = _named_pairs(request) if is_named else _candidates(request, is_optional)
        if is_optional and not pairs:
            return None
        options = {"is_named": is_named, "is_optional": is_optional}
        crosses = labels.all_crosses(len(columns), pairs)
        return Spec(columns, crosses, request.label, folding=request.folding, options=options)

    def fit(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        aggregate = model.aggregates[self.name]
        spec, singles = aggregate.spec, len(model.columns)
        others = {name: own for name, own in model.aggregates.items() if name != self.name}
        without = replace(model, aggregates=others)
        if is_optional := spec.options["is_optional"] and not inputs.settings.names_features:
            sizes = [aggregate.of(cross).apart.count_keys() for cross in spec.crosses[:singles]]
            if sum(sizes) > _AFFORDABLE_VALUES:
                say(_TOO_LARGE)
            if not 1 < max(sizes) <= sum(sizes) <= _AFFORDABLE_VALUES:
                return without
            # This method needs no torch, and its vectors serve affinity as well.
            training = Training(method="spectral", seed=inputs.settings.seed).of(Training)
            inputs = replace(inputs, settings=inputs.settings.model_copy(update=training))
        evidence = Evidence(model, aggregate, spec.crosses[singles:])
        if not any(len(entries.rows) for entries in evidence.pairs.values()):
            if is_optional:
                return without
            raise InputError(
                "Affinity has no pair of values to learn from. Lower min_count if it has made a "
                "column's values rare, and count every part with the same --affinity-pairs."
            )
        if model.uses_pairs:
            matrices, vocabularies = matrices_of(model), model.vocabularies
        else:
            result = fitting.train_on_pairs(evidence, inputs)
            matrices, vocabularies = result.matrices, tuple(n.vocabulary for n in evidence.nodes)  # type: ignore[assignment]
            settings = model.info["settings"] | result.settings
            model = replace(
                model, info=model.info | {"settings": settings, "training": result.record}
            )
        unit = list(map(fitting.unit_vectors, matrices, vocabularies, evidence.nodes))
        chosen = fitting.choose_pairs(evidence, unit, is_named=spec.options["is_named"])
        if is_optional and not chosen:
            say("Affinity is left out, since it lowers no pair's out-of-fold error.")
            return without
        _announce(chosen, evidence)
        crosses = (*spec.crosses[:singles], *(fitted.block.columns for fitted in chosen))
        model = model.with_aggregate(self.name, aggregate.with_spec(replace(spec, crosses=crosses)))
        return self._with_pairs(model, evidence, chosen)

    def extend(self, model: ModelRecord, extension: Extension) -> ModelRecord:
        """The same pairs and the same old vectors, with weights from all the sums."""
        blocks = model.parts[self.name].blocks[len(model.columns) :]
        evidence = Evidence(model, model.aggregates[self.name], [b.columns for b in blocks])
        return self._with_pairs(model, evidence, [fitting.refit_pair(evidence, b) for b in blocks])

    def describe(self, info: Any) -> Description:
        gains, note = _gains(info)
        text = f"{pd.DataFrame(gains).to_string(index=False)}\n{note}" if gains else note
        pairs = info[self.name]["pairs"]
        line = ", ".join(f"{'*'.join(own['columns'])} gains {own['gain']:.1%}" for own in pairs)
        return Description(labels.label_fact(info[self.name]), [text], line or "no pair helps")

    def render(self, model: ModelRecord, value_names: ValueNames) -> tuple[str, dict[str, Any]]:
        gains, note = _gains(model.info)
        return "_features/affinity/section.html", {"affinity": gains, "affinity_note": note}

    def _with_pairs(
        self, model: ModelRecord, evidence: Evidence, fitted: Sequence[Fitted]
    ) -> ModelRecord:
        aggregate = model.aggregates[self.name]
        formula = Effects(aggregate, {"means": evidence.means.tolist()})
        effects = keyed_blocks(formula, aggregate, {(at,): () for at in range(len(model.columns))})
        pairs = [
            {"columns": [model.columns[at] for at in block.columns], "gain": round(gain, 5)}
            for block, gain in fitted
        ]
        part = Part((*effects, *(pair.block for pair in fitted)), formula)
        info = labels.describe_target(aggregate) | {"pairs": pairs}
        return model.with_part(self.name, part, {self.name: info})


def _named_pairs(request: Request) -> list[Cross]:
    named, columns = request.settings.affinity_pairs or (), request.columns
    found = {tuple(sorted({names.position(name, columns) for name in pair})) for pair in named}
    if any(len(pair) != 2 for pair in found):
        raise SettingsError("Each of affinity_pairs is two different columns, as user*item.")
    return sorted(found)


def _candidates(request: Request, is_optional: bool) -> list[Cross]:
    """The pairs of the columns that have most values. Those with most combinations come first."""
    columns, rows = request.columns, request.frame.rows
    outputs = request.label.rates if request.label else 1
    pairs: list[Cross] = list(combinations(range(len(columns)), 2))
    is_cheap = not is_optional or rows * outputs * len(pairs) <= _AFFORDABLE_SUMS
    if len(columns) <= _MOST_PAIRED and is_cheap:
        return pairs
    inputs = ((name, False) for name in columns)
    sample = Rows(dict(zip(inputs, pandas_cells(request.sample, columns), strict=True)))
    sizes = [estimate_keys(sample, [name], rows) for name in columns]
    paired = sorted(np.argsort(np.negative(sizes), kind="stable")[:_MOST_PAIRED].tolist())
    pairs = sorted(combinations(paired, 2), key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    if not is_optional:
        shown = ", ".join(columns[at] for at in paired)
        say(f"Affinity tries the pairs of the columns with most values: {shown}")
        return pairs
    costs = np.cumsum([min(rows, FOLDS * sizes[a] * sizes[b]) * outputs for a, b in pairs])
    if not (found := pairs[: costs.searchsorted(_AFFORDABLE_SUMS, side="right")]):
        say(_TOO_LARGE)
    return found


def _announce(chosen: Sequence[Fitted], evidence: Evidence) -> None:
    shown = [
        f"{'*'.join(evidence.model.columns[at] for at in block.columns)} "
        + (f"gains {gain:.1%}" if gain > evidence.least_gain else "does not help")
        for block, gain in chosen
    ]
    if shown:
        say(f"Affinity: {', '.join(shown)}")
    else:
        warn(f"{NO_PAIR} Drop affinity from features, or force a pair with --affinity-pairs.")


def _gains(info: Any) -> tuple[list[dict[str, str]], str]:
    """The pairs, the strongest first, and what to say of them."""
    gains = [
        {"affinity pair": " * ".join(pair["columns"]), "gain": f"{pair['gain']:.2%}"}
        for pair in sorted(info["affinity"]["pairs"], key=lambda pair: -pair["gain"])
    ]
    lacking = "This selection has no pair with affinity." if "selected_from" in info else NO_PAIR
    return gains, GAIN if gains else lacking
