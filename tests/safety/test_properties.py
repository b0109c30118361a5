"""Seeded random tables and histories, against simple models of what they should give."""

import json
import random
from collections import Counter
from datetime import date
from urllib.parse import quote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from tests import support
from tests.support import expects, keys_by_column, read_delta, save

WORDS = ["042", "42", "4.0", "1e3", "café", "a,b", 'say "hi"', "x/y=z", "50%", "NA", "東京", "a\\b"]
POOLS = {  # Each value, and its key.
    "text": [(word, word) for word in WORDS],
    "code": [(code, code) for code in ("007", "7", "070", "90210")],
    "integer": [(n, str(n)) for n in (0, -3, 42, 2**53, 2**53 + 1)],
    "fraction": [(0.5, "0.5"), (-2.25, "-2.25"), (0.1, "0.1")],
    "flag": [(True, "true"), (False, "false")],
    "day": [(date(2024, 2, 29), "2024-02-29"), (date(1999, 1, 1), "1999-01-01")],
}


@pytest.mark.parametrize("seed", range(6))
def test_every_format_gives_the_same_keys(read, tmp_path, seed):
    rng = random.Random(seed)
    by = list(POOLS)[seed]
    names = [by, *rng.sample([name for name in POOLS if name != by], 3)]
    drawn = {n: rng.choices([*POOLS[n], (None, None)], k=30) for n in names}
    table = pa.table({"id": range(30), **{n: [v for v, _ in cells] for n, cells in drawn.items()}})
    keys = pd.DataFrame({n: [key for _, key in cells] for n, cells in drawn.items()})

    pq.write_table(table, tmp_path / "t.parquet")
    for at, key in enumerate(keys[by]):
        folder = (
            quote(key or "__HIVE_DEFAULT_PARTITION__", safe="") if not key or key.isascii() else key
        )
        path = save(tmp_path, b"", f"parts/{by}={folder}/{at}.parquet")
        pq.write_table(table[at : at + 1].drop_columns([by]), path)
    lines = (json.dumps(row, default=str, ensure_ascii=seed % 2) for row in table.to_pylist())
    save(tmp_path, "\n".join(lines), "t.jsonl")
    keys.rename_axis("id").to_csv(tmp_path / "t.csv", sep=rng.choice(",;\t|"))

    expected = {name: dict(Counter(keys[name])) for name in names}
    for source in ("t.parquet", "parts", "t.jsonl", "t.csv"):
        assert keys_by_column(read(tmp_path / source).select(names)) == expected, source


class History:
    """What the table and the model's folder should hold."""

    def __init__(self):
        self.rows, self.runs = Counter(), set()  # Rows are (id, the id of the model that wrote it).
        self.models, self.current, self.space = {}, None, None

    def note(self, model):
        self.models[model.id] = self.current = model


@pytest.mark.parametrize("seed", range(2))
@expects("'sku' is unseen")
def test_the_table_and_the_model_agree_with_a_simple_model(spark, cli, folder, seed):
    rng, want = random.Random(seed), History()
    sales = support.sales(80, groups=2)
    sales.loc[sales["day"] == 4, "sku"] += "-new"
    sales.to_parquet("in.parquet", index=False)
    fitting = ["--columns=sku,shop", "--method=spectral", "--model=m", "--overwrite-model"]

    def written(day):
        return Counter((at, want.current.id) for at in sales.loc[sales["day"] == day, "id"])

    steps = ["fit", "extend", "append", "replace", "overwrite", "repeat", "refusal", "append"]
    for step in ["overwrite", *rng.sample(steps, len(steps)), *rng.sample(steps, 3)]:
        day, dim, run = rng.randint(1, 4), rng.randint(2, 9), rng.choice("ab")
        source, fits = (
            ["in.parquet", f"--where=day = {day}"],
            want.current and want.current.space_id == want.space,
        )
        encode, rows = ["encode", *source, "--model=m", "--output=./t"], sales[sales["day"] == day]
        if step in ("fit", "overwrite"):
            command = ["fit"] if step == "fit" else ["run", "--output=./t", "--mode=overwrite"]
            assert cli(*command, *source, *fitting, f"--dim={dim}").code == 0
            want.note(gce.fit(rows, "sku,shop", method="spectral", dim=dim))
            if step == "overwrite":
                want.rows, want.space = written(day), want.current.space_id
        elif step == "extend":
            assert cli("extend", "in.parquet", "--base=m", *fitting[2:]).code == 0
            want.note(gce.load("m"))
        elif step in ("append", "repeat"):
            for _ in range(1 + (step == "repeat")):
                code = cli(*encode, "--mode=append", f"--run-id={run}").code
                assert code == (0 if fits or run in want.runs else 2)
                if fits and run not in want.runs:
                    want.rows += written(day)
                    want.runs.add(run)
        elif step == "replace":
            assert cli(*encode, f"--replace-where=day = {day}").code == (0 if fits else 2)
            if fits:
                kept = {row: n for row, n in want.rows.items() if sales["day"][row[0]] != day}
                want.rows = Counter(kept) + written(day)
        else:
            assert (
                cli("run", *source, *fitting, "--dim=1", "--output=./t", "--mode=append").code == 2
            )

        assert gce.load("m").id == want.current.id, step
        table = read_delta(spark, folder / "t")
        assert Counter(zip(table["id"], map(tuple, table["embedding"]), strict=True)) == Counter(
            (at, tuple(gce.load("m", version=version).lookup(sales[at : at + 1])[0].tolist()))
            for at, version in want.rows.elements()
        ), step
