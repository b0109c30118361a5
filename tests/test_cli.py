import json

import pytest

import gce_spark as gce
from gce_spark._host import environment
from tests.support import ROOT, read_delta, same_bits, stacked, versions

FIT = ["--columns", "sku,shop", "--method", "spectral", "--dim", "4"]


def report(folder):
    return json.loads((folder / "r.json").read_text())


def test_run_summarises_reports_and_can_be_retried(cli, spark, folder, model, sales):
    command = ["run", "sales.csv", *FIT, "--model", "m", "--output", "./t", "--report", "r.json"]
    done = cli(*command)
    assert done.code == 0
    summary = dict(line.split(maxsplit=1) for line in done.out.splitlines())
    assert (summary["rows"], summary["values"], summary["pairs"]) == (
        "600",
        "sku 30, shop 12",
        "60",
    )
    assert summary["output"] == f"{folder}/t (version 0, 600 rows)"
    assert "g0-" not in done.out + done.err  # No cell values.
    assert set(report(folder)["seconds"]) == {"start", "read", "count", "train", "encode"}
    assert report(folder)["model"]["id"] == model.id
    rows = read_delta(spark, folder / "t")
    assert same_bits(stacked(rows["embedding"]), model.lookup(rows))

    again = cli(*command)
    assert (again.code, "Counting" in again.err, report(folder)["status"]) == (2, False, "failed")
    refit = cli(*command, "--mode", "append", "--overwrite-model", "--dim", "3")
    assert (refit.code, "incompatible" in refit.err, gce.load("m").id) == (2, True, model.id)
    assert cli(*command, "--mode", "overwrite", "--quiet")[::2] == (0, "")
    assert spark.range(3).count() == 3  # The caller's session was left running.


@pytest.mark.parametrize("method", ["spectral", "node2vec"])
def test_a_basket_model_records_its_own_normalization_and_can_be_retried(cli, folder, method):
    command = ["fit", "sales.csv", "--columns", "sku", "--group-by", "shop", *FIT[2:]]
    command += ["--method", method, "--model"]
    assert [cli(*command, "m").code for _ in range(2)] == [0, 0]
    assert gce.load("m").info["settings"]["normalization"] == "surprise"
    other = cli(*command, "m", "--normalization", "lift")
    assert (other.code, "Counting" in other.err) == (2, False)


def test_the_stages_one_by_one(cli, folder, sales):
    for name, where in (("a", "day < 3"), ("b", "day >= 3")):
        condition = f"{where} AND sku != 'g0-p0'"
        assert cli("count", "sales.csv", *FIT[:2], "--where", condition, "--counts", name).code == 0
    assert cli("train", "--counts", "a", "--counts", "b", "--model", "m", *FIT[2:]).code == 0
    assert (
        gce.load("m").id
        == gce.fit(sales.query("sku != 'g0-p0'"), FIT[1], method="spectral", dim=4).id
    )

    encode = ["encode", "sales.csv", "--output", "./t", "--max-unseen-rate", "0", "--model"]
    assert (cli(*encode, "m").code, (folder / "t").exists()) == (3, False)
    assert "sku 1, shop 0" in cli("extend", "sales.csv", "--base", "m", "--model", "m2").out
    assert (cli(*encode, "m2").code, versions(folder / "t")) == (0, 1)

    assert "They share a space" in cli("diff", "m", "m2").out
    shown = cli(
        "inspect", "m2", "--column", "sku", "--value", "g0-p0", "--k", "1", "--html", "p.html"
    )
    assert shown.out.splitlines()[-1].startswith("g0-")
    assert (folder / "p.html").exists()
    assert "Counts(rows=" in cli("inspect", "a").out
    assert cli("export", "m2", "--output", "lookup.parquet").code == 0


def test_evaluate_prints_what_it_reports(cli, folder):
    done = cli(
        "evaluate",
        "sales.csv",
        *FIT,
        "--label",
        "y",
        "--classifiers",
        "linear",
        "--report",
        "r.json",
    )
    assert report(folder)["evaluation"]["verdict"] in done.out


def test_flags_win_over_yaml_and_its_names_stay_text(cli, folder, sales):
    sales.rename(columns={"sku": "no", "shop": "010"}).to_csv("odd.csv", index=False)
    config = "input: odd.csv\nheader: yes\ncolumns: [no, 010]\n"
    config += "method: spectral\ndim: 2\nmode: append\nlabel:\n"
    (folder / "job.yaml").write_text(config)
    assert cli("fit", "--config", "job.yaml", "--model", "m", "--dim", "3").code == 0
    assert gce.load("m").slices == {"no": slice(0, 3), "010": slice(3, 6)}


def test_the_nightly_example_runs(cli, folder, frame):
    rows = frame.selectExpr("*", "y AS returned", "id % 2 AS channel")
    rows.write.parquet(f"{folder}/out/nightly/sales")
    assert cli("update", "--config", ROOT / "conf/nightly.yaml").code == 0
    assert (folder / "out/nightly/features/day=4").is_dir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--colums", "a"], "Did you mean '--columns'"),
        (["--dim", "0"], "Bad value '0' for dim"),
        (["--method", "pca"], "'spectral'"),
        (["--config", "typo.yaml"], "Did you mean 'min_count'"),
        (["--config", "absent.yaml"], "There is no file absent.yaml"),
        (["--config", "broken.yaml"], "not valid YAML"),
        (["--columns", "sku,shp"], "Did you mean 'shop'"),
        (["--output-column", "ID"], "--output-column"),
        (["--keep", "absent"], "no column 'absent'"),
        (["--model", "sales.csv/m"], "Cannot write"),
        (["--model", "t/m"], "VACUUM"),
        (["--model", "taken"], "--overwrite-model"),
        (["--output", "sales.csv"], "not a Delta table"),
        (["--output", "nowhere.t"], "no schema"),
        (["--report", "."], "is a folder"),
    ],
)
def test_refusals_are_one_line_and_come_before_counting(cli, folder, model, arguments, message):
    model.save("taken")
    (folder / "typo.yaml").write_text("mincount: 2")
    (folder / "broken.yaml").write_text("columns: [a")
    done = cli("run", "sales.csv", *FIT[:4], "--model", "m", "--output", "./t", *arguments)
    assert (done.code, "Counting" in done.err) == (2, False)
    assert done.err.splitlines()[-1].startswith("error: ")
    assert message in done.err.splitlines()[-1]


def test_a_missing_extra_gives_its_install_command(cli, folder, monkeypatch):
    monkeypatch.setattr(environment, "find_spec", lambda name: None)
    assert "pip install '.[train]'" in cli("fit", "sales.csv", "--model", "m").err


def test_debug_shows_the_trace(cli):
    assert "Traceback" not in cli("inspect", "absent").err
    assert "Traceback" in cli("inspect", "absent", "--debug").err
