"""The whole job: count, train and encode.

Takes the arguments of `gce-spark run`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
