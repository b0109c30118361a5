"""Logs and profiles: features of each key's earlier events in other tables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gce_spark as gce
from gce_spark import ml
from gce_spark._api.model import model_record
from gce_spark._sums.table import add_up
from gce_spark.errors import InputError, SettingsError
from gce_spark.sklearn import CategoricalEmbedder
from tests.nights import Nights
from tests.support import read_delta, same_bits
from tests.temporal_reference import floats
from tests.test_sums import make_large

OPTIONS = {"time_column": "day", "method": "spectral", "dim": 3}


def make_shop(seed=0, customers=60, days=60):
    """Customers of three tastes. From day 45 on, there are new products."""
    random, size = np.random.default_rng(seed), 40 * customers
    customer, day = random.integers(customers, size=size), random.integers(days, size=size)
    taste = np.where(random.random(size) < 0.8, customer % 3, random.integers(3, size=size))
    number = np.where((day >= 45) & (random.random(size) < 0.3), 99, random.integers(40, size=size))
    lines = pd.DataFrame({"customer": customer, "day": day, "basket": customer * days + day})
    lines["product"] = [f"t{t}-{n}" for t, n in zip(taste, number, strict=True)]
    lines["quantity"], lines["week"] = random.integers(1, 4, size), day // 7
    coupons = pd.DataFrame(
        random.integers([customers // 2, days], size=(90, 2)), columns=["customer", "day"]
    )
    rows = pd.DataFrame({"customer": range(customers + 1)}).merge(
        pd.Series(range(0, days, 10), name="day"), "cross"
    )
    return rows.assign(id=rows.index, y=rows["customer"] % 3 == 0), {
        "lines": lines,
        "coupons": coupons,
    }


ROWS, LOGS = make_shop()


def before(day, logs=LOGS):
    return {name: log[log["day"] < day] for name, log in logs.items()}


@pytest.fixture(scope="module")
def fitted():
    return gce.fit(ROWS.query("day <= 40"), "customer", logs=LOGS, **OPTIONS)


def named(model, rows, **options):
    found = floats(gce.encode(rows, model, **options))
    return pd.DataFrame(found, columns=model.feature_names)


def test_the_columns_are_chosen_and_printed(capsys):
    model = gce.fit(ROWS, "customer", logs=LOGS, **OPTIONS)
    said = capsys.readouterr().err
    assert (
        "numbers quantity; profiles product. Skipped as passing: basket. Skipped as times: week"
        in said
    )
    assert all(name.startswith(("lines_", "coupons_")) for name in model.feature_names)
    assert model.width == (7 + 7 + 3) + 7


def test_each_float_follows_its_formula(fitted):
    found, lines = named(fitted, ROWS, events=ROWS, logs=LOGS), LOGS["lines"]
    table = add_up(model_record(fitted).logs[0].aggregate.spec.lookups["product"].apart.read())
    vectors = dict(zip(table.texts.to_pylist(), table.sums / 127, strict=True))
    for at, (customer, day) in enumerate(ROWS[["customer", "day"]].to_numpy()):
        past = lines.query(f"customer == {customer} and day < {day}")
        weights = 2 ** ((past["day"] - day) / 28)
        profile = sum(map(vectors.get, past["product"]), np.zeros(3)) / (len(past) + 5)
        expected = {
            "count": np.log1p(len(past)),
            "count_hl28": np.log1p(weights.sum()),
            "recency": np.log1p(day - past["day"].max() if len(past) else 1_000),
            "tenure": np.log1p(day - past["day"].min() if len(past) else 0),
            "active_periods": np.log1p(past["day"].nunique()),
            "quantity_sum_hl28": weights @ past["quantity"],
            **{f"product_profile_{n}": own for n, own in enumerate(profile)},
        }
        own = found.loc[at, [f"lines_customer_{name}" for name in expected]]
        np.testing.assert_allclose(own, list(expected.values()), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("seed", range(5))
def test_later_events_change_nothing_and_serving_equals_the_backfill(seed):
    (rows, logs), others = make_shop(seed), make_shop(seed + 9)[1]
    day = int(np.random.default_rng(seed).integers(25, 56))
    model = gce.fit(rows.query("day < 20"), "customer", logs=before(20, logs), **OPTIONS)
    changed = {
        k: pd.concat([own, others[k].query(f"day >= {day}")])
        for k, own in before(day, logs).items()
    }
    today = rows.assign(day=rows["day"].mask(rows["day"] == 50, day)).query(f"day <= {day}")
    assert named(model, today, logs=logs).equals(named(model, today, logs=changed))
    for start in range(20, day, 3):
        night = {
            k: own[own["day"] >= start] for k, own in before(min(day, start + 3), logs).items()
        }
        model = gce.extend(rows[:0], model, logs=night)
    assert same_bits(
        model.lookup(today), backfill := floats(gce.encode(today, model, logs=changed))
    )
    assert same_bits(np.vstack([model.lookup([row]) for row in today.to_dict("records")]), backfill)


def test_a_profile_tells_a_taste_and_new_values_join_it(fitted, tmp_path):
    assert set(fitted.profile("customer", 3, k=8)["value"].str[:2]) == {"t0"}
    only_new = {
        "lines": LOGS["lines"].query("product.str.endswith('99')"),
        "coupons": LOGS["coupons"],
    }
    only_new["lines"] = pd.concat([LOGS["lines"].query("day == 0")[:1], only_new["lines"]])
    last = ROWS.query("day == 0").assign(day=60)
    profiles = named(fitted, last, logs=only_new).filter(like="profile")
    assert roc_auc_score(last["y"], profiles @ profiles[last["y"].to_numpy()].mean()) > 0.9
    labels = {"product": {f"t{t}-{n}": f"<b>{t}" for t in range(3) for n in range(100)}}
    assert set(fitted.profile("customer", 4, 3, labels=labels)["value_label"]) == {"<b>1"}
    assert gce.diff(fitted, fitted)["shared"].tolist() == [60]
    assert "lines by customer" in gce.inspect(fitted, html=tmp_path / "page.html", labels=labels)
    assert "&lt;b&gt;2" in (tmp_path / "page.html").read_text()


def test_it_is_saved_pickled_selected_and_wrapped(spark, tmp_path):
    rows = ROWS.assign(product="t0-1")
    model = gce.fit(
        rows, "product,customer", label="y", logs=LOGS, profiles="customer:product", **OPTIONS
    )
    assert {"customer_past_rate", "lines_product_x_customer_count"} <= set(model.feature_names)
    model.save(tmp_path)
    later = rows.assign(day=60)
    for again in (gce.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert same_bits(again.lookup(later), model.lookup(later))
    kept = named(model.select("customer"), later)
    assert kept.equals(named(model, later)[list(kept)])
    assert "lines_customer_product_profile_0" in kept
    assert same_bits(CategoricalEmbedder(model=model).transform(later), model.lookup(later))
    options = {"logs": LOGS, "profiles": "none"}
    embedder = CategoricalEmbedder(columns="customer", time_column="day", options=options)
    assert embedder.fit_transform(ROWS[["customer", "day"]]).shape == (len(ROWS), 21)
    stage = ml.CategoricalEmbedderModel(model).transform(spark.createDataFrame(later))
    assert same_bits(
        stage.orderBy("id").first()["features"].toArray().astype("f4"), model.lookup(later)[0]
    )


def test_a_single_table_has_profiles_of_its_own():
    lines = LOGS["lines"].assign(id=lambda own: own.index)
    model = gce.fit(lines, "customer,product", profiles=["customer:product"], **OPTIONS)
    assert model.feature_names == [f"customer_product_profile_{at}" for at in range(3)]
    as_log = gce.fit(lines, "customer", logs={"a": lines}, profiles="customer:product", **OPTIONS)
    expected = named(as_log, lines, logs={"a": lines}).filter(like="profile").to_numpy()
    for events in (None, lines):
        assert same_bits(
            floats(gce.encode(lines, model, events=events)), np.ascontiguousarray(expected)
        )


def test_what_is_missing_is_refused_by_name(fitted, tmp_path):
    for column, message in (("day", "has no time 'day'"), ("customer", "has none of the keys")):
        logs = LOGS | {"coupons": LOGS["coupons"].drop(columns=column)}
        with pytest.raises(InputError, match=f"Log 'coupons' {message}"):
            gce.fit(ROWS, "customer", logs=logs, **OPTIONS)
        with pytest.raises(InputError, match=f"(?s)log 'coupons'.*'{column}'"):
            gce.encode(ROWS, fitted, logs=logs)
    for call, message in (
        (lambda: gce.encode(ROWS, fitted, logs={"lines": LOGS["lines"]}), "'coupons' is missing"),
        (lambda: gce.encode(ROWS, fitted), "'lines' is missing"),
        (lambda: gce.encode(ROWS, fitted, logs=LOGS | {"more": ROWS}), "no log 'more'"),
        (lambda: gce.fit(ROWS, "customer", logs=LOGS), "need each row's time"),
        (lambda: gce.fit(ROWS, "customer", logs=LOGS, aggregate="price", **OPTIONS), "'price'"),
        (lambda: gce.count(ROWS, "customer", logs=LOGS, time_column="day"), "Counts hold no logs"),
        (lambda: gce.export(fitted, tmp_path / "a.parquet"), "export cannot join logs"),
        (lambda: gce.drift(ROWS, fitted), "drift does not compare logs"),
    ):
        with pytest.raises(SettingsError, match=message):
            call()


def test_evaluate_tells_what_each_part_adds():
    rows, logs = make_shop(customers=150)
    options = {"label": "y", "features": "logs", "classifiers": "linear", "folds": 2, **OPTIONS}
    found = gce.evaluate(rows.query("day > 0"), "customer", logs=logs, **options | {"dim": 2})
    scores = found.scores.set_index("encoder")["roc_auc"]
    profile = "the profile of product in lines by customer"
    assert scores["logs"] > max(
        0.95, scores["logs, random vectors"], 0.2 + scores[f"logs without {profile}"]
    )
    assert "Log coupons adds" in found.verdict
    assert "over random vectors" in found.verdict


def test_spark_gives_the_same_at_any_size(spark, fitted, tmp_path, table, monkeypatch):
    rows, logs = (
        spark.createDataFrame(ROWS),
        {k: spark.createDataFrame(own) for k, own in LOGS.items()},
    )
    expected = floats(gce.encode(ROWS, fitted, logs=before(55)))
    make_large(monkeypatch)
    monkeypatch.setattr("gce_spark._spark.sums.RANGE_FLOATS", 40_000)
    model = gce.fit(rows.where("day <= 40"), "customer", logs=logs, model=tmp_path, **OPTIONS)
    assert model.id == fitted.id
    gce.write(rows, model, table, logs={name: own.where("day < 55") for name, own in logs.items()})
    assert same_bits(floats(read_delta(spark, table)), expected)


def test_update_follows_the_logs(spark, cli, tmp_path):
    nights = Nights(spark, tmp_path, "parquet")
    flags = [f"--{key}={path}" for key, path in nights.places.items()]
    flags += [f"--logs={name}={tmp_path}/{name}.parquet" for name in LOGS]
    flags += ["--columns=customer", "--time-column=day", "--method=spectral", "--dim=3"]

    def night(day, logs):
        nights.put(rows := ROWS.query(f"day <= {day}"))
        for name, log in logs.items():
            log.to_parquet(tmp_path / f"{name}.parquet", index=False)
        done = cli("update", nights.input, *flags)
        assert done.code == 0, done.err
        assert same_bits(
            floats(nights.written()), floats(gce.encode(rows, nights.model, logs=logs))
        )
        return done.out

    night(40, before(40))
    space = gce.load(nights.model).space_id
    corrected = before(50) | {"coupons": LOGS["coupons"].query("day < 30 or 35 < day < 50")}
    assert "122 rows" in night(50, corrected)  # those of days 40 and 50
    assert "skipped" in night(50, corrected)
    assert gce.load(nights.model).space_id == space
    assert "t0-99" in cli("inspect", nights.model, "--column=customer", "--value=3", "--k=41").out
