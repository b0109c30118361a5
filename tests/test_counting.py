from collections import defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._counts import pairs as sparse
from gce_spark._frames.frame import frame_of
from gce_spark._spark.columns import row_format_of
from gce_spark._spark.count.shuffle import parquet_splits
from gce_spark._spark.runtime.failures import UnsupportedError
from gce_spark.errors import DataCheckError, GceWarning, InputError, SettingsError
from tests import support
from tests.support import as_dicts, brute_force, expects, zipf_table
from tests.typed_tables import to_pandas, to_spark, typed_table

ENGINES = ["arrow", "explode"]


def count(df, **options):
    return gce.count(df, list(df.columns), **options)


@pytest.fixture(scope="module")
def large(spark, tmp_path_factory):
    """A vocabulary too large for one pass."""
    table = zipf_table(0, 4_000, [3, 7, 900, 1_500])
    table.loc[::9, "c2"] = None
    arrow = pa.Table.from_pandas(table)
    return table, to_spark(spark, arrow, tmp_path_factory.mktemp("large")).repartition(3)


@pytest.mark.parametrize(("seed", "partitions"), [(0, 1), (1, 3), (2, 7)])
@expects("without a zone")
def test_every_path_equals_brute_force_over_all_types(spark, tmp_path, seed, partitions):
    table, keys = typed_table(seed)
    expected = brute_force(table.column_names, keys)
    df = to_spark(spark, table, tmp_path).repartition(partitions)
    found = [count(to_pandas(table)), *(count(df, count_engine=engine) for engine in ENGINES)]
    assert [as_dicts(counts) for counts in found] == [expected] * 3
    assert len({counts.id for counts in found}) == 1


@pytest.mark.parametrize("seed", range(25))
def test_the_kernel_equals_brute_force_at_any_cardinality(seed, monkeypatch):
    monkeypatch.setattr("gce_spark._counts.in_memory.BLOCK_CELLS", 3_000)
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 2, 3, 16, 17, 128, 256, 257, 5_000], random.integers(2, 9))
    table = zipf_table(seed, random.integers(1, 3_000), sizes)
    assert as_dicts(count(table)) == brute_force(table.columns, table.to_numpy().tolist())


def test_sums_stay_exact_when_they_do_not_fit_one_word():
    big = sparse.Pairs.of(np.array([2**23, 1]), np.array([2**23 + 1, 2]), np.array([2**40, 1]))
    total = sparse.sum_pairs([big, big])
    assert (total.first.tolist(), total.counts.tolist()) == ([1, 2**23], [2, 2**41])


def test_the_second_pass_equals_brute_force(large):
    table, df = large
    assert as_dicts(count(df)) == brute_force(table.columns, table.to_numpy().tolist())


@pytest.mark.parametrize("engine", ENGINES)
def test_folding_and_pruning_are_the_same_everywhere(large, engine):
    table, df = large
    limits = {"min_count": 1, "max_values": 600, "max_pairs": 4_000}
    with pytest.warns(GceWarning, match="dropped"):
        assert count(df, count_engine=engine, **limits).id == count(table, **limits).id


@pytest.mark.parametrize(("guess", "max_pairs"), [(1, 300), (10**7, 9_000)])
@expects("Pruning to max_pairs")
def test_a_wrong_guess_about_pruning_changes_nothing(large, monkeypatch, guess, max_pairs):
    table, df = large
    if guess == 1:  # Enough pairs to pass the reducers' quota.
        table = zipf_table(1, 3_000, [2_000] * 6)
        df = df.sparkSession.createDataFrame(table)
    monkeypatch.setattr(sparse, "expected_pairs", lambda *_: guess)
    monkeypatch.setattr("gce_spark._spark.count.arrow._PAIRS_A_REDUCER", 10**7)
    assert count(df, max_pairs=max_pairs).id == count(table, max_pairs=max_pairs).id


@expects("Pruning to max_pairs")
def test_pruning_keeps_each_nodes_strongest_edge():
    table = zipf_table(0, 5_000, [30, 200, 200])
    whole, pruned = count(table), count(table, max_pairs=1_000)

    def strongest(counts):
        best = defaultdict(int)
        for pair, n in as_dicts(counts)[1].items():
            for node in pair:
                best[node] = max(best[node], n)
        return best

    assert pruned.n_pairs <= 1_000 < whole.n_pairs
    assert strongest(pruned) == strongest(whole)
    assert as_dicts(pruned)[1].items() <= as_dicts(whole)[1].items()
    assert pruned.dropped_share == pytest.approx(1 - sum(as_dicts(pruned)[1].values()) / 15_000)


