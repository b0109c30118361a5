"""What baskets cost: counting beside a self-join, the whole job, and a million neighbours."""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame

import gce_spark as gce
from benchmarks import datasets
from benchmarks.measuring import hardware, median
from gce_spark._inspect.neighbors import approximate_knn, exact_knn
from gce_spark._model.block import unit_rows


def self_join(df: DataFrame) -> pd.DataFrame:
    a, b = (df.selectExpr("basket_id", f"product_id AS {side}").distinct() for side in "ab")
    return a.join(b, "basket_id").where("a < b").groupBy("a", "b").count().toArrow().to_pandas()


def counting() -> None:
    df = gce.read(datasets.journey_file("transactions"))
    tenth, found = df.where("basket_id % 10 = 0"), []

    def count(frame: DataFrame) -> gce.Counts:
        return gce.count(frame, "product_id", group_by="basket_id", quiet=True)

    self_join(tenth)
    count(tenth)
    few = median("a tenth of the baskets", partial(count, tenth), 1)
    ours = median("count within baskets", lambda: found.append(count(df)), 3)
    theirs = median("a self-join", lambda: found.append(self_join(df)), 3)
    counts, joined = found[0], found[-1]
    assert counts.n_pairs == len(joined)
    for a, b, n in joined.sample(20_000, random_state=0).to_numpy():
        assert counts.pair(("product_id", a), ("product_id", b)) == n
    print(f"times faster: {theirs / ours:.1f}; ten times the baskets take {ours / few:.1f} times")


def job() -> None:
    source = datasets.journey_file("transactions")
    with tempfile.TemporaryDirectory() as folder:
        for words in (
            ["fit", source, "--columns=product_id", "--group-by=basket_id", "--model=m"],
            ["neighbors", "m", "--column=product_id", "--output=./near"],
        ):
            command = [sys.executable, "-m", "gce_spark", *words, "--quiet"]
            median(words[0], partial(subprocess.run, command, cwd=folder, check=True), 1)


def million() -> None:
    """Values in a thousand clusters, as spread within one as the clusters are apart."""
    random, size, found = np.random.default_rng(0), 1_000_000, []
    centres = random.standard_normal((1_000, 32), np.float32)[random.integers(1_000, size=size)]
    vectors = unit_rows(centres + random.standard_normal((size, 32), np.float32))
    median(
        "ten neighbours each",
        lambda: found.append(approximate_knn(vectors, 10, lambda *_: None)),
        1,
    )
    asked = random.choice(size, 2_000)
    exact = exact_knn(vectors, asked, 10, lambda *_: None).nodes
    recall = (found[0].nodes[asked, :, None] == exact[:, None, :]).sum() / exact.size
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"recall {recall:.3f}, peak memory {peak:.1f} GB")


def main() -> None:
    studies = {"million": million, "job": job, "counting": counting}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    print(hardware())
    for name in parser.parse_args().only:
        print(f"\n== {name}", flush=True)
        studies[name]()


if __name__ == "__main__":
    main()
