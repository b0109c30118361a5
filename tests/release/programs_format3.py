"""The rows and options from which the release of format 3 made its fixtures."""

import numpy as np
import pandas as pd

COLUMNS = ["user", "film"]
TEMPORAL = {"features": ["temporal"], "time_column": "at", "label": "liked"}
AFFINITY = {
    "features": ["affinity"],
    "label": "liked",
    "fold_by": ["id"],
    "affinity_pairs": ["user*film"],
    "dim": 3,
}


def rows():
    """Ratings over ten days, with a time and a number in each form that the release read."""
    random, ids = np.random.default_rng(3), np.arange(200)
    user, film = random.integers(12, size=200), random.integers(9, size=200)
    at = pd.Timestamp("2024-01-26", tz="UTC") + pd.to_timedelta(ids * 72, "min")
    liked = ((user + film) % 2 == 0) ^ (random.random(200) < 0.2)
    return pd.DataFrame(
        {
            "id": ids,
            "day": ids // 20 + 1,
            "user": [f"u{number}" for number in user],
            "film": film,
            "liked": liked.astype(int),
            "stars": 1.5 + 2 * liked + ids % 3 / 2,
            "mood": np.array(["calm", "glad", "sad"])[(user + ids // 7) % 3],
            "price": np.where(ids % 11 == 0, np.nan, ids % 13 * 1.25),
            "at": at,
            "naive": at.tz_localize(None),
            "spelled": at.strftime("%Y/%m/%d %H:%M"),
            "digits": at.strftime("%Y%m%d").astype(int),
        }
    )


MODELS = {
    "temporal": TEMPORAL | {"aggregate": ["price"]},
    "zoned": TEMPORAL | {"time_zone": "America/New_York", "period": "hour", "delay": 2},
    "naive": TEMPORAL | {"time_column": "naive", "label": "mood", "half_lives": [2]},
    "spelled": TEMPORAL | {"time_column": "spelled", "label": "stars"},
    "digits": TEMPORAL | {"time_column": "digits", "label": None},
    "numbered": TEMPORAL | {"time_column": "day", "open_periods": 2},
    "affinity": AFFINITY,
    "by-cells": AFFINITY | {"features": ["statistics", "affinity"], "fold_by": None},
    "all": AFFINITY
    | TEMPORAL
    | {"features": ["vectors", "statistics", "temporal", "affinity"], "label": "stars"},
}
COUNTS = {
    "periods": TEMPORAL,
    "pairs": {key: value for key, value in AFFINITY.items() if key != "dim"},
    "cells": {"features": ["statistics"], "label": "liked"},
}
