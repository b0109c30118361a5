"""Count and train, and save the model.

Takes the arguments of `gce-spark fit`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
