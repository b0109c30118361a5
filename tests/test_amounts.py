"""An amount or a label, however it is written, gives what the clean column gives."""

import numpy as np
import polars as pl
import pytest

import gce_spark as gce
from gce_spark._values.numbers import looks_like_amounts, plain_amount
from gce_spark.errors import InputError
from tests.support import same_bits
from tests.temporal_reference import COLUMNS, fit, floats, make_log

LOG = make_log(rows=200, days=12)[["id", "day", "sku", "flag", "amount"]]
LOG = LOG.assign(shop=LOG["id"] % 3, amount=(LOG["amount"] * 50.5).round(2))
LOG = LOG.assign(stars=1 + LOG["id"] * 7 % 9 / 2, units=812 + LOG["id"] * 37, at=LOG["day"])
PAST, LAST = LOG[LOG["day"] < 11], LOG[LOG["day"] == 11]

SWAP = str.maketrans(",.", ".,")
FORMS = {
    "1234,50": lambda n: f"{n:.2f}".translate(SWAP),
    "$1,234.50": lambda n: f"${n:,.2f}",
    "1.234,50": lambda n: f"{n:,.2f}".translate(SWAP),
    "1 234,50 €": lambda n: f"{n:,.2f} €".translate(SWAP).replace(".", "\u00a0"),
    "7.459": lambda n: f"{n:,.0f}".translate(SWAP),
    "7,459": lambda n: f"{n:,.0f}",
    "plain": lambda n: f"{n:g}",
}


def written(rows, **forms):
    found = {c: rows[c].map(FORMS[form], na_action="ignore") for c, form in forms.items()}
    return rows.assign(**{name: cells.fillna("NA") for name, cells in found.items()})


def rates(rows, label, features="statistics"):
    options = {"affinity_pairs": "shop*sku"} if "affinity" in features else {}
    return gce.fit(rows, COLUMNS, features=features, label=label, fold_by="id", **options)


@pytest.mark.parametrize("form", list(FORMS)[:4])
def test_an_aggregate_in_every_form(form):
    past, last = written(PAST, amount=form), written(LAST, amount=form)
    model, clean = fit(past, aggregate="amount"), fit(PAST, aggregate="amount")
    assert model.id == clean.id == fit(pl.from_pandas(past), aggregate="amount").id
    expected = floats(gce.encode(PAST, clean, events=PAST))
    for fitted, rows, later in ((model, past, last), (model, PAST, LAST), (clean, past, last)):
        assert same_bits(floats(gce.encode(rows, fitted, events=rows)), expected)
        assert gce.extend(later, fitted).id == gce.extend(LAST, clean).id


@pytest.mark.parametrize("features", ["statistics", "statistics,affinity"])
@pytest.mark.parametrize(("label", "form"), [("stars", "1234,50"), ("flag", "plain")])
def test_half_stars_are_a_number_and_na_is_no_class(label, form, features):
    past, last = written(PAST, **{label: form}), written(LAST, **{label: form})
    model, clean = rates(past, label, features), rates(PAST, label, features)
    assert model.info["statistics"]["classes"] == (None if label == "stars" else ["0", "1"])
    assert model.id == clean.id
    assert gce.extend(last, model).id == gce.extend(LAST, clean).id
    assert gce.drift(last, model).equals(gce.drift(LAST, clean))
    assert fit(past, label=label).id == fit(PAST, label=label).id


def test_na_as_a_region_stays_a_class():
    regions = LOG.assign(y=np.resize(["EU", "NA", "1"], len(LOG)))
    model = rates(regions[:150], "y")
    assert model.info["statistics"]["classes"] == ["1", "EU", "NA"]
    later = gce.extend(regions[150:].query("y != 'EU'"), model)
    assert later.info["statistics"]["mean"][2] == pytest.approx(67 / 183)


def test_na_among_booleans_is_missing():
    flags = LOG["flag"].map({0: "False", 1: "True"})
    model = rates(LOG.assign(flag=flags.fillna("NA")), "flag")
    assert model.id == rates(LOG.assign(flag=flags), "flag").id


