"""Compare new rows with a saved model.

Takes the arguments of `gce-spark drift`.
"""

import sys

from gce_spark._cli.main import main

if __name__ == "__main__":
    main(["drift", *sys.argv[1:]])
