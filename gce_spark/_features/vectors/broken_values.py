"""The values whose co-occurrences broke, each with the partner that it has lost most."""

from __future__ import annotations

import numpy as np

from gce_spark._features.value_table import LISTED, ValueRef, ValueTable
from gce_spark._features.vectors.drift import Landmarks
from gce_spark._model.record import ModelRecord


def list_broken_values(model: ModelRecord, landmarks: Landmarks, column: int) -> ValueTable:
    start, stop = model.offsets[column : column + 2]
    lost, signal = landmarks.signal - landmarks.held, landmarks.signal.sum(axis=1)
    loss = lost.sum(axis=1)
    is_own = (start <= landmarks.nodes) & (landmarks.nodes < stop)
    own = np.flatnonzero(is_own & (loss > 0) & (signal > 0))
    rows = []
    for at in own[np.argsort(-loss[own], kind="stable")[:LISTED]].tolist():
        other = int(lost[at].argmax())
        span = slice(*model.offsets[other : other + 2])
        then, now = (
            edges[at, span].toarray()[0] * landmarks.is_partner[span]
            for edges in (landmarks.then, landmarks.now)
        )
        then, now = then / then.sum(), now / now.sum()
        partner = int((then - now).argmax())
        rows.append(
            (
                ValueRef(model.vocabularies[column], int(landmarks.nodes[at] - start)),
                f"{max(0, 1 - loss[at] / signal[at]):.0%}",
                ValueRef(model.vocabularies[other], partner),
                f"{then[partner]:.1%}",
                f"{now[partner]:.1%}",
            )
        )
    return ValueTable(
        column,
        "Values whose co-occurrences broke",
        ("value", "holds", "lost partner", "then", "now"),
        rows,
        "How much of each value's pattern holds, and the partner whose share of its "
        "co-occurrences fell most.",
    )
