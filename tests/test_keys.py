import datetime as dt
import enum
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark._frames.rows import cells_of
from gce_spark._values.keys import key_of
from gce_spark.errors import GceWarning, InputError
from tests.support import same_bits
from tests.typed_tables import to_pandas, typed_table


class Colour(str, enum.Enum):
    RED = "red"


def keys(rows, column="a"):
    (cells,) = cells_of(rows, [column])
    return [cells.keys[code] for code in cells.codes]


def fit(**columns):
    return gce.fit(pd.DataFrame(columns), list(columns), method="spectral")


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ([4, 4.0, "4", np.int8(4), np.float32(4), Decimal("4.00"), np.str_("4")], "4"),
        ([None, float("nan"), pd.NA, pd.NaT, np.datetime64("NaT"), Decimal("NaN")], None),
        ([0.1, np.float32(0.1), Decimal("0.10")], "0.1"),
        ([True, np.True_, "true"], "true"),
        ([Colour.RED], "red"),
        (
            [dt.date(2024, 1, 2), dt.datetime(2024, 1, 2), pd.Timestamp("2024-01-02 01:00+01:00")],
            "2024-01-02",
        ),
        (
            [dt.datetime(2024, 1, 2, 5, tzinfo=dt.timezone(dt.timedelta(hours=2)))],
            "2024-01-02T03:00:00Z",
        ),
        ([pd.Timestamp("2024-01-02 00:00:00.000000001")], "2024-01-02T00:00:00.000000001Z"),
        ([dt.date(1, 1, 1)], "0001-01-01"),
    ],
)
def test_forms_of_one_value_share_a_key(values, key):
    assert [key_of(value, "a") for value in values] == [key] * len(values)
    assert keys(pd.DataFrame({"a": pd.Series(values, dtype=object)})) == [key] * len(values)


@pytest.mark.parametrize("seed", range(8))
def test_every_kind_of_table_gives_the_written_keys(seed):
    table, expected = typed_table(seed)
    chunked = pa.concat_tables([table[:100], table[100:]])
    for at, name in enumerate(table.column_names):
        column = [row[at] for row in expected]
        assert keys(chunked, name) == column
        assert keys(to_pandas(table), name) == column
        if name != "float":  # A Python float has lost the source's width.
            assert keys(table.to_pylist(), name) == column


@pytest.mark.parametrize(
    "dtype", ["Int64", "Float32", "category", "float16", "uint8", "Sparse[float]"]
)
def test_pandas_dtypes(dtype):
    series = pd.Series([4, 7, 4]).astype(dtype)
    assert keys(pd.DataFrame({"a": series})) == ["4", "7", "4"]


def test_mixed_objects_are_not_coerced():
    series = pd.Series([True, 1, 2**70, 0.5, "1", None], dtype=object)
    assert keys(pd.DataFrame({"a": series})) == ["true", "1", str(2**70), "0.5", "1", None]
    assert keys(pd.DataFrame({"a": pd.Categorical(["x", None, "y"])})) == ["x", None, "y"]


@pytest.mark.parametrize("value", [[1], {"a": 1}, b"x", dt.timedelta(1), np.timedelta64(1, "s")])
def test_other_types_are_refused_by_column(value):
    with pytest.raises(InputError, match="Column 'a' has type"):
        keys(pd.DataFrame({"a": [value, value]}))


def test_type_drift_finds_one_vector():
    model = fit(a=[4, 5, 6], b=["x", "y", "x"])
    found = model.lookup([{"a": a, "b": "x"} for a in (4, 4.0, "4", 5)])
    assert len(np.unique(found[:3], axis=0)) == 1
    assert not same_bits(found[0], found[3])


def test_sentinels_are_ordinary_values():
    vectors = fit(a=[None, "None", "", "__rare__"], b=list("wxyz")).vectors("a")
    assert list(vectors["value"]) == ["", "None", "__rare__", None]
    assert list(vectors["kind"]) == ["value"] * 3 + ["missing"]


def test_columns_are_namespaces():
    counts = gce.count(pd.DataFrame({"shop": ["id_5"], "shop_id": ["5"], "till": ["5"]}))
    assert sum(counts.sizes.values()) == counts.n_pairs == 3


def test_an_unseen_id_is_not_its_neighbour():
    model = fit(a=[10, 30, 30], b=["x", "y", "y"])
    low, between, high, far = model.lookup([{"a": a, "b": "x"} for a in (10, 20, 30, 99)])
    assert same_bits(between, far)
    assert not same_bits(between, low)
    assert not same_bits(between, high)


def test_an_empty_column_warns_and_keeps_its_width():
    with pytest.warns(GceWarning, match="'promo' is empty"):
        model = fit(a=["x", "y"], b=["p", "q"], promo=[None, None])
    assert model.lookup([{"a": "x", "b": "p", "promo": "spring"}]).shape == (1, model.width)


def test_one_row_and_many_agree(model, sales):
    rows = [{"SKU": "g0-p1", "shop": None}, {"sku": "new", "Shop": "g1-s0"}]
    assert same_bits(np.vstack([model.lookup([row]) for row in rows]), model.lookup(rows))
    assert model.lookup([]).shape == model.lookup(sales[:0]).shape == (0, model.width)
    with pytest.raises(InputError, match="no column 'shop'"):
        model.lookup([{"sku": "g0-p1"}])
