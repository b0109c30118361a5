"""What a temporal model sums, and the features that it makes of the sums.

A row of period t sees the events up to period t − 1 − delay. n and s are their count and label sum,
and n_h and s_h the same with an event of period u weighted by 2^(−(t − u)/h). p is the fit's mean.

    rate = (s + 4p) / (n + 4)         recent rate = (s_h + rate) / (n_h + 1)
"""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gce_spark._model.block import Matrix
from gce_spark._values.times import Clock
from gce_spark._values.vocabulary import Cross, Doubles, Ints

SMOOTHING = 4
RECENCY_CAP = 1_000
_LEAST_WEIGHT = 1e-300  # Below this, a decayed mean is too near to underflow to be trusted.
_LEAST_REST = 1e-11  # Below this, 1 minus a rate has lost too many digits.


@dataclass(frozen=True)
class TemporalSpec:
    """An entry's sums lie in slots: its rows, the label's, and two for each number.

    A label of classes has the rows of each. A numeric label, like any number, has how many cells
    are present and their total.
    """

    clock: Clock
    columns: tuple[str, ...] = ()
    crosses: tuple[Cross, ...] = ()  # first the empty one, whose only combination is all events
    label: str | None = None
    classes: tuple[str, ...] | None = None  # None for a numeric label, and for none
    numbers: tuple[str, ...] = ()  # the option `aggregate`
    half_lives: tuple[float, ...] = ()
    delay: int = 0
    open_periods: int = 1
    max_cells: int = 1
    priors: tuple[float, ...] = ()  # the fit's means: of each rate, and then of each number

    @classmethod
    def restored(cls, fields: dict[str, Any]) -> TemporalSpec:
        given: dict[str, Any] = {
            k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()
        }
        crosses = tuple(map(tuple, fields["crosses"]))
        given.update(clock=Clock(**fields["clock"]), crosses=crosses)
        return cls(**given)

    def stored(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def event_columns(self) -> list[str]:
        return [*self.columns, self.clock.column, *filter(None, [self.label]), *self.numbers]

    @property
    def raw(self) -> list[int]:
        """The positions of the time and the numbers among those."""
        width = len(self.columns)
        return [width, *range(width + 1 + (self.classes is not None), len(self.event_columns))]

    @property
    def label_slots(self) -> int:
        return 0 if self.label is None else 2 if self.classes is None else len(self.classes)

    @property
    def slots(self) -> int:
        return 1 + self.label_slots + 2 * len(self.numbers)

    @property
    def rates(self) -> int:
        """One serves two classes."""
        return 1 if self.label_slots == 2 else self.label_slots

    @property
    def budget(self) -> int:
        """A combination of many slots takes the room of several."""
        return max(1, self.max_cells * 3 // max(3, self.slots))

    @property
    def feature_ends(self) -> list[str]:
        """What follows a cross's name in those of its features."""
        recent = [f"_hl{h:g}".replace(".", "_") for h in self.half_lives]
        rates = ["past_rate"] if self.rates == 1 else [f"past_rate_{k}" for k in range(self.rates)]
        ends = [f"{what}{span}" for what in (*rates, "past_count") for span in ("", *recent)]
        ends.append("recency")
        for name in self.numbers:
            ends += [f"{name}_mean{span}" for span in ("", *recent)]
            ends += [f"{name}_sum{span}" for span in recent]
        return ends

    def split_label(self, sums: Doubles) -> tuple[Doubles, Doubles]:
        """From [slots, ...] to the labelled rows, and the sum of each rate's outcome."""
        own = sums[1 : 1 + self.label_slots]
        return own[0] if self.classes is None else own.sum(axis=0), own[-self.rates :]


class Formulas:
    """From running sums to features, for one combination or for millions alike."""

    def __init__(self, spec: TemporalSpec) -> None:
        self.spec, self.width = spec, len(spec.feature_ends)
        self._exponents = decay_exponents(spec)[:, None]
        self._pseudo_sums = SMOOTHING * np.array(spec.priors[: spec.rates])[:, None, None]

    def __call__(self, running: Doubles, ages: Ints) -> Matrix:
        """`running` is [combinations, 1 + half-lives, slots], as of `ages` periods ago."""
        spec, then = self.spec, np.ascontiguousarray(running.T)
        now, found = then * np.exp2(self._exponents * ages), []
        if spec.label is not None:
            rates = _rates(*spec.split_label(now), self._pseudo_sums)
            found += list(rates if spec.classes is None else np.log(rates / self._rest(rates, now)))
        found += [np.log1p(now[0]), np.log1p(np.minimum(ages, RECENCY_CAP))[None]]
        for at, prior in enumerate(spec.priors[spec.rates :]):
            slot = 1 + spec.label_slots + 2 * at
            present, means = (
                then[slot] > _LEAST_WEIGHT,
                then[slot + 1] / then[slot].clip(_LEAST_WEIGHT),
            )
            found += [
                np.where(present, means, np.where(present[0], means[0], prior)),
                now[slot + 1, 1:],
            ]
        return np.concatenate(found, dtype=np.float32).T

    def _rest(self, rates: Doubles, now: Doubles) -> Doubles:
        """1 minus each rate. Where a rate is all but 1, that comes from the other classes' sums."""
        rest, spec = 1 - rates, self.spec
        if rest.min(initial=1) >= _LEAST_REST:
            return rest
        classes = now[1 : 1 + spec.label_slots]
        others = np.tensordot(1 - np.eye(len(classes))[-spec.rates :], classes, 1)
        pseudo_sums = (SMOOTHING - self._pseudo_sums).clip(1e-9)  # Priors have nine digits.
        return np.where(rest < _LEAST_REST, _rates(classes.sum(axis=0), others, pseudo_sums), rest)


def _rates(n: Doubles, s: Doubles, pseudo_sums: Doubles) -> Doubles:
    """[rates, 1 + half-lives, combinations]"""
    rate = (s[:, :1] + pseudo_sums) / (n[:1] + SMOOTHING)
    rates = (s + rate) / (n + 1)
    rates[:, :1] = rate
    return rates


def decay_exponents(spec: TemporalSpec) -> Doubles:
    """A period multiplies a sum by 2 to these: first that over all time, then each half-life's."""
    return np.array([0.0, *(-1 / h for h in spec.half_lives)])
