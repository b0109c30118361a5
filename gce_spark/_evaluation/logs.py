"""What each log and each profile adds: the features of all logs, and those with a part left out."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._evaluation.candidates import Candidate, Features, Fold
from gce_spark._evaluation.results import RANDOM, RANDOM_FOR, WITHOUT
from gce_spark._frames.rows import batch_of
from gce_spark._model.record import LOGS, ModelRecord

# From training rows to a model of the logs, and the same with random vectors.
FitLogs = Callable[[pd.DataFrame], tuple[ModelRecord, ModelRecord]]


class _Part(NamedTuple):
    title: str
    floats: NDArray[np.bool_]  # which of the model's are its own


def log_candidates(fit: FitLogs, first: Fold, flags: str) -> list[Candidate]:
    """The first fold's model tells which parts there are."""
    model = _fitted(fit, first)[0]
    logs, profiles = list(_logs(model)), list(_profiles(model))
    control = RANDOM if profiles else None
    found = [Candidate(LOGS, LOGS, partial(_encode, fit, None, False), control, flags)]
    found += [Candidate(RANDOM, "control", partial(_encode, fit, "", True))] * bool(profiles)
    for title, floats in [*logs, *profiles]:
        if not floats.all():
            found.append(
                Candidate(WITHOUT + title, "ablation", partial(_encode, fit, title, False))
            )
    for title, _ in profiles if len(profiles) > 1 else ():
        found.append(Candidate(RANDOM_FOR + title, "ablation", partial(_encode, fit, title, True)))
    return found


def _fitted(fit: FitLogs, fold: Fold) -> tuple[ModelRecord, ModelRecord]:
    if LOGS not in fold.models:
        started = time.perf_counter()
        fold.models[LOGS], fold.models[RANDOM] = fit(fold.train)
        for name in (LOGS, RANDOM):
            model = fold.models[name]
            train, test = (
                model.lookup.floats(batch_of(own, model)) for own in (fold.train, fold.test)
            )
            fold.done[name] = (train, test), time.perf_counter() - started
    return fold.models[LOGS], fold.models[RANDOM]


def _encode(fit: FitLogs, title: str | None, is_random: bool, fold: Fold) -> Features:
    model = _fitted(fit, fold)[0]
    if not title:
        return fold.done[RANDOM if is_random else LOGS][0]
    parts = dict([*_logs(model), *_profiles(model)])
    chosen = parts.get(title, np.zeros(model.lookup.width, bool))
    train, test = (
        np.where(chosen, random, own) if is_random else own[:, ~chosen]
        for own, random in zip(fold.done[LOGS][0], fold.done[RANDOM][0], strict=True)
    )
    return train, test


def _logs(model: ModelRecord) -> Iterator[_Part]:
    owners = np.repeat([log.name for log in model.logs], [b.width for b in model.lookup.keyed])
    return (_Part(f"log {name}", owners == name) for name in dict.fromkeys(owners) if name)


def _profiles(model: ModelRecord) -> Iterator[_Part]:
    for log, span in zip(model.logs, model.lookup.slices.values(), strict=True):
        ends = log.record.parts[LOGS].blocks[0].formula.ends()
        for column in log.aggregate.spec.lookups:
            floats = np.zeros(model.lookup.width, bool)
            floats[span] = [end.rpartition("_")[0] == f"{column}_profile" for end in ends]
            yield _Part(f"the profile of {column} in {log.title}", floats)
