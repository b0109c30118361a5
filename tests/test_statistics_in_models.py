"""What label statistics do for a model downstream."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

import gce_spark as gce
from tests.test_statistics import crossed, fit


def test_coin_flips_teach_nothing():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"id": range(6_000), "user": random.integers(3_000, size=6_000)})
    rows = rows.assign(shop=random.integers(40, size=6_000), flag=random.integers(2, size=6_000))
    model = fit(rows, columns=["user", "shop"])

    def area(features):
        return cross_val_score(
            LogisticRegression(), scale(features), rows["flag"], scoring="roc_auc"
        ).mean()

    assert area(crossed(rows, model)) == pytest.approx(0.5, abs=0.03)
    assert area(model.lookup(rows)) > 0.9  # What cross-fitting is for.


def test_the_pair_that_matters_is_chosen_in_a_wide_table(capsys):
    random = np.random.default_rng(0)
    rows = (
        pd.DataFrame(random.integers(4, size=(4_000, 14))).add_prefix("c").assign(id=range(4_000))
    )
    rows["flag"] = ((rows["c3"] + rows["c9"]) % 2 == 1) ^ (random.random(4_000) < 0.1)
    model = fit(rows[:3_000], columns=rows.columns[:14])
    assert "c3*c9" in capsys.readouterr().err
    assert model.width < 2 * (14 + 10)
    assert gce.inspect(model).split("signal\n")[1].split()[:3] == ["c3", "*", "c9"]
    logistic = LogisticRegression().fit(crossed(rows[:3_000], model), rows["flag"][:3_000])
    assert (
        roc_auc_score(rows["flag"][3_000:], logistic.decision_function(model.lookup(rows[3_000:])))
        > 0.85
    )
