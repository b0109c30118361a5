"""Ordinary files are read right, and extraordinary ones are refused by the limit that they pass."""

import datetime as dt
import json
import uuid

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from gce_spark._spark.read import columnar, csv_files
from gce_spark.errors import GceWarning, InputError
from tests.support import expects, keys_by_column, read_delta, rows_of, same_bits, save, stacked


def parquet(folder, name, **columns):
    pq.write_table(pa.table(columns), save(folder, b"", name))
    return folder / name


@pytest.mark.parametrize(
    ("folders", "keys", "kind"),
    [
        (["01234", "1234", "90210"], ["01234", "1234", "90210"], "string"),
        (["1.10", "1.1", "1e3"], ["1.10", "1.1", "1e3"], "string"),
        (["1", "20", "__HIVE_DEFAULT_PARTITION__"], ["1", "20", None], "int"),
        (["4.0", "0.5"], ["4", "0.5"], "double"),
    ],
)
def test_partition_folders_keep_their_spelling(read, tmp_path, folders, keys, kind):
    for name in folders:
        parquet(tmp_path, f"p/zip={name}/a.parquet", a=["x"])
        save(tmp_path, '{"a": 4.0}\n', f"j/zip={name}/a.json")
    for df in (read(tmp_path / "p"), read(tmp_path / "j")):
        assert (keys_by_column(df)["zip"], dict(df.dtypes)["zip"]) == (dict.fromkeys(keys, 1), kind)


@pytest.mark.parametrize(
    ("cells", "keys"),
    [
        ([2**53, 2**53 + 1, 0.5], {str(2**53): 1, str(2**53 + 1): 1, "0.5": 1}),
        (["4", "4.0", '"n/a"'], {"4": 2, "n/a": 1}),
        (["0.50", "0.5", '"4.0"', r'"a\"4.0"', "100"], {"0.5": 2, "4.0": 1, 'a"4.0': 1, "100": 1}),
    ],
)
def test_json_numbers_keep_their_keys(read, tmp_path, cells, keys):
    path = save(tmp_path, "".join(f'{{"a": {cell}, "b": 1.0}}\n\n' for cell in cells), "t.jsonl")
    assert keys_by_column(read(path)) == {"a": keys, "b": {"1": len(cells)}}


def nested(depth):
    return '{"a": 1, "b": 2, "deep": ' + '{"x": {}, "y": ' * (depth - 1) + "1" + "}" * depth


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("t.jsonl", lambda: '{"a": "}{"}' * 40, "40 objects on one line"),
        ("t.jsonl", lambda: "", "no rows"),
        ("t.jsonl", lambda: "\n \n", "no rows"),
        ("t.jsonl", lambda: nested(900), "limit is 64"),
        ("t.jsonl", lambda: json.dumps({"a": "x" * 40_000_000}), "limit of 16 MB"),
        ("t.csv", lambda: f'a,b\n1,"{"x" * 40_000_000}"\n', "limit of 16 MB"),
        ("t.csv", lambda: "a,b\n" + "1,2\n" * 99_999 + f"1,{'x' * 40_000_000}\n", "limit of 16 MB"),
    ],
)
def test_refusals_name_the_cause(read, tmp_path, name, make, message):
    with pytest.raises(InputError, match=message):
        read(save(tmp_path, make(), name))


def test_nesting_at_the_limit_is_read_and_written(read, tmp_path):
    df = read(save(tmp_path, nested(63) + "\n" + '{"a": 2, "b": 3}', "t.jsonl"))
    assert gce.write(df, gce.fit(df, "a,b", method="spectral"), tmp_path / "t").rows == 2


@pytest.mark.parametrize(
    ("text", "columns", "rows"),
    [
        ("region,2022,2023\nnorth,1,2\nsouth,3,4\n", ["region", "2022", "2023"], 2),
        ("item,1,2,3,4\npan,5,0,7,1\npot,3,4,9,1\n", ["item", "1", "2", "3", "4"], 2),
        ("ann,2019,2021\nbo,2020,2024\n", ["_c0", "_c1", "_c2"], 2),
        ("Sales,,,,\nid,item,,,\n1,pan,,,\n2,pot,,,\n", ["id", "item", "_c2", "_c3"], 2),
        ("Sales,,,\nid,item,note,more\n1,pan,,\n2,pot,,\n", ["id", "item", "note", "more"], 2),
        ("Sales,,,\nwho,item,note,more\nann,pan,,\nbo,pot,,\n", ["who", "item", "note", "more"], 2),
    ],
)
@expects("is taken for")
def test_headers_and_titles(read, tmp_path, text, columns, rows):
    df = read(save(tmp_path, text))
    assert (df.columns, df.count()) == (columns, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("size,10,25\nsmall,1,2\nlarge,3,4\n", "line 1 is taken for data.*--header"),
        ("ann,paris\nbo,rome\n", "line 1 is taken for a header.*--no-header"),
        ("Sales,,\nwho,item,town\nann,pan,rome\n", "taken for a title.*--skip-rows"),
    ],
)
@expects("is taken for a header")
def test_a_guess_that_the_file_does_not_settle_is_named(read, tmp_path, content, message):
    with pytest.warns(GceWarning, match=message):
        read(save(tmp_path, content))


