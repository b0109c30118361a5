"""A time has one period however it is given, and a bad one never reaches a stored model."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._values.cells import raw_cells
from gce_spark._values.times import Clock
from gce_spark.errors import GceWarning, InputError
from tests import support
from tests.support import same_bits
from tests.temporal_reference import fit, floats, make_log

LOG = make_log(rows=120, days=12)


@pytest.mark.parametrize(
    "zone", ["UTC", "America/New_York", "Asia/Kathmandu", "Australia/Lord_Howe"]
)
@pytest.mark.parametrize("period", ["hour", "day", "week"])
def test_periods_are_those_of_the_zones_wall_clock(zone, period):
    seconds = np.random.default_rng(0).integers(4 * 10**8, 18 * 10**8, 500)
    change = 1_699_164_000 + 600 * np.arange(-20, 20)  # New York's clocks go back.
    instants = pd.Series(pd.to_datetime(np.append(seconds, change), unit="s", utc=True))
    wall, clock = instants.dt.tz_convert(zone).dt.tz_localize(None), Clock("at", period, zone)
    starts = wall.dt.to_period({"hour": "h", "day": "D", "week": "W"}[period]).dt.start_time
    found = clock.periods(raw_cells(instants, "at"))
    assert list(pd.to_datetime(list(map(clock.show, found)))) == list(starts)
    elsewhere = instants.dt.tz_convert("Asia/Kolkata")
    for form in (
        wall,
        wall.astype(str),
        elsewhere,
        elsewhere.astype(str),
        elsewhere.astype(object),
    ):
        assert np.array_equal(clock.periods(raw_cells(form, "at")), found)
        assert list(map(clock.period_of, form)) == list(found)


@pytest.mark.parametrize(
    "time",
    [
        dt.date(2024, 2, 3),
        np.datetime64("2024-02-03"),
        dt.datetime(2024, 2, 3, 23, 59),
        " 2024-02-03 ",
        "2024/2/3",
        "2024-02-03 7:05",
        "2024-02-03T23:59:59.999999999",
        "2024-02-04T04:59:00Z",
        "2024-02-04 04:59:00 UTC",
        "2024-02-04 05:59:00+01",
        "2024-02-03T00:00:00-0500",
    ],
)
def test_ordinary_spellings(time):
    clock = Clock("at", "day", "America/New_York")
    assert clock.show(clock.period_of(time)) == "2024-02-03"
    for column in (
        pd.Series([time]),
        pd.Series([time], dtype="category"),
        pa.array(pd.Series([time])),
    ):
        assert clock.show(clock.periods(raw_cells(column, "at"))[0]) == "2024-02-03"


def test_pandas_periods_of_a_day():
    assert fit(LOG.assign(at=LOG["at"].dt.to_period("D"))).id == fit(LOG).id


def test_every_type_of_time_on_spark(spark):
    model = fit(LOG, time_zone="America/New_York")
    expected = floats(gce.encode(LOG, model, events=LOG))
    text = LOG.assign(at=LOG["at"].astype(str))[["id", "at", "shop", "sku", "flag"]]
    df = spark.createDataFrame(
        text.to_numpy().tolist(), "id long, at string, shop string, sku long, flag double"
    )
    instant = F.concat("at", F.lit("-05:00")).cast("timestamp")
    for time in (F.col("at"), F.col("at").cast("date"), F.col("at").cast("timestamp_ntz"), instant):
        rows = df.withColumn("at", time)
        assert same_bits(floats(gce.encode(rows, model, events=rows)), expected)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        (None, "missing in some rows"),
        ("", "missing in some rows"),
        ("03/02/2015", "'03/02/2015', (which is not a date|and does not show whether the day)"),
        ("2015-02-30", "'2015-02-30'"),
        ("17", "'17'"),
    ],
)
def test_a_bad_time_never_spoils_a_stored_model(cli, folder, time, message):
    log = LOG.assign(at=LOG["at"].astype(str))
    fit(log[log["day"] < 11]).save("m")
    log.loc[len(log) - 1, "at"] = time
    log[log["day"] == 11].to_csv("new.csv", index=False)
    before = support.contents("m")
    for call in (lambda: fit(log), lambda: gce.extend(log[-1:], "m")):
        with pytest.raises(InputError, match=message):
            call()
    done = cli("extend", "new.csv", "--base=m", "--model=m", "--overwrite-model")
    assert (done.code, "The time 'at'" in done.err, support.contents("m")) == (2, True, before)
    for events in (None, LOG):
        with pytest.raises(InputError, match=message):
            gce.encode(log[-1:], "m", events=events)


@pytest.mark.parametrize(
    ("column", "stray"), [("day", 999), ("day", 1.7e9), ("at", pd.Timestamp("2262-01-01"))]
)
def test_a_stray_time_changes_nothing_that_is_served(column, stray):
    unlabelled = LOG[:1].assign(**{column: stray}, flag=np.nan)
    found, expected = (fit(log, time_column=column) for log in (pd.concat([LOG, unlabelled]), LOG))
    for rows in (LOG, LOG[["shop", "sku"]]):
        assert support.same_bits(found.lookup(rows), expected.lookup(rows))


def test_an_early_stray_and_a_long_pause_are_accepted():
    early = pd.concat([LOG[:1].assign(at=pd.Timestamp("1970-01-01")), LOG])
    resumed = gce.extend(LOG.assign(at=LOG["at"] + pd.Timedelta(days=900)), fit(early))
    assert (resumed.info["temporal"]["first"], resumed.info["temporal"]["last"]) == (
        "1970-01-01",
        "2017-07-04",
    )


def test_a_numeric_time_has_its_own_unit():
    model = fit(LOG.assign(day=LOG["day"] + 0.5), time_column="day")
    assert model.id == fit(LOG.astype({"day": str}), time_column="day").id
    with pytest.raises(InputError, match="not a finite number"):
        model.lookup([{"shop": "a", "sku": 1, "day": dt.date(2015, 1, 20)}])
    with pytest.raises(InputError, match="not a finite number"):
        gce.extend(LOG.assign(day=np.inf), model)
    with pytest.warns(GceWarning, match="period and time_zone change nothing"):
        fit(LOG, time_column="day", period="week")


def test_clocks_that_change_off_the_quarter_hour():
    """St John's went back at a minute past midnight."""
    instants = pd.Series(pd.date_range("2010-11-07 02:20", periods=30, freq="min", tz="UTC"))
    clock = Clock("at", "day", "America/St_Johns")
    days = list(map(clock.show, clock.periods(raw_cells(instants, "at"))))
    assert days == ["2010-11-06"] * 10 + ["2010-11-07"] + ["2010-11-06"] * 19
    assert days == [clock.show(clock.period_of(instant)) for instant in instants]
