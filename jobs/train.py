"""Train on saved counts. Only the driver works, so give it the GPU and few executors.

Takes the arguments of `gce-spark train`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
