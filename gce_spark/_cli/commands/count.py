"""gce-spark count"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._cli.context import Run
from gce_spark._options.groups import (
    Counting,
)
from gce_spark._store import folders
from gce_spark.errors import SettingsError


def execute(run: Run) -> None:
    """Count values and pairs, for training later or elsewhere."""
    if len(run.job.counts) > 1:
        raise SettingsError("count writes one folder. Give --counts once.")
    folder, overwrite = run.job.counts[0], run.job.overwrite_counts
    folders.check_target(folder, "counts", overwrite=overwrite)
    df = run.read()
    with run.timed("count"):
        counts = gce.count(df, run.job.columns, **run.options(Counting))
    counts.save(folder, overwrite=overwrite)
    run.report |= {
        "rows": counts.rows,
        "values": counts.sizes,
        "pairs": counts.n_pairs,
        "dropped_share": counts.dropped_share,
        "counts": {"path": folder, "id": counts.id},
    }
