import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning
from tests import support
from tests.support import same_bits

COLUMNS = ["sku", "shop"]


@pytest.fixture(scope="module")
def history():
    """Old rows with rare and missing cells, and later rows with a new product in each group."""
    rows = support.sales(3_000)
    rows.loc[:20, "sku"] = [None] * 20 + ["once"]
    is_new = rows["sku"].str.endswith("p4", na=False)
    return rows[~is_new], rows[is_new], gce.fit(rows[~is_new], COLUMNS, dim=8, min_count=2)


@pytest.mark.parametrize("given", ["all rows", "new rows alone", "counts"])
def test_new_values_join_their_group_and_old_ones_hold_still(history, given):
    old, new, base = history
    both = pd.concat([old, new])
    sources = {
        "all rows": both,
        "new rows alone": new,
        "counts": gce.count(both, COLUMNS, min_count=2),
    }
    extended = gce.extend(sources[given], base)
    probes = pd.concat([old, pd.DataFrame({"sku": ["never"], "shop": [None]})])
    assert same_bits(extended.lookup(probes), base.lookup(probes))
    assert (extended.space_id, extended.parent, extended.slices) == (
        base.space_id,
        base.id,
        base.slices,
    )
    for group in range(6):
        assert extended.neighbors("sku", f"g{group}-p4", k=1)["value"][0].startswith(f"g{group}")


def test_a_value_that_sorts_first_moves_no_other(spark):
    rows = pd.DataFrame({"k": ["b", "c", "a"], "v": ["x", "y", "x"]})
    base = gce.fit(rows[:2], ["k", "v"])
    extended = gce.extend(spark.createDataFrame(rows), base)
    assert same_bits(extended.lookup(rows[:2]), base.lookup(rows[:2]))
    assert extended.neighbors("k", "a", k=1)["value"][0] == "b"


def test_extending_again_changes_nothing(history):
    _, new, base = history
    once = gce.extend(new, base)
    assert gce.extend(new, once) is once


def test_values_with_no_known_company_stay_unseen(history):
    _, _, base = history
    with pytest.warns(GceWarning, match="stay unseen"):
        assert gce.extend(pd.DataFrame({"sku": ["s"] * 2, "shop": ["t"] * 2}), base) is base


def test_a_loose_anchor_follows_the_new_rows_into_a_new_space(history):
    old, _, base = history
    moved = old.assign(
        shop=old["shop"].mask(old["sku"] == "g0-p0", old["shop"].str.replace("g0", "g1"))
    )
    models = [gce.extend(moved, base, anchor=anchor) for anchor in (1, 0.5, 0)]
    assert [model.space_id == base.space_id for model in models] == [True, False, False]
    closeness = [
        m.neighbors("sku", "g0-p0", k=99).set_index("value")["similarity"]["g1-p0"] for m in models
    ]
    assert closeness[0] < closeness[1] < closeness[2]


def test_diff(history):
    old, new, base = history
    extended = gce.extend(new, base)
    fields = ["shared", "added", "lost", "changed", "max_shift"]
    assert gce.diff(base, extended)[fields].to_numpy().tolist() == [
        [24, 6, 0, 0, 0],
        [12, 0, 0, 0, 0],
    ]
    refit = gce.fit(old[~old["shop"].str.startswith("g5")], COLUMNS, dim=8, min_count=2)
    shop = gce.diff(base, refit).set_index("column").loc["shop"]
    assert sorted(shop["lost_examples"]) == ["g5-s0", "g5-s1"]
    kept = [{"sku": None, "shop": value} for value in refit.vectors("shop")["value"]]
    before, after = (model.lookup(kept)[:, model.slices["shop"]] for model in (base, refit))
    assert shop["mean_shift"] == pytest.approx(np.linalg.norm(after - before, axis=1).mean())
