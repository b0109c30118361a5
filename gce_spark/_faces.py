"""Opens pickles of format 2, which look for `Model` and `Counts` in modules below this one."""

import sys

from gce_spark._api import counts, model

sys.modules[f"{__name__}.counts"] = counts
sys.modules[f"{__name__}.model"] = model
