import importlib
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._api.model import model_record
from gce_spark._spark import encoding
from gce_spark._spark.columns import join_cells, row_format_of
from gce_spark._workers import encoding as tasks
from gce_spark._workers.broadcast import InlineBroadcast
from gce_spark._workers.job import forget_zip_importers
from gce_spark.errors import SettingsError
from tests.support import expects, same_bits, stacked
from tests.typed_tables import to_pandas, to_spark, typed_table

pytestmark = expects("without a zone")


@pytest.mark.parametrize(("seed", "engine"), [(0, "arrow"), (1, "pandas"), (2, "mapInArrow")])
def test_spark_equals_lookup_bit_for_bit(spark, tmp_path, monkeypatch, seed, engine):
    if engine == "mapInArrow":  # What Spark before 4.1 gets.
        monkeypatch.setattr(encoding, "version_of", lambda _: (4, 0))
        engine = "arrow"
    table, keys = typed_table(seed, 1_500)
    # Fitted on few rows, so that some values are rare and others unseen.
    model = gce.fit(to_pandas(table[:12]), table.column_names, method="spectral", min_count=2)
    df = to_spark(spark, table.append_column("id", pa.array(range(1_500))), tmp_path)
    encoded = gce.encode(df.repartition(2), model, encode_engine=engine)
    assert encoded.dtypes == [*df.dtypes, ("embedding", "array<float>")]
    rows = sorted(encoded.select("id", "embedding", "`geo.cell`").collect())
    assert [row[2] for row in rows] == table["geo.cell"].to_pylist()
    as_keys = [dict(zip(table.column_names, row, strict=True)) for row in keys]
    for given in (table, to_pandas(table), as_keys):
        assert same_bits(stacked(row[1] for row in rows), model.lookup(given))


def test_layouts_hold_the_same_numbers(frame, sales, model):
    expected = model.lookup(sales)

    def encoded(layout):
        out = gce.encode(frame, model, layout=layout, keep=["id"], output_column="e")
        return pd.DataFrame(sorted(out.collect(), key=lambda row: row[0]), columns=out.columns)

    assert same_bits(stacked(v.toArray() for v in encoded("vector")["e"]), expected)
    for layout, columns in (("columns", ["e_sku", "e_shop"]), ("flat", ["e_sku_0", "e_sku_1"])):
        local = gce.encode(sales, model, layout=layout, keep=["id"], output_column="e")
        for out in (encoded(layout), local):
            assert list(out.columns[:3]) == ["id", *columns]
            if layout == "flat":
                assert same_bits(stacked(out.to_numpy()[:, 1:]), expected)
            else:
                assert same_bits(stacked(out["e_shop"]), expected[:, model.slices["shop"]])


def test_wide_output_is_cut_into_bounded_batches(frame, sales):
    wide = sales.assign(**{f"c{at}": sales["id"] % 3 for at in range(7)})
    model = gce.fit(wide, list(wide.columns[2:]), method="spectral", dim=1_024, hidden=8, pad=True)
    df = frame.withColumns({f"c{at}": F.col("id") % 3 for at in range(7)})
    found = gce.encode(df, model).select("id", F.col("embedding")[1_024]).collect()
    assert same_bits(stacked(row[1] for row in sorted(found)), model.lookup(wide)[:, 1_024].copy())

    row_format, lookup = row_format_of(df, model.columns), model_record(model).lookup
    rows = pa.array([row[0] for row in df.select(join_cells(row_format)).collect()], pa.binary())
    task = tasks.Task(tasks.EncodeJob(row_format, InlineBroadcast(lookup)), 0)
    for batches in (
        task.arrays([rows]),
        task.series([rows.to_pandas()]),
        task.batches([pa.record_batch([rows], ["row"])]),
    ):
        sizes = [len(batch) * model.width * 4 for batch in batches]
        assert max(sizes) <= 16 << 20 < sum(sizes) == len(sales) * model.width * 4


def test_an_empty_frame_and_a_void_column(frame, model):
    assert gce.encode(frame.where("id < 0"), model).collect() == []
    row = gce.encode(frame.withColumn("shop", F.lit(None)), model).first()
    assert same_bits(stacked([row["embedding"]]), model.lookup([{"sku": row["sku"], "shop": None}]))


def test_pandas_keeps_its_index_and_its_input(sales, model):
    given = sales.set_index(sales["id"] % 2)
    out = gce.encode(given, model)
    assert out.drop(columns="embedding").equals(given)
    assert same_bits(stacked(out["embedding"]), model.lookup(sales))


def test_an_output_clash_names_the_flag(frame, sales, model):
    for df in (frame.withColumn("Embedding", F.lit(1)), sales.assign(Embedding=1)):
        with pytest.raises(SettingsError, match="--output-column"):
            gce.encode(df, model)


def test_archives_are_not_read_again_and_still_import(tmp_path, monkeypatch):
    archive = str(tmp_path / "a.zip")
    with zipfile.ZipFile(archive, "w") as files:
        for name in ("__init__", "early", "late"):
            files.writestr(f"zipped/{name}.py", "")
    monkeypatch.syspath_prepend(archive)
    importlib.import_module("zipped.early")
    assert f"{archive}/zipped" in sys.path_importer_cache
    forget_zip_importers()
    assert not [path for path in sys.path_importer_cache if path.startswith(archive)]
    assert importlib.import_module("zipped.late").__file__.startswith(archive)
