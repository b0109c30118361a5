"""No row counts twice in silence, in whatever form it comes back."""

import io

import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning, SettingsError
from tests import support

COLUMNS, SUMS = ["sku", "shop", "even"], {"label": "y", "fold_by": "id"}
BOTH = {"features": "vectors,statistics", **SUMS}


def day(number, rows=100):
    found = support.sales(rows, seed=number)
    return found.assign(id=found["id"] + 1_000 * number, even=found["id"] % 2 == 0)


@pytest.fixture(scope="module", params=["statistics", "vectors,statistics"])
def base(request):
    method = {"method": "spectral"} if "vectors" in request.param else {}
    return gce.fit(day(0, 600), COLUMNS, features=request.param, **SUMS, **method)


def count(rows, **options):
    return gce.count(rows, COLUMNS, **BOTH, **options)


FORMS = {
    "shuffled": lambda rows: rows.sample(frac=1, random_state=0),
    "text": lambda rows: pd.read_csv(io.StringIO(rows.astype({"y": float}).to_csv()), dtype=str),
    "other names": lambda rows: rows.rename(columns=str.upper),
    "counts": count,
    "counts of other groups": lambda rows: count(
        rows, groups="sku*shop,sku*even,shop*even,sku*shop*even"
    ),
    "counts in parts": lambda rows: [count(rows[:40]), count(rows[40:])],
}


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_come_back_add_nothing(base, form):
    model, again = gce.extend(day(1), base), FORMS[form]
    assert gce.extend(again(day(1)), model).id == model.id
    assert gce.extend(again(day(0, 600)), model).id == model.id
    first = gce.extend(again(day(1)), base)
    assert gce.extend(day(1), first).id == first.id
    assert first.lookup(day(1)) == pytest.approx(model.lookup(day(1)), abs=1e-5)


def test_days_that_come_back_together_or_singly(base):
    one = gce.extend(day(1), base)
    two = gce.extend(day(2), one)
    for again in (pd.concat([day(2), day(1)]), [count(day(1)), count(day(2))]):
        assert gce.extend(again, two).id == two.id
    assert gce.extend([count(day(1)), count(day(2))], one).id == two.id
    together = gce.extend([count(day(1)), count(day(2))], base)
    assert gce.extend(day(2), together).id == together.id
    trained = gce.train([count(day(1)), count(day(2))], method="spectral")
    assert gce.extend(day(1), trained).id == trained.id


def test_rows_that_are_said_to_overlap_add_no_labels(base):
    model, more = gce.extend(day(1), base), pd.concat([day(1), day(2)[:1]])
    with pytest.raises(SettingsError, match=r"count twice.*--refresh replace"):
        gce.extend(more, model, remember=False)
    assert gce.extend(day(1), model, remember=False).id == model.id
    replaced = gce.extend(more, model, remember=False, refresh="replace")
    assert replaced.info["statistics"]["mean"] == pytest.approx([more["y"].mean()])


def test_rows_that_overlap_unannounced_get_a_warning(base):
    model = gce.extend(day(1), base)
    with pytest.warns(GceWarning, match="counted before"):
        gce.extend(pd.concat([day(1)[20:], day(2)[:20]]), model)
    with pytest.warns(GceWarning, match="rows in common"):
        gce.train([count(day(1)), count(day(1)[10:])], method="spectral")
    with pytest.warns(GceWarning, match="identical"):
        gce.extend([count(day(2)), count(day(2))], model)


def test_other_rows_under_the_same_ids_or_values_are_new(base):
    model = gce.extend(day(1), base)
    for rows in (day(2).assign(id=day(1)["id"]), day(1).assign(id=day(2)["id"])):
        assert gce.extend(rows, model).id != model.id


def test_the_same_rows_with_flipped_labels_replace_the_statistics(sales):
    options = {"features": "statistics", "label": "y", "fold_by": "id"}
    flipped = sales.assign(y=1 - sales["y"])
    replaced = gce.extend(flipped, gce.fit(sales, "sku,shop", **options), refresh="replace")
    assert replaced.id == gce.fit(flipped, "sku,shop", **options).id
