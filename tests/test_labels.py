"""A label has one key, and its classes one order."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning, InputError
from gce_spark.sklearn import CategoricalEmbedder
from tests import support


def fit(rows, **options):
    return gce.fit(rows, "sku,shop", features="statistics", label="y", fold_by="id", **options)


def classes(model):
    return model.info["statistics"]["classes"]


SPELLINGS = {
    "booleans": (lambda y: y == 1, lambda y: (y == 1).astype(str)),
    "numbers": (lambda y: y, lambda y: y.astype(float).astype(str)),
}


@pytest.mark.parametrize("kind", SPELLINGS)
@pytest.mark.parametrize("order", [1, -1])
def test_a_class_is_found_under_another_spelling(sales, kind, order):
    first, other = SPELLINGS[kind][::order]
    later = support.sales(seed=1).eval("id = id + 1000")
    model = fit(sales.assign(y=first(sales["y"])))
    expected, respelled = (later.assign(y=spell(later["y"])) for spell in (first, other))
    assert gce.drift(respelled, model).attrs["verdict"] == "keep"
    assert gce.extend(respelled, model).id == gce.extend(expected, model).id
    counts = gce.count(respelled, "sku,shop", features="statistics", label="y", fold_by="id")
    assert gce.extend(counts, model).id == gce.extend(expected, model).id
    assert len(classes(fit(pd.concat([expected, respelled]).astype({"y": object})))) == 2


def test_classes_that_look_alike_are_named(sales):
    rows = sales.assign(y=np.resize(["yes", "Yes", "no"], 600))
    with pytest.warns(GceWarning, match="'Yes' and 'yes'"):
        fit(rows)
    with pytest.warns(GceWarning, match="'Yes' and 'yes'"):
        gce.fit(rows, "sku", method="entity", label="y", epochs=1)


def test_a_new_class_is_named(sales):
    later, model = support.sales(seed=1).eval("y = 2 * y").eval("id = id + 1000"), fit(sales)
    with pytest.raises(InputError, match=r"lacks \('2'\)"):
        gce.extend(later, model)
    assert gce.drift(later, model).attrs["verdict"] == "refit"


def test_numbers_sort_as_numbers(sales):
    model = fit(sales.assign(y=5 + 5 * sales["y"]))
    assert classes(model) == ["5", "10"]
    assert support.same_bits(model.lookup(sales), fit(sales).lookup(sales))
    assert classes(fit(sales.assign(y=sales["id"] % 12 - 2))) == list(map(str, range(-2, 10)))


def test_the_codes_of_a_categorical_label_are_classes(sales):
    codes = sales["id"] % 30
    assert classes(fit(sales.assign(y=codes))) is None
    declared = sales.assign(y=pd.Categorical(codes))
    in_polars = pl.from_pandas(sales.assign(y=codes.astype(str).astype("category")))
    embedder = CategoricalEmbedder(features=["statistics"]).fit(sales[["sku"]], declared["y"])
    for model in (fit(declared), fit(in_polars), embedder.model_):
        assert len(classes(model)) == 30
    assert classes(fit(declared, task="regression")) is None


def test_a_spread_that_float32_loses_is_named(sales):
    for spread in (600, 30):
        with pytest.raises(InputError, match=r"float32.*offset"):
            fit(sales.assign(y=1_700_000_000 + sales["id"] % spread), task="regression")
    with pytest.raises(InputError, match=r"float32.*offset"):
        fit(sales.assign(y=52.37 + 1e-5 * sales["id"] / 600))
    with pytest.warns(GceWarning, match="float32"):
        fit(sales.assign(y=1_700_000_000 + 4 * sales["id"]))
    assert classes(fit(sales.assign(y=1_700_000_000 + 1_000 * sales["id"]))) is None
