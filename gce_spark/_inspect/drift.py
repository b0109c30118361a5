"""From the measures to keep, extend or refit.

The verdict is refit only where that gives what `extend` cannot: other vectors, other bins or a new
class. Statistics are sums, which an extension brings up to date just as a refit would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Finding, families
from gce_spark._features.value_table import ValueTable
from gce_spark._inspect.frequencies import Frequencies, compare_frequencies
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Drifting

VERDICTS = ("keep", "extend", "refit")
_MOSTLY = 0.5  # Past this share of unseen values, a column has been replaced, and has not grown.


@dataclass(frozen=True)
class Drift:
    table: pd.DataFrame
    value_tables: list[ValueTable]
    verdict: str
    reasons: list[str]

    @property
    def sentence(self) -> str:
        return f"Verdict: {self.verdict}. " + (
            " ".join(self.reasons) or "Nothing is past its limit."
        )


def measure_drift(model: ModelRecord, counts: CountsRecord, limits: Drifting) -> Drift:
    both = zip(model.vocabularies, counts.vocabularies, strict=True)
    frequencies = [compare_frequencies(at, old, new) for at, (old, new) in enumerate(both)]
    checked = [family.check_drift(model, counts, limits) for family in families(model.parts)]
    found, needs_refit = [], any(own.needs_refit for own in checked)
    for at, (v, measured) in enumerate(zip(model.vocabularies, frequencies, strict=True)):
        worst = "refit" if needs_refit or v.edges is not None else "extend"
        found += [Finding(at, *finding) for finding in _findings(measured, limits, worst)]
    found += [finding for own in checked for finding in own.found]
    found.sort(key=lambda finding: -1 if finding.column is None else finding.column)
    verdicts = [
        max(
            (f.verdict for f in found if f.column in (None, at)), key=VERDICTS.index, default="keep"
        )
        for at in range(len(model.columns))
    ]
    table = {
        "column": model.columns,
        **{key: [getattr(f, key) for f in frequencies] for key in ("unseen", "distance", "shift")},
        "pairs": np.nan,
        "label_shift": np.nan,
        "verdict": verdicts,
        "label_shift_uncertain": False,
        **{key: values for own in checked for key, values in own.measures.items()},
    }
    reasons = [
        f"{reason}." if at is None else f"In {model.columns[at]!r}, {reason}."
        for at, _, reason in found
    ]
    listed = [values for own in frequencies for values in own.value_tables]
    listed += [values for own in checked for values in own.value_tables]
    return Drift(pd.DataFrame(table), listed, max(verdicts, key=VERDICTS.index), reasons)


def _findings(found: Frequencies, limits: Drifting, worst: str) -> Iterator[tuple[str, str]]:
    """`worst` is the verdict for a column whose values have changed at large."""
    excess = found.unseen - found.unseen_by_chance
    if excess > limits.max_unseen:
        yield worst if excess > _MOSTLY else "extend", f"{found.unseen:.1%} of the cells are unseen"
    if found.shift > limits.max_distance:
        yield worst, f"the values' frequencies have shifted by {found.shift:.2f}"
