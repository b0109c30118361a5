"""Spark's Python daemon, without reading every zip and jar on its path again before each task.

From Python 3.10 to 3.12 that takes longer than a test's task does. No archive ever changes.
"""

import zipimport

from pyspark import daemon

if __name__ == "__main__":
    zipimport.zipimporter.invalidate_caches = lambda self: None
    daemon.manager()
