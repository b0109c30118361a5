"""Add new values to a saved model.

Takes the arguments of `gce-spark extend`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["extend", *sys.argv[1:]])
