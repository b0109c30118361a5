"""Programs written against the release of format 1. They pass every keyword that it had."""

import contextlib
import json
from pathlib import Path

import gce_spark as gce
from gce_spark._cli.main import main

FOLDING = {"min_count": 1, "max_values": 1_000, "max_pairs": 10_000}
COUNTING = {**FOLDING, "count_engine": "auto", "label": "y", "numeric": ["day"]}
TRAINING = {
    "method": "diffpool",
    "preset": "paper",
    "dim": 8,
    "pad": True,
    "seed": 1,
    "normalization": "lift",
    "diagonal": 0.1,
    "representation": "logits",
    "init": "spectral",
    "hidden": 16,
    "epochs": 2,
    "learning_rate": 0.001,
    "device": "cpu",
    "memory_limit": 4.0,
    "task": "auto",
    "sample_rows": 1_000,
    "batch_size": 64,
    "walks": 2,
    "walk_length": 5,
}
READING = {
    "format": "csv",
    "where": "day > 0",
    "version_as_of": None,
    "delimiter": ",",
    "encoding": "utf-8",
    "escape": "double",
    "header": True,
    "names": ["id", "day", "sku", "shop", "y"],
    "skip_rows": 0,
    "null_values": ["NA"],
}
ENCODING = {"encode_engine": "arrow", "output_column": "e", "layout": "array", "keep": ["id"]}
WRITING = {
    "mode": "overwrite",
    "replace_where": "day > 0",
    "partition_by": ["day"],
    "run_id": "night",
    "allow_empty": False,
    "max_unseen_rate": 0.5,
    "retries": 1,
}
EVALUATING = {
    "methods": ["spectral"],
    "classifiers": ["linear"],
    "dims": [2],
    "folds": 2,
    "time_column": "id",
}
FIT = "sales.csv --columns sku,shop --method spectral --dim 4"
COMMANDS = [
    "run --config job.yaml",
    f"fit {FIT} --where day=1 --model m2",
    "count sales.csv --columns sku,shop --counts c",
    "train --counts c --model m3 --epochs 2",
    "encode sales.csv --model m --output ./t --mode append --run-id a",
    "encode sales.csv --model m --output ./t --where day=9 --mode overwrite",
    "encode sales.csv --model m2 --output ./t --mode append",
    "extend sales.csv --base m2 --model m4",
    f"evaluate {FIT} --label y --classifiers linear --folds 2",
    "inspect m --column sku --value g0-p0",
    "inspect m --column sku",
    "inspect absent",
    "diff m2 m4",
    "export m --output lookup.parquet",
]
JOB = """\
input: sales.csv
columns: [sku, shop]
method: spectral
dim: {"*": 4, sku: 8}
model: m
overwrite-model: true
output: ./t
partition_by: [day]
"""


def python_program(spark):
    """Runs in a folder that holds sales.csv. Returns what it can see of each result."""
    df = gce.read("sales.csv", spark=spark, quiet=True, **READING)
    rows, columns = df.toPandas(), ["sku", "shop"]
    counts = gce.count(df=df, columns=columns, quiet=True, **COUNTING)
    model = gce.train(counts=[counts], quiet=True, **TRAINING, **FOLDING)
    fitted = gce.fit(df=rows, columns=columns, start=None, quiet=True, **COUNTING, **TRAINING)
    extended = gce.extend(df=rows, model=model, anchor=0.5, quiet=True, **COUNTING)
    written = gce.write(df=df, model=model, table="./w", quiet=True, **ENCODING, **WRITING)
    gce.export(model=model, output="./x", spark=spark, format="delta", mode="error", quiet=True)
    options = {**COUNTING, **TRAINING, **EVALUATING}
    evaluation = gce.evaluate(df=rows, columns=columns, quiet=True, **options)
    return {
        "counts": [counts.id, counts.rows, counts.sizes, counts.n_pairs, repr(counts)],
        "fit": [fitted.id == model.id, model.width, model.sizes, model.columns],
        "written": [written.version, written.rows, written.skipped, written.rates],
        "encoded": gce.encode(df=df, model=model, quiet=True, **ENCODING).dtypes,
    }, {
        "Counts.info": counts.info,
        "Model.info": extended.info,
        "export": dict(gce.read("./x", spark=spark).dtypes),
        "vectors": dict.fromkeys(model.vectors(column="sku")),
        "neighbors": dict.fromkeys(model.neighbors(column="sku", value="g0-p0", k=2)),
        "diff": dict.fromkeys(gce.diff(a=model, b=extended)),
        "evaluation": evaluation.to_dict(),
    }


def shell_program():
    Path("job.yaml").write_text(JOB)
    return run_commands(COMMANDS)


def run_commands(lines):
    """Runs in a folder that holds sales.csv. Returns each command's exit code and report."""
    found = {}
    for line in lines:
        with contextlib.suppress(SystemExit):
            main([*line.split(), "--report", "report.json", "--quiet"])
        report = json.loads(Path("report.json").read_text())
        found[line] = report["exit_code"], report
    return found
