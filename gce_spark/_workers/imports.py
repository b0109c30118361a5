"""Spare a Python worker's next task the reading of every archive on its path."""

from __future__ import annotations

import sys
from zipimport import zipimporter


def forget_zip_importers() -> None:
    """Spark invalidates Python's import caches before each task.

    From Python 3.10 to 3.12, every package that came from a zip or a jar then reads that archive's
    index again, which takes longer than a small task. Python makes importers anew as it needs them.
    """
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
