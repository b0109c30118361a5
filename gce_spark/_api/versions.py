"""history and rollback: the models that a folder has held."""

from __future__ import annotations

import os

import pandas as pd
from typing_extensions import Unpack

from gce_spark._host.progress import say
from gce_spark._options.groups import Output
from gce_spark._options.keywords import Quiet
from gce_spark._options.resolving import resolve_options
from gce_spark._store import folders


def history(path: str | os.PathLike[str], **options: Unpack[Quiet]) -> pd.DataFrame:
    """The versions in a model's folder, oldest first: id, parent, created, current, space_id."""
    with resolve_options(Output, options):
        return pd.DataFrame(
            {
                "id": manifest["id"],
                "parent": manifest.get("parent"),
                "created": pd.Timestamp(manifest["created"]),
                "current": is_current,
                "space_id": manifest.get("space_id"),
            }
            for manifest, is_current in folders.versions(path)
        )


def rollback(path: str | os.PathLike[str], version: str, **options: Unpack[Quiet]) -> None:
    """Make an earlier version the folder's current one. The later ones stay in its history."""
    with resolve_options(Output, options):
        folders.roll_back(path, version)
        say(f"{os.fspath(path)} now opens as {version}.")
