"""The manual's examples run, in order, on a sample of the demo's table."""

import re
import runpy
import shlex

import pytest

import gce_spark as gce
from gce_spark._cli import arguments
from gce_spark._cli.commands import COMMANDS
from gce_spark._options.calls import describe_option
from tests.support import ROOT, expects

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(scope="module")
def after_the_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    rows = runpy.run_path(str(ROOT / "jobs/demo.py"))["flights"]()[::100]
    (folder / "out").mkdir()
    rows.to_parquet(folder / "out/flights.parquet", index=False)
    gce.fit(rows, "carrier,dest", method="spectral").save(folder / "out/demo/model")
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@expects("'tailnum' is id-like")
def test_examples_run_and_links_lead_somewhere(
    spark, cli, after_the_demo, monkeypatch, local_mlflow, page
):
    monkeypatch.chdir(after_the_demo)
    monkeypatch.setattr("gce_spark._evaluation.scoring.LIGHTGBM_ROUNDS", 5)
    monkeypatch.setattr("gce_spark._evaluation.scoring.CATBOOST_ROUNDS", 5)
    text, names = page.read_text("utf-8"), {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, names)
            continue
        for line in re.findall(r"^gce-spark (.*)", code.replace("\\\n", " "), re.MULTILINE):
            done = cli(*shlex.split(line))
            assert done.code == 0, f"{line}\n{done.err}"
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", text):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], anchor


def test_the_demo_runs_the_first_example():
    first = re.search(r"^gce-spark (.*)", PAGES[0].read_text("utf-8"), re.MULTILINE)[1]
    _, shown = arguments.parse(shlex.split(first), COMMANDS)
    _, run = arguments.parse(["run", "--config", str(ROOT / "conf/demo.yaml")], COMMANDS)
    for key in ("model", "output", "report", "overwrite_model", "mode"):
        shown.pop(key, None), run.pop(key)
    assert shown == run == {"input": "out/flights.parquet", "label": "late", "time_column": "date"}


def test_every_option_is_documented_as_it_is():
    text = (ROOT / "docs/options.md").read_text("utf-8").replace("\\*", "*")
    for command in COMMANDS.values():
        for group in command.groups:
            for key, field in group.model_fields.items():
                assert f"| `{key}` | {describe_option(field)}" in text
