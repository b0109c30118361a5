"""Options are typed for editors, and the registries are all that a new entry touches."""

import sys
import types
import typing

import numpy as np
import pytest

import gce_spark as gce
from gce_spark._learn.training_io import TrainingResult
from gce_spark._options import calls, keywords
from gce_spark._options.calls import choices_of, describe_option
from gce_spark._options.kinds import METHODS, Method
from tests import support

CALLS = [name.removeprefix("For") for name in vars(calls) if name.startswith("For")]
CALLS.remove("SavedFit")
SETTINGS = {name: getattr(calls, f"For{name}") for name in CALLS} | {"Fit": calls.ForSavedFit}
PROGRAM = """\
import pandas as pd
import gce_spark as gce

df = pd.DataFrame()
model = gce.fit(df, ["a", "b"], dim={"a": 8}, seed=1, quiet=True)
gce.write(df, model, "t", mode="append", keep=["a"])
gce.fit(df, dimm=8)  # rejected
gce.fit(df, seed="x")  # rejected
gce.write(df, model, "t", mode="merge")  # rejected
gce.count(df, dim=8)  # rejected
"""


@pytest.mark.parametrize("name", CALLS)
def test_the_typed_keywords_are_the_options(name):
    fields = SETTINGS[name].model_fields
    typed = typing.get_type_hints(getattr(keywords, f"{name}Options"))
    assert typed.keys() == fields.keys()
    for key, hint in typed.items():
        assert choices_of(hint) in ([], choices_of(fields[key].rebuild_annotation())), key


@pytest.mark.parametrize("name", CALLS)
def test_help_shows_every_option_and_an_example(name):
    text = " ".join(getattr(gce, name.lower()).__doc__.split())
    assert f"gce.{name.lower()}(" in text.partition("Example:")[2]
    for key, field in SETTINGS[name].model_fields.items():
        assert f"{key}: {describe_option(field)}".replace("- ", "-") in text.replace("- ", "-")


def test_mypy_rejects_wrong_options(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    with pytest.raises(AssertionError) as caught:
        support.run(
            sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "program.py"
        )
    rejected = [at for at, line in enumerate(PROGRAM.splitlines(), 1) if "rejected" in line]
    errors = [line for line in str(caught.value).splitlines() if ": error: " in line]
    assert sorted({int(line.split("program.py:")[1].split(":")[0]) for line in errors}) == rejected


def test_a_method_is_one_function_and_one_registry_line(monkeypatch, sales, tmp_path):
    def frequency(inputs):
        return TrainingResult([np.append(v.counts, 0)[:, None] for v in inputs.counts.vocabularies])

    module = types.SimpleNamespace(frequency=frequency)
    monkeypatch.setitem(sys.modules, "gce_spark._learn.frequency", module)
    monkeypatch.setitem(METHODS, "frequency", Method("frequency:frequency", "counts"))
    gce.fit(sales, "sku,shop", method="frequency").save(tmp_path / "m")
    found = gce.load(tmp_path / "m").lookup([{"sku": "g0-p0", "shop": "new"}])
    assert found.tolist() == [[(sales["sku"] == "g0-p0").sum(), 0]]
