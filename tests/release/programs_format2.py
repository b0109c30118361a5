"""The rows and options from which the release of format 2 made its fixtures."""

import numpy as np
import pandas as pd

from tests import support

COLUMNS = ["sku", "shop"]
STATISTICS = {"features": ["statistics"], "label": "y", "fold_by": ["id"]}
BASKETS = {
    "group_by": ["shop"],
    "max_group_size": 50,
    "weight": "day",
    "half_life": 2.0,
    "time_column": "day",
}


def rows():
    """Sales with a column of each kind that statistics, bins and arrays are made of."""
    sales = support.sales(120, groups=2)
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(sales["id"] * 7, "h")
    return sales.assign(
        at=times,
        spelled=times.dt.strftime("%Y-%m-%d %H:%M:%S"),
        member=(sales["id"] % 3 == 0).astype(str),
        grade=sales["id"] % 12,
        stars=5 + 5 * sales["y"],
        price=(sales["id"] % 17 / 10).astype(np.float32),
        tags=[[sku, shop] for sku, shop in zip(sales["sku"], sales["shop"], strict=True)],
    )


# The models that were stored: each one's columns and options.
MODELS = {
    "both": (COLUMNS, STATISTICS | {"features": ["vectors", "statistics"], "dim": 3}),
    "by-time": (COLUMNS, STATISTICS | {"fold_by": "at"}),
    "by-text": (COLUMNS, STATISTICS | {"fold_by": "spelled", "label": "member"}),
    "by-cells": (["sku", "member"], STATISTICS | {"fold_by": None, "label": "stars"}),
    "grades": (["shop"], STATISTICS | {"label": "grade"}),
    "prices": (["sku"], STATISTICS | {"label": "price", "min_count": 12}),
    "bins": (["sku", "tags"], {"bins": {"price": 4}, "dim": 2, "method": "spectral"}),
}
COUNTS = {
    "sums": (COLUMNS, STATISTICS | {"label": "stars"}),
    "baskets": (["sku"], BASKETS),
}