def test_another_column_or_the_option_settles_the_mark():
    expected = fit(LOG, aggregate="units").id
    assert fit(written(LOG, units="7.459", amount="1.234,50"), aggregate="units").id == expected
    assert fit(written(LOG, units="7,459", amount="$1,234.50"), aggregate="units").id == expected
    assert fit(written(LOG, units="7.459"), aggregate="units", decimal="comma").id == expected
    assert fit(written(LOG, units="7,459"), aggregate="units", decimal="point").id == expected
    with pytest.raises(InputError, match=r"'units' holds amounts such as '8,175'.*--decimal"):
        fit(written(LOG, units="7,459"), aggregate="units")
    plain = LOG.assign(units=LOG["units"] / 1000)
    assert (
        fit(plain.astype({"units": str}), aggregate="units").id == fit(plain, aggregate="units").id
    )


def test_a_stored_model_reads_later_rows_by_its_own_mark(tmp_path):
    fit(written(PAST, units="1.234,50"), aggregate="units").save(tmp_path / "m")
    extended = gce.extend(written(LAST, units="7.459"), tmp_path / "m")
    assert extended.id == gce.extend(LAST, fit(PAST, aggregate="units")).id


def test_bins_and_weights():
    options = {"bins": {"units": 4}, "weight": "stars", "method": "spectral"}
    rows = written(LOG, units="7.459", stars="1234,50")
    model, clean = gce.fit(rows, "sku", **options), gce.fit(LOG, "sku", **options)
    assert model.id == clean.id
    for given in (rows, LOG, pl.from_pandas(rows), rows.to_dict("records")):
        assert same_bits(model.lookup(given), clean.lookup(LOG))
    for cell, number in (("7.459", 7459), (7.459, 7)):
        found = model.lookup([{"sku": 1, "units": cell}])
        assert same_bits(found, clean.lookup([{"sku": 1, "units": number}]))


def test_amounts_on_spark(spark):
    rows = written(LOG, units="7.459", amount="1.234,50", flag="plain")
    df, options = spark.createDataFrame(rows), {"aggregate": "amount", "bins": {"units": 4}}
    model, clean = fit(df, **options), fit(LOG, **options)
    assert model.id == clean.id
    encoded = gce.encode(df, model, events=df)
    assert same_bits(floats(encoded), floats(gce.encode(LOG, clean, events=LOG)))
    assert encoded.drop("embedding").schema == df.schema
    later = spark.createDataFrame(rows.assign(at=12))
    assert same_bits(floats(gce.encode(later, model)), clean.lookup(LOG.assign(at=12)))


def test_entity_and_evaluate_read_the_label_and_the_numeric_columns():
    rows, options = (
        written(LOG, stars="1234,50", units="7.459"),
        {"label": "stars", "numeric": "units"},
    )
    model, clean = (gce.fit(r, COLUMNS, method="entity", epochs=1, **options) for r in (rows, LOG))
    assert model.id == clean.id
    options |= {"features": "statistics", "classifiers": "linear", "folds": 2}
    found, expected = (gce.evaluate(r, COLUMNS, **options).scores["r2"] for r in (rows, LOG))
    assert found.equals(expected)


@pytest.mark.parametrize(
    ("text", "number"),
    [("-$5", -5), ("$-5", -5), ("(1,234.5)", -1234.5), ("1,23,456", 123456), ("1'234.5", 1234.5)],
)
def test_signs_and_groups(text, number):
    assert float(plain_amount(text, "point")) == number


def test_what_looks_like_amounts():
    assert looks_like_amounts(["$5", "1.234,50", "NA", "7"])
    for texts in ([], ["NA"], ["1,2,3"], ["$", "$$"], ["1.2.3"], ["A1"]):
        assert not looks_like_amounts(texts)


def test_a_cell_that_is_no_amount_is_named():
    rows = written(LOG, amount="1.234,50")
    rows.loc[7, "amount"] = "on request"
    with pytest.raises(InputError, match="'amount' should be numeric, but holds 'on request'"):
        fit(rows, aggregate="amount")