@pytest.mark.parametrize(("engine", "partitions"), [("arrow", 1), ("arrow", 7), ("explode", 7)])
def test_ties_are_broken_by_key(spark, engine, partitions):
    df = spark.sql("SELECT explode(split('r,q,p,r,q,p', ',')) AS a, 'x' AS b")
    counts = count(df.repartition(partitions), max_values=2, count_engine=engine)
    assert as_dicts(counts)[0] == {("a", "p"): 2, ("a", "q"): 2, ("a", ...): 2, ("b", "x"): 6}


def test_pair_reads_counts_by_value():
    table = pd.DataFrame({"sku": ["A", "A", "B", None, "C"], "shop": [4, 4, 4, 4, 5]})
    counts = count(table, min_count=2)
    assert counts.pair(("sku", "A"), ("shop", 4)) == counts.pair(("SHOP", "4"), ("sku", "A")) == 2
    assert counts.pair(("sku", None), ("shop", 4.0)) == 1
    assert counts.pair(("sku", "B"), ("shop", 5)) == 1  # Both are rare.
    assert counts.pair(("sku", "A"), ("sku", "A")) == 2
    assert counts.pair(("sku", "never"), ("shop", 4)) == counts.pair(("sku", "A"), ("shop", 5)) == 0


def growing_input(spark, marker):
    """It has one more row once it has been read."""

    def rows(_):
        values = np.arange(801 if marker.exists() else 800) % 800
        marker.touch()
        yield pd.DataFrame({"a": values, "b": values})

    return spark.range(1, numPartitions=1).mapInPandas(rows, "a long, b long")


def test_an_input_that_changes_between_passes_is_refused(spark, tmp_path):
    with pytest.raises(DataCheckError, match="changed between two passes"):
        count(growing_input(spark, tmp_path / "seen"))


@pytest.mark.parametrize("seed", range(3))
@expects("Pruning to max_pairs", "is id-like")
def test_two_passes_by_sparks_reader_equal_pandas(spark, tmp_path, seed):
    table = zipf_table(seed, 6_000, [3, 900, 1_500, 2_000]).sample(frac=1, random_state=seed)
    table.loc[table.index[::9], "c2"] = None
    for at, part in enumerate([table[:5], table[5:3_000], table[3_000:]]):
        part.to_parquet(tmp_path / f"{at}.parquet", index=False)
    df = spark.read.parquet(str(tmp_path)).where("c0 IS NOT NULL")
    limits = {"min_count": 1 + seed, "max_pairs": 10**6 if seed else 4_000}
    assert count(df, **limits).id == count(table, **limits).id


def test_refusals_on_spark(spark, frame):
    with pytest.raises(InputError, match="'tags' has type array<array<string>>"):
        gce.count(frame.withColumn("tags", F.array(F.array("sku"))), ["sku", "tags"])
    with pytest.raises(InputError, match="no rows"):
        gce.count(frame.where("id < 0"), ["sku", "shop"])
    with pytest.raises(InputError, match=r"^Column 'a' holds a value of 10,001 bytes"):
        count(spark.sql("SELECT repeat('x', 10001) AS a, 1 AS b"))
    with pytest.raises(InputError, match="not UTF-8"):
        count(spark.sql("SELECT CAST(X'61FF62' AS STRING) AS a, 1 AS b"))
    with pytest.raises(SettingsError, match="Lower max_values"):
        gce.fit(frame, ["sku", "shop"], method="spectral", memory_limit=1e-6)


def test_refusals(sales):
    with pytest.raises(InputError, match="two columns are needed"):
        gce.count(sales, ["sku"])
    with pytest.raises(InputError, match="Did you mean 'shop'"):
        gce.count(sales, ["sku", "shops"])
    with pytest.raises(SettingsError, match="named twice"):
        gce.count(sales, ["sku", "SKU"])
    with pytest.raises(SettingsError, match="Did you mean 'min_count'"):
        gce.count(sales, ["sku", "shop"], mincount=2)
    with pytest.raises(InputError, match="limit of 1,000"):
        count(pd.DataFrame(np.zeros((1, 1_001), int)).add_prefix("c"))


def test_columns_are_chosen_and_printed(frame, sales, capsys):
    for df in (frame.withColumn("price", F.rand()), sales.assign(price=0.5)):
        assert gce.count(df, label="y").columns == ["day", "sku", "shop"]
        assert "Chose columns: day, sku, shop. Skipped as id-like: id." in capsys.readouterr().err


