"""Labels that arrive later than their rows count from then on, and are never used before."""

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import InputError
from tests.nights import as_of, make_rows
from tests.support import expects, same_bits
from tests.temporal_reference import COLUMNS, START, assert_follows_the_formulas, fit, floats

ROWS = make_rows(days=24, lag=9)
TEN_DAYS = ROWS.assign(known_at=ROWS["at"] + pd.Timedelta(days=10))


def test_each_label_counts_from_its_own_time():
    rows = ROWS[::2].assign(known_at=ROWS["known_at"].mask(ROWS["id"] % 6 == 0))
    model = fit(rows, label_time="known_at", delay=2)
    assert_follows_the_formulas(floats(gce.encode(rows, model)), rows, rows, model)
    with pytest.raises(InputError, match="a label and no 'known_at'"):
        fit(rows, label_time="known_at")
    with pytest.raises(InputError, match="'known_at' is over 65,534 days"):
        fit(rows.assign(known_at=pd.Timestamp("2250-01-01")), label_time="known_at")


def test_a_delay_holds_back_the_rates_alone():
    plain, late = (gce.encode(ROWS, fit(ROWS, delay=n), layout="flat", keep=[]) for n in (0, 5))
    assert [name for name in plain if not plain[name].equals(late[name])] == list(
        plain.filter(like="rate")
    )


@pytest.mark.parametrize("ids", [{"id_column": "id"}, {}])
@pytest.mark.parametrize("told", [{"label_time": "known_at"}, {"delay": 10}])
def test_nights_that_bring_old_labels_serve_what_the_backfill_gives(told, ids):
    model, how = fit(as_of(TEN_DAYS, 14), **told, **ids), {} if ids else {"on_overlap": "replace"}
    served = []
    for day in range(15, 24):
        served.append(model.lookup(TEN_DAYS.query(f"day == {day}")))
        model = gce.extend(as_of(TEN_DAYS, day).query(f"day in ({day - 10}, {day})"), model, **how)
    backfill = gce.encode(TEN_DAYS.query("day >= 15"), model, events=TEN_DAYS)
    assert same_bits(np.vstack(served), floats(backfill))


def test_the_latest_periods_without_labels_set_the_delay(capsys):
    rows = as_of(TEN_DAYS, 23)
    stray = rows[-1:].assign(at=START + pd.Timedelta(days=60))
    assert fit(pd.concat([rows, stray]), delay=3, quiet=False).info["temporal"]["delay"] == 10
    assert "Chose delay 10" in capsys.readouterr().err
    today = pd.Timestamp.now("UTC").tz_localize(None).normalize()
    open_day = ROWS.assign(at=today - pd.to_timedelta(23 - ROWS["day"], "D"))
    open_day["flag"] = open_day["flag"].mask(open_day["day"] == 23)
    assert fit(open_day).info["temporal"]["delay"] == 0
    with pytest.raises(InputError, match="Count with --delay 10"):
        gce.train(gce.count(rows, COLUMNS, label="flag", time_column="at"))


@expects("rows have no 'y'")
@pytest.mark.parametrize("told", [{}, {"label_time": "known"}])
def test_evaluate_does_not_peek_at_a_label_about_the_next_28_days(told):
    """Each day is a coin flip, so nothing known tells the label, but yesterday's nearly is it."""
    random = np.random.default_rng(0)
    flips = pd.DataFrame(random.choice([-1, 1], size=(330, 60)))
    ahead = flips[::-1].rolling(28).sum()[::-1].shift(-1)
    rows = ahead.melt(ignore_index=False, var_name="user", value_name="y").reset_index(names="day")
    rows = rows.assign(y=(rows["y"] > 0).astype(float).where(rows["y"].notna()))
    options = {"label": "y", "time_column": "day", "features": "temporal", "classifiers": "linear"}

    def score(rows, **more):
        found = gce.evaluate(
            rows.assign(known=rows["day"] + 28), "user", folds=3, **options, **more
        )
        return found.scores.set_index("encoder")["roc_auc"]["temporal"]

    assert score(rows, **told) < 0.6 < 0.9 < score(rows.dropna())
