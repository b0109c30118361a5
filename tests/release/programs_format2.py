"""Programs written against the release of format 2, with every keyword that it added."""

import numpy as np
import pandas as pd

import gce_spark as gce
from tests import support
from tests.release.programs_format1 import run_commands

COLUMNS = ["sku", "shop"]
STATISTICS = {"features": ["statistics"], "label": "y", "fold_by": ["id"]}
BASKETS = {
    "group_by": ["shop"],
    "max_group_size": 50,
    "weight": "day",
    "half_life": 2.0,
    "time_column": "day",
}
LIMITS = {"max_unseen": 0.01, "max_distance": 0.3, "min_pairs": 0.5, "max_label_shift": 0.25}
WRITING = {
    "mode": "append",
    "run_id": "stream",
    "batch_id": 3,
    "allow_sibling": True,
    "write_engine": "direct",
    "layout": "packed",
    "dtype": "float16",
    "model_column": "by",
    "cross_fit": True,
}
FIT = "--columns sku,shop --features vectors,statistics --label y --fold-by id --method spectral"
COMMANDS = [
    f"run sales.csv {FIT} --where day<3 --groups sku*shop --model s --output ./st",
    "count sales.csv --columns sku --group-by shop --bins id=4 --counts sc",
    "drift sales.csv --where day=3 --model s --fail-on never --html d.html",
    "extend sales.csv --where day=3 --base s --model s --overwrite-model --keep-versions 5",
    "encode sales.csv --where day=4 --model s --select sku --no-cross-fit --output ./su",
    "history s",
    "inspect s",
    "inspect ./st",
    "diff s s --align",
    "export s --output s.parquet --unit --typed --with-ids --dialect duckdb",
    "neighbors s --column sku --k 2 --search exact --output n.parquet",
    "neighbors sc --column sku --min-together 1",
    "rollback s absent",
]


def python_program(spark):
    """Runs in a folder that holds sales.csv. Returns what it can see of each result."""
    df = gce.read("sales.csv", spark=spark, where="day < 3")
    later = pd.read_csv("sales.csv").query("day >= 3")
    both = STATISTICS | {"features": "vectors,statistics", "groups": ["sku*shop"]}
    model = gce.fit(df, COLUMNS, dim=3, loss="likelihood", epochs=2, max_cells=1_000, **both)
    written = gce.write(df, model, "./sw", **WRITING)
    extended = gce.extend(later, model, refresh="add", remember=True)
    for version in (model, extended):
        version.save("versions", overwrite=True, keep_versions=5)
    gce.rollback("versions", model.id[:8])
    baskets = gce.count(later, ["sku"], bins={"id": [100, 200]}, **BASKETS)
    together = gce.neighbors(baskets, "sku", relation="together", k=2, min_together=1, min_count=1)
    drift = gce.drift(later, model, html="drift.html", **LIMITS)
    packed = gce.encode(later, model, layout="ids", cross_fit=False)["embedding"]
    join = gce.export(model, "s2.parquet", unit=True, typed=True, with_ids=True, dialect="spark")
    return {
        "names": [model.feature_names, model.select(["shop"]).feature_names],
        "written": [written.version, written.rows, written.engine, written.engine_reason],
        "history": [
            gce.history("versions")["current"].tolist(),
            gce.load("versions", version=extended.id).parent == model.id,
        ],
        "baskets": [baskets.sizes, baskets.n_pairs, len(together)],
        "verdict": drift.attrs["verdict"],
        "unpacked": bool(np.array_equal(model.unpack(packed), model.lookup(later))),
        "join": join.count("LEFT JOIN"),
    }, {
        "Counts.info": baskets.info,
        "Model.info": extended.info,
        "drift": dict.fromkeys([*drift, *drift.attrs]),
        "diff": dict.fromkeys(gce.diff(model, extended, align=True)),
        "history": dict.fromkeys(gce.history("versions")),
        "neighbors": dict.fromkeys(together),
        "export": dict.fromkeys(pd.read_parquet("s2.parquet")),
    }


def shell_program():
    return run_commands(COMMANDS)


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