@pytest.mark.parametrize("word", ["£5", "3 m²", "Guðrún", "it’s", "São"])
@expects("is a guess")
def test_windows_1252_is_read_right(read, tmp_path, word):
    assert rows_of(read(save(tmp_path, f"id,a\n1,{word}\n".encode("cp1252")))) == [("1", word)]


def test_a_backslash_keeps_a_separator_in_its_cell(read, tmp_path):
    path = save(tmp_path, 'id,colour,dir\n1,red\\, dark,C:\\x\n2,"9\\" pan",y\n')
    assert rows_of(read(path, escape="backslash")) == [
        ("1", "red, dark", "C:\\x"),
        ("2", '9" pan', "y"),
    ]


def test_long_cells_and_many_columns_are_read_by_spark(read, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "MOST_BYTES", 10)
    blob = json.dumps({f"k{at}": "v" for at in range(30_000)})
    pd.DataFrame({"id": [1, 2], "blob": blob}).to_csv(tmp_path / "long.csv", index=False)
    assert rows_of(read(tmp_path / "long.csv")) == [("1", blob), ("2", blob)]
    pd.DataFrame([range(1_000)] * 2).add_prefix("c").to_csv(tmp_path / "wide.csv", index=False)
    assert rows_of(read(tmp_path / "wide.csv")) == [tuple(map(str, range(1_000)))] * 2


def test_booleans_in_csv_get_the_booleans_vectors(spark, read, tmp_path):
    rows = pd.DataFrame({"id": [1, 2], "new": [True, False]})
    rows.to_csv(tmp_path / "t.csv", index=False)
    model = gce.fit(rows, "id,new", method="spectral")
    gce.write(read(tmp_path / "t.csv"), model, tmp_path / "t", max_unseen_rate=0)
    assert same_bits(stacked(read_delta(spark, tmp_path / "t")["embedding"]), model.lookup(rows))


def test_parquet_types_that_spark_lacks(read, tmp_path, monkeypatch):
    moment, name = dt.datetime(2024, 1, 2, 3, 4), uuid.UUID(int=7)
    for day in ("01", "02"):
        parquet(
            tmp_path,
            f"day={day}/a.parquet",
            a=["x"],
            at=pa.array([moment], pa.timestamp("ns")),
            inner=pa.array([{"at": [moment]}], pa.struct({"at": pa.list_(pa.timestamp("ns"))})),
            key=pa.array([name.bytes], pa.uuid()),
        )
    found = [(*row[:2], row.key, row.day) for row in rows_of_frame(read(tmp_path))]
    assert found == [("x", moment, str(name), day) for day in ("01", "02")]
    monkeypatch.setattr(columnar, "MOST_BYTES", 10)
    with pytest.warns(GceWarning, match="is left out"):
        assert rows_of(read(tmp_path)) == [("x", moment, "01"), ("x", moment, "02")]


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_nanosecond_times_are_read_from_files_of_any_size(read, tmp_path, monkeypatch, zone):
    monkeypatch.setattr(columnar, "MOST_BYTES", 10)
    nanos = [1_700_000_000_123_456_789, -86_400 * 10**9, None]
    df = read(
        parquet(tmp_path, "t.parquet", at=pa.array(nanos, pa.timestamp("ns", zone)), a=[1] * 3)
    )
    assert dict(df.dtypes)["at"] == ("timestamp" if zone else "timestamp_ntz")
    assert keys_by_column(df)["at"] == {"2023-11-14T22:13:20.123456Z": 1, "1969-12-31": 1, None: 1}


def rows_of_frame(df):
    return df.orderBy("day").collect()


@pytest.mark.parametrize("first", [7, 2**53 + 1])
def test_a_column_whose_type_differs_between_files_is_one_column(read, tmp_path, first):
    parquet(tmp_path, "a.parquet", shop_no=[first, 4], b=[1, 1])
    parquet(tmp_path, "b.parquet", shop_no=[4.0, None], b=[1, 1])
    assert keys_by_column(read(tmp_path))["shop_no"] == {str(first): 1, "4": 2, None: 1}
