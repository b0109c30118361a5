"""Numbers that become categories, and times that become weights."""

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning, InputError
from tests.support import same_bits


def binned(sales, numbers, bins):
    rows = sales.assign(n=np.resize(numbers, len(sales)))
    return rows, gce.fit(rows, "sku", bins={"n": bins}, method="spectral")


@pytest.mark.parametrize("common", [1, 3, 5])
def test_a_value_that_fills_most_rows_has_a_bin_of_its_own(sales, common):
    rows, model = binned(sales, [*range(1, 6), *[common] * 15], 4)
    assert model.vectors("n")["count"].max() == (rows["n"] == common).sum()


def test_a_single_bin_is_named(sales):
    with pytest.warns(GceWarning, match="'n' .* share a bin"):
        binned(sales, [7], 4)


@pytest.mark.parametrize("counted_as", [np.float32, np.float64])
def test_a_float32_on_an_edge_keeps_its_bin_when_it_is_widened(sales, counted_as):
    prices = np.float32([0.1, 0.3, 0.7, 1.1, 9.99, 19.99, 24.95, 99.9])
    rows, model = binned(sales, prices.astype(counted_as), 8)
    expected, narrow = model.lookup(rows), rows.astype({"n": np.float32})
    assert model.sizes["n"] == 8
    assert same_bits(model.lookup(narrow), expected)
    assert same_bits(model.lookup(narrow.to_dict("records")), expected)
    assert same_bits(model.lookup(narrow.to_dict("records")[:1]), expected[:1])


def weight_of_the_first(times, half_life=30):
    rows = pd.DataFrame({"a": ["x", "y"], "b": ["u", "v"], "when": times})
    return gce.count(rows, "a,b", half_life=half_life, time_column="when").pair(
        ("a", "x"), ("b", "u")
    )


@pytest.mark.parametrize(
    "times",
    [
        [20231202, 20240101],
        ["20231202", "20240101"],
        [20231202120000, 20240101120000],
        [1_701_475_200, 1_704_067_200],
        [1_701_475_200_000, 1_704_067_200_000],
    ],
)
def test_numbers_that_are_times_age_in_days(times):
    assert weight_of_the_first(times) == 0.5


def test_times_in_the_unit_of_the_half_life():
    assert weight_of_the_first([100, 130]) == 0.5
    assert weight_of_the_first(["2023-12-02 02:00:00+02:00", "2024-01-01"]) == 0.5


def test_an_ambiguous_date_is_named(spark):
    with pytest.raises(InputError, match=r"'when' .*'03/02/2024'.* day_first"):
        weight_of_the_first(["03/02/2024", "04/02/2024"])
    df = spark.sql("SELECT 'x' AS a, 'u' AS b, '03/02/2024' AS at")
    with pytest.raises(InputError, match=r"'at' .*'03/02/2024'.* day_first"):
        gce.count(df, "a,b", half_life=30, time_column="at")
