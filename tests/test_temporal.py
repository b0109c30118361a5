"""Temporal features are point-in-time correct, and the same in a backfill and in serving."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark.errors import GceWarning, InputError, SettingsError, StorageError
from tests import support
from tests.support import expects, read_delta, same_bits
from tests.temporal_reference import (
    COLUMNS,
    assert_follows_the_formulas,
    fit,
    floats,
    make_log,
    on_spark,
)

KINDS = [
    {"label": "flag"},
    {"label": "kind", "delay": 2, "half_lives": [0.5, 3]},
    {"label": "price", "aggregate": ["amount"], "delay": 1},
    {"label": None, "aggregate": ["amount", "price"], "time_column": "day"},
]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: str(kind["label"]))


@pytest.fixture(scope="module")
def log():
    return make_log()


def backfill(rows, model, events):
    return floats(gce.encode(rows, model, events=events, quiet=True))


@every_kind
def test_backfill_and_serving_follow_the_formulas(log, kind):
    import polars as pl

    past, later = log[log["day"] < 27], log[log["day"] >= 27]
    model = fit(past, **kind)
    assert len(set(model.feature_names)) == model.width
    assert_follows_the_formulas(backfill(log, model, log), log, log, model)
    served = model.lookup(later)
    assert same_bits(served, backfill(later, model, past))
    assert same_bits(served, floats(gce.encode(later, model)))
    assert same_bits(served, np.vstack([model.lookup([row]) for row in later.to_dict("records")]))
    for frame in (pl.from_pandas(later), pa.Table.from_pandas(later), later.to_dict("records")):
        assert same_bits(model.lookup(frame), served)


@every_kind
def test_spark_gives_what_pandas_gives(spark, log, kind):
    past, df = log[log["day"] < 27], on_spark(spark, log)
    model = fit(df.where("day < 27"), **kind)
    assert model.id == fit(past, **kind).id
    assert same_bits(backfill(df, model, df), backfill(log, model, log))
    assert same_bits(
        floats(gce.encode(df.where("day >= 27"), model)), model.lookup(log[len(past) :])
    )


@expects("Every value")
def test_rows_and_events_may_be_any_two_kinds_of_frame(spark, log):
    import polars as pl

    model, df = fit(log, bins={"price": 3}), on_spark(spark, log)
    expected = backfill(log, model, log)
    with pytest.raises(InputError, match="Asia/Kolkata in the rows, and has no zone in the events"):
        backfill(df, model, log)
    log = log.assign(at=log["at"].dt.tz_localize("UTC"))
    nested = df.withColumn("more", F.struct("sku", F.array("shop")))
    for rows, events in ((df, log), (log, df), (nested, df), (log, pl.from_pandas(log))):
        assert same_bits(backfill(rows, model, events), expected)
    polars = gce.encode(pl.from_pandas(log), model, events=log)
    assert same_bits(support.stacked(polars["embedding"]), expected)
    assert same_bits(backfill(df, model, df.where("day < 0")), backfill(log, model, log[:0]))
    assert gce.encode(df.where("day < 0"), model, events=df).collect() == []


@pytest.mark.parametrize("seed", range(24))
def test_no_feature_depends_on_its_own_or_a_later_period(spark, seed):
    random, log = np.random.default_rng(seed), make_log(seed)
    t, model = int(random.integers(3, 24)), fit(log, **KINDS[seed % 4])
    other = make_log(seed + 100).query(f"day >= {t}")[: random.integers(200)]
    changed = pd.concat([log[(log["day"] < t) | (random.random(len(log)) < 0.5)], other])
    convert = (lambda rows: on_spark(spark, rows)) if seed < 2 else (lambda rows: rows)
    before, after = (backfill(convert(log), model, convert(e)) for e in (log, changed))
    is_safe = (log["day"] <= t).to_numpy()
    assert same_bits(before[is_safe], after[is_safe])
    assert not same_bits(before[~is_safe], after[~is_safe])


@pytest.mark.parametrize("seed", range(12))
@expects("stale")
def test_random_nights_serve_what_a_backfill_gives(spark, tmp_path, seed):
    random, log, folder = np.random.default_rng(seed), make_log(seed, 400, 40), tmp_path / "m"
    convert = (lambda rows: on_spark(spark, rows)) if seed == 2 else (lambda rows: rows)
    known, done = log[log["day"] < (36 if seed == 2 else 22)], []
    fit(known, **KINDS[seed % 4]).save(folder)

    def extend(rows, **options):
        for _ in range(1 + (random.random() < 0.3)):  # Perhaps with a retry.
            done.append(gce.extend(convert(rows), folder, quiet=True, **options))
            done[-1].save(folder, overwrite=True)
        assert gce.extend(rows, done[-1], quiet=True, **options) is done[-1]

    for day in range(known["day"].max() + 1, 40):
        today, model = log[log["day"] == day], gce.load(folder)
        served = model.lookup(today)
        assert same_bits(served, backfill(convert(today), model, convert(known)))
        assert_follows_the_formulas(served[:2], today[:2], known, model)
        if day % 12 == 0:  # A bad night is rolled back.
            extend(today.assign(sku=99))
            gce.rollback(folder, model.id, quiet=True)
        extend(today)
        known = pd.concat([known, today])
        if day % 3 == 0:  # Late rows, of an open period or of one that is closed.
            late = make_log(1_000 * seed + day, 6, day)
            extend(late, on_overlap="add")
            known = pd.concat([known, late])
        elif day % 3 == 1:  # A period of any age comes again, with other rows and labels.
            again = day - int(random.integers(day))
            rows = make_log(1_000 * seed + day, 400, 40).query(f"day == {again}")
            extend(rows, on_overlap="replace")
            known = pd.concat([known[known["day"] != again], rows])


@expects("stale")
def test_ten_years_with_a_half_life_of_one_day(spark):
    log = make_log(1, 700, 3_650)
    past, later = log[:-3], log[-3:]
    model = fit(past[:100], half_lives=[1], aggregate=["amount"])
    for year in np.array_split(np.unique(past["day"][100:]), 9):
        rows = past[100:][past["day"][100:].isin(year)]
        model = gce.extend(rows, model, on_overlap="add", quiet=True)
    assert same_bits(model.lookup(later), backfill(later, model, past))
    assert_follows_the_formulas(model.lookup(later), later, past, model)
    df = on_spark(spark, log)
    assert_follows_the_formulas(backfill(df, model, df)[::5], log[::5], log, model)


def test_a_row_without_a_time_is_served_as_of_the_next_period(log):
    import polars as pl

    model, rows = fit(log[log["day"] < 29], delay=1), log[log["day"] == 29]
    expected = model.lookup(rows)
    for untimed in (rows[COLUMNS], rows.assign(at=pd.NaT), pl.from_pandas(rows[COLUMNS])):
        assert same_bits(model.lookup(untimed), expected)
    assert same_bits(model.lookup(rows[COLUMNS].to_dict("records")[:1]), expected[:1])
    with pytest.raises(InputError, match="no column 'at'"):
        gce.encode(rows[COLUMNS], model)


def test_counted_rows_need_no_events(spark, log, table):
    model, df = fit(log, delay=2, aggregate="amount"), on_spark(spark, log)
    expected = backfill(log, model, log)
    assert same_bits(model.lookup(log), expected)
    assert same_bits(
        np.vstack([model.lookup([row]) for row in log[::7].to_dict("records")]), expected[::7]
    )
    assert same_bits(floats(gce.encode(log, model)), expected)
    model = fit(df, delay=2, aggregate="amount")
    gce.write(df, model, table)
    assert same_bits(floats(read_delta(spark, table)), expected)


@every_kind
def test_events_that_begin_late_go_on_from_the_models_periods(log, kind):
    model, later = fit(log[log["day"] < 25], **kind), log[log["day"] >= 20]
    for events in (later, log[log["day"] >= 25]):
        assert same_bits(backfill(later, model, events), backfill(later, model, log))


def test_a_stale_state_is_served_as_it_last_stood(spark, log):
    model, df = fit(log[log["day"] < 10]), on_spark(spark, log)
    late = log[log["day"] == 29]
    expected = model.lookup(late[COLUMNS])
    assert not same_bits(
        model.lookup(late.assign(at=log["at"][0] + pd.Timedelta(days=13))), expected
    )
    for call in (
        lambda: model.lookup(late),
        lambda: np.vstack([model.lookup([row]) for row in late.to_dict("records")]),
        lambda: floats(gce.encode(df.where("day = 29"), model)),
    ):
        with pytest.warns(GceWarning, match="stale.*19 more days"):
            assert same_bits(call(), expected)


@pytest.mark.parametrize("engine", ["direct", "spark"])
def test_either_engine_writes_a_backfill_and_the_next_day(spark, log, table, engine):
    past, df = log[log["day"] < 29], on_spark(spark, log)
    both = {"features": ["vectors", "statistics", "temporal"], "method": "spectral", "dim": 2}
    model = fit(past, **both, fold_by="id", aggregate="amount")
    options = {"write_engine": engine, "keep": ["id", "day"], "quiet": True}
    first = gce.write(df.where("day < 29"), model, table, events=df, cross_fit=True, **options)
    gce.write(df.where("day = 29"), model, table, mode="append", cross_fit=False, **options)
    expected = floats(gce.encode(past, model, events=log, cross_fit=True))
    written = floats(read_delta(spark, table))
    assert (first.engine, first.rows) == (engine, len(past))
    assert same_bits(written, np.vstack([expected, model.lookup(log[len(past) :])]))
    events = spark.read.format("delta").load(table)
    with pytest.raises(StorageError, match="is the input"):
        gce.write(df, model, table, events=events, mode="overwrite", cross_fit=True)


def test_the_commands_backfill_score_and_extend(cli, spark, folder, log):
    log.to_csv("log.csv", index=False)
    (folder / "job.yaml").write_text(
        "input: log.csv\ncolumns: [shop, sku]\nfeatures: [temporal]\ntime_column: at\n"
        "label: kind\nhalf_lives: [2, 9]\nmodel: m\noutput: ./t\noverwrite_model: true\n"
    )

    def command(name, days, *flags):
        where = f"int(day) {days}"
        done = cli(name, "--config=job.yaml", f"--where={where}", *flags)
        return done if name != "encode" or done.code else None

    assert "from 2015-01-05 to 2015-02-01" in command("run", "< 28").out
    assert command("encode", "= 28", "--mode=append") is None
    assert "to 2015-02-02" in command("extend", "= 28", "--base=m").out
    assert command("encode", ">= 28", "--events=log.csv", "--replace-where=int(day) >= 28") is None
    written = read_delta(spark, folder / "t").astype({"id": int})
    assert same_bits(floats(written), backfill(log, gce.load("m"), log))


def test_counts_of_several_days_add_up(log, tmp_path):
    options = {"features": "temporal", "time_column": "at", "label": "kind", "quiet": True}
    parts = [log[log["day"] < 12], log[log["day"].between(12, 26)].query("kind != 'x'")]
    parts += [log[log["day"] == 27][at::2] for at in range(2)]
    for at, part in enumerate(parts):
        gce.count(part, COLUMNS, **options).save(tmp_path / str(at))
    folders, later = [tmp_path / str(at) for at in range(4)], log[log["day"] == 28]
    summed = gce.train(folders, quiet=True)
    assert same_bits(summed.lookup(later), fit(pd.concat(parts), label="kind").lookup(later))
    turned = [folders[0], gce.count(parts[1], COLUMNS[::-1], **options), *folders[2:]]
    assert gce.train(turned, quiet=True).id == summed.id
    extended = gce.extend(folders[1:], fit(parts[0], label="kind"), quiet=True)
    assert_follows_the_formulas(extended.lookup(later), later, pd.concat(parts), extended)
    for again in (folders[1:], folders[2:3]):
        assert gce.extend(again, extended, quiet=True) is extended
    halves = [gce.count(log[log["day"] == 27][1:][at::2], COLUMNS, **options) for at in range(2)]
    by_rows = gce.extend(log[log["day"] == 27][1:], extended, on_overlap="replace")
    assert gce.extend(halves, extended, on_overlap="replace").id == by_rows.id != extended.id
    with pytest.raises(InputError, match="same half_lives"):
        gce.extend(gce.count(later, COLUMNS, **options, half_lives=3), extended)


def test_a_period_that_comes_again(log):
    model, later = fit(log[log["day"] < 28]), log[log["day"] == 29]
    assert gce.extend(log[log["day"].isin([2, 27])], model) is model
    whole, new = (gce.extend(log.query(f"{low} <= day < 29"), model) for low in (0, 28))
    assert same_bits(whole.lookup(later), new.lookup(later))
    with pytest.raises(InputError, match=r"2015-02-01 already.*--on-overlap"):
        gce.extend(log[log["day"] == 27][1:], model)
    with pytest.raises(InputError, match="class that the model lacks"):
        gce.extend(later.assign(flag=2), model)


def test_a_late_row_counts_though_one_like_it_came_before(log):
    late, model = log.groupby("day").head(1), fit(log)
    for rows in (late[:2], late[1:3]):
        model = gce.extend(rows, model, on_overlap="add")
    tomorrow, events = (
        log.assign(at=pd.Timestamp("2015-02-04")),
        pd.concat([log, late[:2], late[1:3]]),
    )
    assert same_bits(model.lookup(tomorrow), backfill(tomorrow, model, events))


def test_a_new_value_counts_from_the_next_extension(log):
    model = gce.extend(
        log[log["day"] == 29].assign(sku=77), fit(log[log["day"] < 29], min_count=40)
    )
    found = dict(
        zip(model.feature_names, model.lookup([{"shop": "a", "sku": "77"}])[0], strict=True)
    )
    assert found["sku_past_count"] == pytest.approx(np.log1p((log["day"] == 29).sum() * 100 / 30))


def test_crosses_are_chosen_by_how_they_predict_later_rows():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(6, size=(6_000, 5)), columns=list("abcde"))
    rows["day"] = random.integers(30, size=len(rows))
    lasting, daily = random.normal(size=(6, 6)), random.normal(size=(6, 6, 30))
    rows["y"] = lasting[rows["a"], rows["b"]] + daily[rows["c"], rows["d"], rows["day"]]
    model = fit(rows, columns=list("abcde"), time_column="day", label="y")
    crosses = [g["columns"] for g in model.info["temporal"]["groups"][5:]]
    assert (["a", "b"] in crosses, ["c", "d"] in crosses) == (True, False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time_column": None}, SettingsError, "--time-column"),
        ({"features": "statistics", "delay": 1}, SettingsError, "delay is for temporal features"),
        ({"delay": 3, "label": None}, SettingsError, "hold back a label"),
        ({"open_periods": 3}, SettingsError, "all kept apart. Drop it"),
        ({"half_lives": [0]}, SettingsError, "half_lives"),
        ({"time_zone": "Mars/Olympus"}, SettingsError, "zone's name"),
        ({"weight": "amount"}, SettingsError, "cannot use weight"),
        ({"fold_by": "id"}, SettingsError, "fold_by is for label statistics"),
        ({"aggregate": "kind"}, InputError, "should be numeric"),
        ({"method": "entity"}, SettingsError, "learns from a sample"),
    ],
)
def test_refusals(log, options, error, message):
    with pytest.raises(error, match=message):
        fit(log, **options)


def test_what_encoding_refuses(log, model, sales):
    temporal = fit(log, aggregate="amount")
    with pytest.raises(SettingsError, match="events is for temporal"):
        gce.encode(sales, model, events=sales)
    with pytest.raises(SettingsError, match="on_overlap is for temporal"):
        gce.extend(sales, model, on_overlap="add")
    with pytest.raises(SettingsError, match="cannot hold features that depend on the time"):
        gce.encode(log, temporal, events=log, layout="ids")
    with pytest.raises(SettingsError, match="float16"):
        gce.encode(log, temporal, events=log.assign(amount=1e6), layout="packed", dtype="float16")
    with pytest.raises(InputError, match="In the events: There is no column 'flag'"):
        gce.encode(log, temporal, events=log.drop(columns="flag"))


def test_statistics_say_that_they_see_the_future(log, capsys):
    options = {"features": "statistics", "label": "flag", "fold_by": "id"}
    gce.fit(log, COLUMNS, **options)
    assert "see the future" in capsys.readouterr().err
    with pytest.raises(SettingsError, match=r"see the future.*--features temporal"):
        gce.fit(log, COLUMNS, time_column="day", **options)


def test_the_page_draws_each_values_rate_over_time(log, tmp_path):
    rows = log.assign(
        shop=np.where(log["id"] % 2, "<up>", "down"), flag=log["day"] * (log["id"] % 2)
    )
    text = gce.inspect(fit(rows, task="regression"), html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    line = next(line for line in page.splitlines() if "<title>&lt;up&gt;</title>" in line)
    heights = [float(point.split(",")[1]) for point in line.split('"')[1].split()]
    assert len(heights) > 25
    assert heights == sorted(heights, reverse=True)
    assert "at, by day in UTC, from 2015-01-05 to 2015-02-03" in text
