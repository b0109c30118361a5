"""From the measures to keep, extend or refit."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from gce_spark._counts.record import CountsRecord
from gce_spark._inspect.drift.company import compare_company
from gce_spark._inspect.drift.frequencies import Frequencies, compare_frequencies
from gce_spark._inspect.drift.labels import label_shifts
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Drifting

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
    evidence, shifts = compare_company(model, counts), label_shifts(model, counts)
    held, broken = evidence.scores(range(len(shifts)))[0], evidence.broken(limits.min_pairs)
    rows, reasons = [], []
    for at, (name, found) in enumerate(zip(model.columns, frequencies, strict=True)):
        findings = list(_findings(found, held[at] if at in broken else None, shifts[at], limits))
        reasons += [f"In {name!r}, {reason}." for _, reason in findings]
        verdict = max((verdict for verdict, _ in findings), key=VERDICTS.index, default="keep")
        rows.append(
            [name, found.unseen, found.distance, found.shift, held[at], shifts[at], verdict]
        )
    fields = ["column", "unseen", "distance", "shift", "pairs", "label_shift", "verdict"]
    table = pd.DataFrame(rows, columns=fields)
    return Drift(table, frequencies, max(table["verdict"], key=VERDICTS.index), reasons)


def _findings(
    found: Frequencies, held: float | None, label_shift: float, limits: Drifting
) -> Iterator[tuple[str, str]]:
    excess = found.unseen - found.unseen_by_chance
    if excess > limits.max_unseen:
        yield (
            "refit" if excess > _MOSTLY else "extend",
            f"{found.unseen:.1%} of the cells are unseen",
        )
    if found.shift > limits.max_distance:
        yield "refit", f"the values' frequencies have shifted by {found.shift:.2f}"
    if held is not None:
        yield "refit", f"only {held:.0%} of the values' company still holds"
    if label_shift > limits.max_label_shift:
        yield "refit", f"the label's rates have moved by {label_shift:.2f} standard deviations"
