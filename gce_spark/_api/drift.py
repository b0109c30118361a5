"""drift."""

from __future__ import annotations

import os

import pandas as pd
from typing_extensions import Unpack

from gce_spark._api.inspecting import warn_of_unused_labels, write_page
from gce_spark._api.loading import ModelLike, open_model
from gce_spark._api.recounting import inherit_settings, new_rows, recount
from gce_spark._features.family import families
from gce_spark._frames.frame import AnyFrame
from gce_spark._host.progress import say
from gce_spark._inspect.drift import measure_drift
from gce_spark._inspect.page import render_drift
from gce_spark._inspect.reading_labels import Labels, read_labels
from gce_spark._options.calls import ForCount, ForDrift
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import DriftOptions
from gce_spark._options.resolving import resolve_options


@lists_options(ForDrift)
def drift(
    df: AnyFrame,
    model: ModelLike,
    *,
    html: str | os.PathLike[str] | None = None,
    labels: Labels | None = None,
    **options: Unpack[DriftOptions],
) -> pd.DataFrame:
    """Compare new rows, or Counts, with a model's: a row for each column.

    `unseen` is the share of cells that the model does not know, and `distance` the Jensen-Shannon
    distance between the frequencies then and now. `shift`, `pairs` and `label_shift` allow for
    chance, and decide the column's `verdict`: keep, extend or refit. The worst of those is printed,
    and stands in `attrs["verdict"]`. A label shift under five standard errors decides nothing, and
    has `label_shift_uncertain` set. With `html`, a page shows the values behind each verdict, and
    `labels` gives them their names, as for `inspect`.

    Example:
        verdict = gce.drift(this_week, "models/sales").attrs["verdict"]
    """
    with resolve_options(ForDrift, options) as limits:
        record, rows = open_model(model), new_rows(df)
        warn_of_unused_labels(labels, html)
        wanted = [f for f in families(record.parts) if f.can_count(record, rows)]
        counts = recount(rows, record, inherit_settings(ForCount(), record), wanted)
        value_names = read_labels(labels, [*record.vocabularies, *counts.vocabularies])
        found = measure_drift(record, counts, limits)
        if html is not None:
            write_page(html, render_drift(found, record, counts, value_names))
        say(found.sentence)
        found.table.attrs.update(verdict=found.verdict, reasons=found.reasons)
        return found.table
