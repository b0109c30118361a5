"""A time, however it is written, gives what the clean column gives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark._values.times import looks_like_dates
from gce_spark.errors import InputError
from tests.support import same_bits
from tests.temporal_reference import COLUMNS, fit, floats, make_log

LOG = make_log(rows=200, days=30)  # from 5 January to 3 February
PAST, LAST = LOG[LOG["day"] < 28], LOG[LOG["day"] >= 28]  # The last days do not show their order.


def written(pattern):
    return lambda at: at.dt.strftime(pattern)


def since_1970(unit):
    return lambda at: (at - pd.Timestamp(0)) // pd.Timedelta(1, unit)


DATES = {
    pattern: written(pattern)
    for pattern in [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%-m/%-d/%y", "%d-%b-%Y", "%d%b%Y"),
        *("%B %-d, %Y", "%A, %-d %B %Y", "%Y.%m.%d", "%Y%m%d"),
    ]
} | {
    "integers": lambda at: at.dt.strftime("%Y%m%d").astype(int),
    "floats": lambda at: at.dt.strftime("%Y%m%d").astype(float),
    "periods": lambda at: at.dt.to_period("D"),
}
TIMES = {
    pattern: written(pattern)
    for pattern in [
        *("%Y%m%dT%H%M%S", "%Y-%m-%d %I:%M:%S %p", "%m/%d/%Y %-I:%M:%S%p", "%d/%m/%Y %H:%M:%S"),
        *("%Y%m%d%H%M%S", "%a, %d %b %Y %H:%M:%S GMT"),
    ]
} | {
    **{unit: since_1970(unit) for unit in ("s", "ms", "us", "ns")},
    "seconds as text": lambda at: since_1970("s")(at).astype(str),
    "seconds as floats": lambda at: since_1970("s")(at).astype(float),
}
FORMS = DATES | TIMES


def as_form(rows, form):
    return rows.assign(at=FORMS[form](rows["at"]))


@pytest.mark.parametrize("form", FORMS)
def test_temporal_features_in_every_form(form, tmp_path):
    options = {} if form in DATES else {"period": "hour", "half_lives": [100]}
    clean, past, last = fit(PAST, **options), as_form(PAST, form), as_form(LAST, form)
    fit(past, **options).save(tmp_path / "m")
    model, expected = gce.load(tmp_path / "m"), clean.lookup(LAST)
    assert model.id == clean.id
    assert same_bits(model.lookup(last), expected)
    assert same_bits(model.lookup(LAST), expected)
    assert same_bits(np.vstack([model.lookup([row]) for row in last.to_dict("records")]), expected)
    assert same_bits(floats(gce.encode(last, model)), expected)
    assert same_bits(
        floats(gce.encode(past, model, events=past)), floats(gce.encode(PAST, clean, events=PAST))
    )
    assert gce.extend(last, model).id == gce.extend(LAST, clean).id


def decayed(rows, **options):
    return gce.fit(rows, COLUMNS, half_life=3, time_column="at", method="spectral", **options)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "integers", "periods", "ms", "%Y-%m-%d %I:%M:%S %p"])
def test_a_half_life_is_in_days_in_every_form(form):
    log = LOG.assign(at=LOG["at"].dt.floor("D")) if form in DATES else LOG
    past, last = log[log["day"] < 28], log[log["day"] >= 28].assign(shop="new")
    model, clean = decayed(as_form(past, form)), decayed(past)
    assert model.id == clean.id
    assert gce.extend(as_form(last, form), model).id == gce.extend(last, clean).id
    assert gce.drift(as_form(last, form), model).equals(gce.drift(last, clean))


def test_forms_on_spark(spark):
    clean = LOG[["id", "at", "sku"]].assign(shop=LOG["id"] % 3, flag=LOG["id"] % 2)
    df = spark.createDataFrame(as_form(clean, "%m/%d/%Y %-I:%M:%S%p"))
    model = fit(df)
    assert model.id == fit(clean).id
    assert same_bits(
        floats(gce.encode(df, model, events=df)), floats(gce.encode(clean, model, events=clean))
    )
    assert (
        decayed(spark.createDataFrame(as_form(clean, "seconds as floats"))).id == decayed(clean).id
    )


def test_a_column_that_does_not_show_its_order_needs_day_first():
    early = LOG[LOG["at"].dt.day <= 12]
    for pattern, day_first in (("%d/%m/%Y", True), ("%m/%d/%Y", False)):
        with pytest.raises(InputError, match=r"'at' holds dates such as '01/.*day_first"):
            fit(as_form(early, pattern))
        assert fit(as_form(early, pattern), day_first=day_first).id == fit(early).id


def test_one_late_row_settles_the_order(spark):
    days = [f"0{1 + at % 9}/03/2024" for at in range(3_000)] + ["13/03/2024"]
    log = pd.DataFrame({"at": days, "sku": 1})
    for rows in (log, spark.createDataFrame(log)):
        assert fit(rows, columns="sku", label=None).info["temporal"]["first"] == "2024-03-01"


@pytest.mark.parametrize(
    ("form", "time"), [("%d/%m/%Y", "02/25/2015"), ("ms", 1_425_000_000), ("integers", 20150231)]
)
def test_a_time_in_another_form_is_refused(form, time):
    model, row = fit(as_form(PAST, form)), {"shop": "a", "sku": 1, "at": time}
    for rows in ([row], pd.DataFrame([row])):
        with pytest.raises(InputError, match=f"'at' holds '{time}'"):
            model.lookup(rows)


@pytest.mark.parametrize("start", [1, 1990, 19_000, 202_401])  # The last are weeks.
def test_other_numbers_stay_one_period_each(start):
    info = fit(LOG.assign(at=start + LOG["day"])).info["temporal"]
    assert (info["period"], info["first"]) == (None, str(start))


@pytest.mark.parametrize("frequency", ["W", "M"])
def test_longer_periods_are_their_starts(frequency):
    periods = LOG["at"].dt.to_period(frequency)
    model = fit(LOG.assign(at=periods), half_lives=[40])
    assert model.id == fit(LOG.assign(at=periods.dt.start_time), half_lives=[40]).id
    row = {"shop": "a", "sku": 1, "at": periods.max() + 1}
    assert same_bits(model.lookup([row]), model.lookup([row | {"at": row["at"].start_time}]))
    for months in (periods.astype(str), periods.dt.strftime("%Y%m").astype(int)) * (
        frequency == "M"
    ):
        assert fit(LOG.assign(at=months), half_lives=[40]).id == model.id


@pytest.mark.parametrize(
    "indexed",
    [
        lambda rows: rows.set_index("at"),
        lambda rows: rows.set_index(["id", "at"], drop=False).drop(columns="at"),
        lambda rows: as_form(rows, "%d/%m/%Y").set_index("at"),
    ],
)
def test_the_time_in_the_index(indexed):
    model, clean, past = fit(indexed(PAST)), fit(PAST), indexed(PAST)
    assert model.id == clean.id
    assert same_bits(model.lookup(indexed(LAST)), clean.lookup(LAST))
    encoded = gce.encode(past, model, events=past)
    assert encoded.drop(columns="embedding").equals(past)
    assert same_bits(np.stack(encoded["embedding"]), floats(gce.encode(PAST, clean, events=PAST)))


def test_local_times_with_and_without_their_zone():
    zoned = LOG.assign(at=LOG["at"].dt.tz_localize("Asia/Tokyo"))
    expected = floats(gce.encode(LOG, fit(LOG), events=LOG))
    for model in (fit(zoned), fit(pa.Table.from_pandas(zoned))):
        for rows, events in ((LOG, zoned), (zoned, LOG)):
            assert same_bits(floats(gce.encode(rows, model, events=events)), expected)
    for events in (zoned, zoned.astype({"at": str})):
        with pytest.raises(InputError, match=r"no zone in the rows.*time_zone"):
            gce.encode(LOG, fit(events, time_zone="UTC"), events=events)


@pytest.mark.parametrize("form", ["%d/%m/%Y", "integers"])
def test_evaluate_orders_rows_by_their_dates(form):
    log = LOG.assign(at=LOG["at"].dt.floor("D"), flag=LOG["id"] % 3 == 0)
    options = {"label": "flag", "time_column": "at", "features": "temporal", "folds": 3}
    found, clean = (
        gce.evaluate(rows, COLUMNS, classifiers="linear", **options).scores["roc_auc"]
        for rows in (as_form(log, form), log)
    )
    assert found.equals(clean)


def test_what_looks_like_dates():
    assert looks_like_dates(["25/03/2024", "NA", "2024-03-12 07:00"])
    for texts in ([], ["20240312"], ["1.2.3"], ["May"], ["07:00"], ["today"], ["10-20-30"]):
        assert not looks_like_dates(texts)
