"""gce-spark extend"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.loading import as_model
from gce_spark._cli.context import Run
from gce_spark._cli.models import save
from gce_spark._options.groups import (
    Counting,
    Extending,
)
from gce_spark._store import folders


def execute(run: Run) -> None:
    """Add new values to a model, leaving the old vectors as they are."""
    base = as_model(str(run.job.base))
    folders.check_target(str(run.job.model), "model", overwrite=run.job.overwrite_model)
    rows = run.new_rows()
    with run.timed("extend"):
        model = gce.extend(rows, base, **run.options(Extending, Counting))
    save(run, model)
    added = {name: size - base.sizes[name] for name, size in model.sizes.items()}
    run.report |= {"added": added, "model": run.identity(model)}
    run.report |= {key: info for key, info in model.info.items() if key == "temporal"}
