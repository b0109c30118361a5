"""A column that is not used stops no job."""

import datetime as dt
import uuid

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from gce_spark.errors import InputError
from gce_spark.sklearn import CategoricalEmbedder
from tests.support import same_bits, stacked

COLUMNS, FIT = ["sku", "shop"], {"method": "spectral", "dim": 4}
IN_POLARS = {
    "categorical": pl.Series(["a"], dtype=pl.Categorical),
    "enum": pl.Series(["a"], dtype=pl.Enum(["a"])),
    "int128": pl.Series([2**100], dtype=pl.Int128),
    "int128s": pl.Series([[2**100]], dtype=pl.List(pl.Int128)),
    "object": pl.Series([object()], dtype=pl.Object),
    "time": pl.Series([dt.time(1)]),
    "struct": pl.Series([{"a": "b"}]),
}
IN_PARQUET = {
    "time32": pa.array([dt.time(1)], pa.time32("ms")),
    "time64": pa.array([dt.time(1)], pa.time64("us")),
    "nanos": pa.array([dt.time(1)], pa.time64("ns")),
    "times": pa.array([[dt.time(1)]], pa.large_list(pa.time64("us"))),
    "timetable": pa.array([[("a", dt.time(1))]], pa.map_(pa.string(), pa.time64("us"))),
    "duration": pa.array([dt.timedelta(1)]),
    "uuid": pa.array([uuid.uuid4().bytes], pa.uuid()),
    "wide": pa.array([1], pa.decimal256(60, 2)),
}
IN_ARROW = {
    **IN_PARQUET,
    "coded lists": pa.DictionaryArray.from_arrays([0], pa.array([[1]])),
    "coded views": pa.DictionaryArray.from_arrays([0], pa.array(["a"], pa.string_view())),
}


def with_arrow(sales, arrays):
    table = pa.Table.from_pandas(sales)
    for name, array in arrays.items():
        table = table.append_column(name, pa.concat_arrays([array] * len(sales)))
    return table


@pytest.fixture(params=["polars", "arrow", "pandas"])
def odd(request, sales):
    if request.param == "polars":
        columns = {name: cells.gather([0] * len(sales)) for name, cells in IN_POLARS.items()}
        return pl.from_pandas(sales).with_columns(**columns)
    if request.param == "arrow":
        return with_arrow(sales, IN_ARROW)
    return sales.assign(
        thing=object(), span=pd.Timedelta(1), wave=1j, nested=[{"a": 1}] * len(sales)
    )


def test_in_a_frame(odd, sales, model):
    assert gce.fit(odd, COLUMNS, **FIT).id == model.id
    assert same_bits(model.lookup(odd), model.lookup(sales))
    encoded = gce.encode(odd, model)
    assert encoded.shape == (600, odd.shape[1] + 1)
    assert set(COLUMNS) <= set(gce.count(odd).columns)


def test_in_scikit_learn(odd, sales, model):
    if isinstance(odd, pa.Table):
        odd = odd.drop_columns(["coded lists"]).to_pandas(types_mapper=pd.ArrowDtype)
    found = CategoricalEmbedder(columns=COLUMNS, **FIT).fit_transform(odd)
    assert same_bits(found, model.lookup(sales))


def test_the_arrow_table_of_a_polars_frame(sales, model):
    table = pa.table(pl.from_pandas(sales).with_columns(pl.col(COLUMNS).cast(pl.Categorical)))
    assert gce.fit(table, COLUMNS, **FIT).id == model.id
    assert same_bits(
        stacked(gce.encode(table, model)["embedding"].to_pylist()), model.lookup(sales)
    )


def test_such_columns_when_they_are_used():
    rows = pl.DataFrame(IN_POLARS)
    assert gce.count(rows, "int128,enum").pair(("int128", 2**100), ("enum", "a")) == 1
    with pytest.raises(InputError, match=r"'object' has type .*Object"):
        gce.count(rows, "object,enum")


@pytest.mark.parametrize("name", IN_PARQUET)
def test_in_a_parquet_file(read, sales, tmp_path, name):
    pq.write_table(with_arrow(sales, {name: IN_PARQUET[name]}), tmp_path / "t.parquet")
    assert [row["sku"] for row in read(tmp_path / "t.parquet").collect()] == list(sales["sku"])