@pytest.mark.parametrize("on_spark", [False, True])
def test_a_sample_holds_repeated_rows_in_their_proportions(spark, on_spark):
    rows = pd.DataFrame({"a": ["x"] * 9_000 + ["y"] * 900 + [f"z{at}" for at in range(100)]})
    drawn = frame_of(spark.createDataFrame(rows) if on_spark else rows).sample(["a"], 1_000, 0)
    shares = drawn["a"].str[0].value_counts()
    assert len(drawn) == 1_000
    np.testing.assert_allclose(shares[["x", "y", "z"]], [900, 90, 10], atol=9)


def test_warnings(sales):
    with pytest.warns(GceWarning, match="'id' is id-like"):
        assert gce.count(sales, ["id", "sku"], max_values=10).sizes["id"] == 11
    with pytest.warns(GceWarning, match="'New York' and 'new  york'"):
        count(pd.DataFrame({"a": ["New York", "new  york"], "b": [1, 2]}))


def test_whole_numbers_saved_with_a_point_get_a_warning():
    with pytest.warns(GceWarning, match=r"text such as '12\.0'"):
        count(pd.DataFrame({"a": ["12.0", "13.0"], "b": [1, 2]}))


def test_the_sum_of_counts_is_the_count_of_the_union():
    table = zipf_table(3, 2_000, [5, 60, 400])
    table.loc[1_500::7, "c1"] = None
    parts = [count(table[:700]), count(table[700:][["c2", "c0", "c1"]])]
    summed, whole = (gce.train(counts, method="spectral") for counts in (parts, count(table)))
    assert summed.id == whole.id
    with pytest.warns(GceWarning, match="not exactly"):
        lossy = gce.train([count(table[:700], min_count=3), parts[1]], method="spectral")
    assert lossy.vectors("c2")["count"].sum() == 2_000
    with pytest.raises(InputError, match="different columns"):
        gce.train([parts[0], count(table[["c0", "c1"]])], method="spectral")


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_files_that_executors_read_themselves_give_sparks_counts(spark, tmp_path, kind):
    rows = support.zipf_table(0, 3_000, [5, 700, 900]).assign(n=np.arange(3_000) % 7, part=1)
    rows.loc[:9, "c1"], rows.loc[10:19, "c2"] = None, "e\u0301"
    columns, path = ["c0", "c1", "c2", "n"], f"{tmp_path}/a b%20"
    spark.createDataFrame(rows).write.format(kind).partitionBy("part").save(path)
    df = spark.read.format(kind).load(path)
    assert parquet_splits(df, row_format_of(df, columns))
    assert gce.count(df, columns).id == gce.count(rows, columns).id
    for other in (df.where("part = 2"), df.limit(5), df.withColumn("n", df["n"] + 1)):
        with pytest.raises(UnsupportedError):
            parquet_splits(other, row_format_of(other, columns))
    with pytest.raises(UnsupportedError, match="partition column"):
        parquet_splits(df, row_format_of(df, ["c0", "part"]))


@pytest.mark.parametrize("label", ["flag", "grade", "amount"])
def test_label_sums_from_those_files_are_those_of_pandas(spark, tmp_path, label):
    rows = support.zipf_table(0, 3_000, [5, 700]).assign(
        id=[f"{n}".rjust(800, "x") for n in range(3_000)],  # too long for a dictionary
        size=np.resize([0.0, -0.0, 1.5, np.inf, np.nan, 1e22], 3_000),
        flag=pd.array(np.resize([True, False, None], 3_000), "boolean"),
        grade=pd.Categorical(np.resize(list("abcde"), 3_000)),
        amount=np.where(np.arange(3_000) % 9, np.arange(3_000) / 8, np.nan),
    )
    rows.to_parquet(tmp_path / "rows.parquet")
    df = spark.read.parquet(str(tmp_path))
    assert parquet_splits(df, row_format_of(df, df.columns))
    options = {"features": "statistics", "label": label, "fold_by": "id", "groups": "c0*size"}
    ours, theirs = (gce.fit(frame, "c0,c1,size", **options) for frame in (df, rows))
    assert ours.id == theirs.id


def test_a_file_that_lacks_a_column_is_left_to_spark(spark, sales, tmp_path):
    sales.to_parquet(tmp_path / "a.parquet")
    sales.drop(columns="shop").to_parquet(tmp_path / "b.parquet")
    df = spark.read.option("mergeSchema", True).parquet(str(tmp_path))
    assert gce.count(df, "sku,shop").pair(("shop", None), ("shop", None)) == 600
