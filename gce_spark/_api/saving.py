"""Refusals about a model's folder that can be made before any work is done."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gce_spark._options.groups import Training
from gce_spark._store import folders
from gce_spark._store.paths import local_path, qualify
from gce_spark.errors import SettingsError

# Settings that bear on where and how fast a model is trained, and not on which.
_INCIDENTAL = {"device", "memory_limit"}


def check_model_folder(
    folder: str, settings: Training, columns: Sequence[str] | None, *, overwrite: bool
) -> None:
    """The same model may be saved again, as a retry does. Other settings cannot give that."""
    there = folders.check_target(folder, "model", overwrite=overwrite)
    if there is None or overwrite:
        return
    stored, stored_columns = there["info"]["settings"], list(map(str.lower, there["columns"]))
    wanted = {key: value for key, value in settings.of(Training).items() if key not in _INCIDENTAL}
    wanted["normalization"] = settings.normalization_for(stored)
    if (
        there["parent"]
        or any(stored.get(key, value) != value for key, value in wanted.items())
        or list(map(str.lower, columns or stored_columns)) != stored_columns
    ):
        raise folders.occupied_error(folder, "model")


def check_outside_table(folder: str, output: str) -> None:
    paths = local_path(folder) or qualify(folder), qualify(output)
    inner, outer = (os.path.join(local_path(path) or path, "") for path in paths)
    if inner.startswith(outer):
        raise SettingsError(
            "The model is inside the output, where VACUUM would delete it. Move it."
        )
