"""A training option either changes the model or gets a warning."""

import warnings

import pytest

import gce_spark as gce
from gce_spark._options.groups import Training
from gce_spark.errors import GceWarning
from tests.support import expects

OTHER_VALUES = {
    "dim": 3,
    "seed": 1,
    "normalization": "log",
    "diagonal": 0.5,
    "loss": "reconstruction",
    "init": "random",
    "hidden": 7,
    "epochs": 1,
    "learning_rate": 0.005,
    "sample_rows": 300,
    "batch_size": 9,
    "walks": 3,
    "walk_length": 5,
}
TESTED_ELSEWHERE = {"method", "preset", "representation", "pad", "device", "memory_limit"}


def with_idle(function, *arguments, **options):
    """The result, and the options that a warning names."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", GceWarning)
        result = function(*arguments, quiet=True, **options)
    lists = [str(found.message).partition("change nothing: ")[2] for found in caught]
    return result, [key for keys in lists if keys for key in keys.rstrip(".").split(", ")]


@pytest.mark.parametrize("method", ["diffpool", "spectral", "entity", "word2vec", "node2vec"])
def test_an_option_changes_the_model_or_is_named(sales, method):
    assert OTHER_VALUES.keys() == Training.model_fields.keys() - TESTED_ELSEWHERE
    quick = {"method": method, "label": "y", "dim": 4, "epochs": 60 if method == "diffpool" else 3}
    quick |= {"walks": 2}
    base, _ = with_idle(gce.fit, sales, "sku,shop", **quick)
    for key, value in OTHER_VALUES.items():
        model, idle = with_idle(gce.fit, sales, "sku,shop", **quick | {key: value})
        assert (key in idle) == (model.id == base.id), key


def test_train_names_a_batch_that_its_loss_does_not_draw(sales):
    counts, options = gce.count(sales, "sku,shop"), {"loss": "reconstruction"}
    model, idle = with_idle(gce.train, counts, batch_size=9, **options)
    assert (idle, model.id) == (["batch_size"], gce.train(counts, **options).id)


def test_defaults_and_the_preset_are_not_named(sales):
    assert with_idle(gce.fit, sales, "sku,shop", method="spectral", device="auto")[1] == []
    assert with_idle(gce.fit, sales, "sku,shop", preset="paper")[1] == []


def test_statistics_alone_take_no_training_option(sales):
    options = {"features": "statistics", "label": "y", "fold_by": "id", "dim": 4}
    assert with_idle(gce.fit, sales, "sku,shop", **options)[1] == ["dim"]


def test_evaluate_names_what_none_of_its_methods_takes(sales):
    contest = {"label": "y", "features": "vectors", "classifiers": "linear", "folds": 2}
    options = {"methods": "spectral,node2vec", "walks": 2, "sample_rows": 300, "init": "random"}
    assert with_idle(gce.evaluate, sales, "sku,shop", **contest, **options)[1] == ["init"]


@expects("Only method entity", "change nothing")
def test_the_command_line_warns_once(cli, spark, sales, tmp_path):
    sales.to_parquet(tmp_path / "sales.parquet")
    flags = ["--columns", "sku,shop", "--method", "spectral", "--epochs", 3, "--numeric", "day"]
    done = cli("fit", tmp_path / "sales.parquet", "--model", tmp_path / "model", *flags)
    assert done.code == 0
    assert done.err.count("change nothing: epochs.") == done.err.count("Only method entity") == 1
