"""Count on a CPU cluster, for train.py to take up.

Takes the arguments of `gce-spark count`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["count", *sys.argv[1:]])
