"""Temporal features at the limits of floats, and of frames that are drawn by chance."""

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import InputError
from tests.support import same_bits
from tests.temporal_reference import fit, floats, make_log


def next_period(model):
    return dict(zip(model.feature_names, model.lookup([{"sku": 1}])[0], strict=True))


def test_a_rate_that_is_all_but_one_is_finite():
    n = 600_000
    log = pd.DataFrame({"at": 0, "sku": [1] * n + [2], "flag": [1] * n + [0]})
    found = next_period(fit(log, columns="sku", half_lives=[28]))
    assert np.isfinite(list(found.values())).all()
    assert found["sku_past_rate_hl28"] > found["sku_past_rate"] > np.log(n)


@pytest.mark.parametrize("nulls", [400, 3_000])
def test_a_recent_mean_outlasts_a_run_of_nulls(nulls):
    amounts = [100] * 50 + [10] * 50 + [None] * nulls
    log = pd.DataFrame({"at": range(len(amounts)), "sku": 1, "amount": amounts})
    options = {"columns": "sku", "label": None, "aggregate": "amount", "half_lives": [1]}
    for model in (fit(log, **options), gce.extend(log[120:], fit(log[:120], **options))):
        found = next_period(model)
        assert [found[f"sku_amount_{end}"] for end in ("mean", "mean_hl1", "sum_hl1")] == [
            55,
            10,
            0,
        ]
    last = gce.encode(log, model, events=log)["embedding"].iloc[-1]
    assert last[model.feature_names.index("sku_amount_mean_hl1")] == 10


def test_a_label_whose_spread_float32_loses_is_refused():
    log = make_log()
    with pytest.raises(InputError, match=r"float32.*offset"):
        fit(log.assign(flag=1.7e9 + log["id"] % 30))


def test_a_sample_as_its_own_events(spark):
    log = make_log(rows=1_500)[["day", "sku", "id"]].eval("shop = id % 3").eval("flag = id % 2")
    model = fit(log, time_column="day")
    drawn = spark.createDataFrame(log.assign(note="x")).repartition(3).sample(0.6, seed=1)
    encoded = gce.encode(drawn, model, events=drawn).toPandas()
    rows = encoded.drop(columns="embedding")
    assert same_bits(floats(encoded), floats(gce.encode(rows, model, events=rows)))
