"""Encode a table, or one partition of it, with a saved model.

Takes the arguments of `gce-spark encode`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["encode", *sys.argv[1:]])
