"""Features of test rows that are refreshed each period, as a nightly `extend` would do."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gce_spark._features.temporal.events import Events, combination_hashes, read_events, timeline_of
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.timeline import Timeline
from gce_spark._model.block import Matrix
from gce_spark._model.record import ModelRecord
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells, raw_cells
from gce_spark._values.hashing import Hashes


def backfill_rows(spec: TemporalSpec, rows: pd.DataFrame) -> Matrix:
    """Each row's temporal features, from the rows before it."""
    events = _read(spec, rows)
    return np.hstack(
        [own.features(hashes, events.periods) for own, hashes in _timelines(spec, events)]
    )


def refresh_statistics(
    model: ModelRecord, spec: TemporalSpec, rows: pd.DataFrame, start: int
) -> Matrix:
    """The statistics of the rows from `start` on, from all the periods that each may see.

    The mean and the smoothing stay those of the model.
    """
    info, crosses = model.info["statistics"], model.parts["statistics"].aggregate.target_spec.groups
    spec, found = replace(spec, crosses=crosses), []
    events, mean = _read(spec, rows), np.array(info["mean"])
    for (timeline, hashes), cross in zip(_timelines(spec, events), info["groups"], strict=True):
        sums = timeline.visible(hashes[start:], events.periods[start:])[0][:, 0].T
        (n, s), smoothing = spec.split_label(sums), np.array(cross["smoothing"])
        rates = (s.T + smoothing * mean) / (n[:, None] + smoothing)
        found += [
            rates if spec.classes is None else np.log(rates / (1 - rates)),
            np.log1p(sums[:1].T),
        ]
    return np.hstack(found, dtype=np.float32)


def _read(spec: TemporalSpec, rows: pd.DataFrame) -> Events:
    columns = enumerate(names.resolve(spec.event_columns, list(rows.columns)))
    cells = [
        raw_cells(rows[c], c) if at in spec.raw else pandas_cells(rows, [c])[0] for at, c in columns
    ]
    return read_events(spec, cells, knows_all_classes=False)


def _timelines(spec: TemporalSpec, events: Events) -> Iterator[tuple[Timeline, Hashes]]:
    for cross in spec.crosses[1:]:
        yield timeline_of(spec, events, cross), combination_hashes(events.values, cross)
