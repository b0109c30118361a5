"""From the measures to keep, extend or refit.

The verdict is refit only where that gives what `extend` cannot: other vectors, other bins or a new
class. Statistics are sums, which an extension brings up to date just as a refit would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gce_spark._counts.record import CountsRecord
from gce_spark._inspect.drift.cooccurrence import compare_cooccurrence
from gce_spark._inspect.drift.frequencies import Frequencies, compare_frequencies
from gce_spark._inspect.drift.labels import LabelDrift, LabelShift, compare_labels
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Drifting
from gce_spark._values import names

VERDICTS = ("keep", "extend", "refit")
_MOSTLY = 0.5  # Past this share of unseen values, a column has been replaced, and has not grown.


@dataclass(frozen=True)
class Drift:
    table: pd.DataFrame
    frequencies: list[Frequencies]
    verdict: str
    reasons: list[str]

    @property
    def sentence(self) -> str:
        return f"Verdict: {self.verdict}. " + (
            " ".join(self.reasons) or "Nothing is past its limit."
        )


def measure_drift(model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Drift:
    frequencies = list(map(compare_frequencies, model.vocabularies, counts.vocabularies))
    evidence, labels = compare_cooccurrence(model, counts), compare_labels(model, counts)
    held, broken = evidence.scores(range(len(model.columns)))[0], evidence.broken(limits.min_pairs)
    of_all = list(_label_findings(labels))
    rows, reasons = [], [f"{reason}." for _, reason in of_all]
    for at, (v, found) in enumerate(zip(model.vocabularies, frequencies, strict=True)):
        worst = "refit" if model.matrices or v.edges is not None else "extend"
        shift, pairs = labels.shifts[at], held[at] if at in broken else None
        findings = list(_findings(found, pairs, shift, limits, worst))
        reasons += [f"In {v.name!r}, {reason}." for _, reason in findings]
        verdict = max((v for v, _ in (*of_all, *findings)), key=VERDICTS.index, default="keep")
        rows.append(
            [
                v.name,
                found.unseen,
                found.distance,
                found.shift,
                held[at],
                shift.size,
                verdict,
                shift.is_uncertain,
            ]
        )
    fields = ["column", "unseen", "distance", "shift", "pairs", "label_shift", "verdict"]
    table = pd.DataFrame(rows, columns=[*fields, "label_shift_uncertain"])
    return Drift(table, frequencies, max(table["verdict"], key=VERDICTS.index), reasons)


def _label_findings(labels: LabelDrift) -> Iterator[tuple[str, str]]:
    if labels.new_classes:
        yield (
            "refit",
            f"The label has a new class: {names.listing(list(map(repr, labels.new_classes)))}",
        )
    if labels.overall:
        yield "extend", labels.overall


def _findings(
    found: Frequencies, held: float | None, label: LabelShift, limits: Drifting, worst: str
) -> Iterator[tuple[str, str]]:
    """`worst` is the verdict for a column whose values have changed at large."""
    excess = found.unseen - found.unseen_by_chance
    if excess > limits.max_unseen:
        yield worst if excess > _MOSTLY else "extend", f"{found.unseen:.1%} of the cells are unseen"
    if found.shift > limits.max_distance:
        yield worst, f"the values' frequencies have shifted by {found.shift:.2f}"
    if held is not None:
        yield "refit", f"only {held:.0%} of the values' co-occurrences still hold"
    if label.size > limits.max_label_shift and not label.is_uncertain:
        yield (
            "extend",
            f"the label's rates have moved by {label.size:.2f} standard deviations (to forget "
            "the old rates, extend with --refresh replace)",
        )
