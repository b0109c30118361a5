"""A night: bring the model and the output into agreement with the input.

Takes the arguments of `gce-spark update`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["update", *sys.argv[1:]])
