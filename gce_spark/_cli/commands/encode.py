"""gce-spark encode"""

from __future__ import annotations

import dataclasses

from gce_spark._api.encoding import write_prepared
from gce_spark._api.loading import open_model
from gce_spark._api.running import prepare_output
from gce_spark._api.saving import check_outside_table
from gce_spark._cli.context import Run
from gce_spark._options.calls import ForWrite
from gce_spark._store import folders


def execute(run: Run) -> None:
    """Encode a table into Delta with a saved model."""
    folder, output = str(run.job.model), str(run.job.output)
    folders.versions(folder)  # Refuses a wrong path before Spark starts.
    check_outside_table(folder, output)
    write = prepare_output(run.read(), folder, output, run.settings(ForWrite))
    model = run.model()
    run.report["model"] = run.identity(model)
    with run.timed("encode"):
        run.report["output"] = dataclasses.asdict(
            write_prepared(write, open_model(model), run.events())
        )
