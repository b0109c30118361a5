"""A CSV request gets what `lookup` gives its cells. This runs on MLflow 2 too."""

import io
import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.pyfunc import scoring_server

import gce_spark as gce
from gce_spark.mlflow import log_model
from tests.support import expects, same_bits, save

pytestmark = expects("differ only in case")
COUNTRIES = ["NA", "N/A", "null", "NULL", "None", "nan", "#N/A", "<NA>", " NA", 'a,"b"\nc', None]
ROWS = pd.DataFrame(
    {
        "country": COUNTRIES,
        "zip": ["007", "7", "1e3", "1000", "+7", "7.50", "7.5", "inf", None, "0", "00"],
        "is_open": [True, False] * 5 + [None],
        "size": [*range(10), np.nan],
    }
)


@pytest.fixture(scope="module")
def fitted():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({name: random.choice(cells, 300) for name, cells in ROWS.items()})
    return gce.fit(rows, list(ROWS), method="spectral")


@pytest.fixture
def uri(fitted, local_mlflow):
    with mlflow.start_run():
        return log_model(fitted).model_uri


def post(served, body):
    schema = served.metadata.get_input_schema()
    answer = scoring_server.invocations(body, "text/csv", served, schema)
    return np.float32(json.loads(answer.response)["predictions"])


def test_a_server_takes_each_cell_as_it_is_written(fitted, uri):
    served, expected = mlflow.pyfunc.load_model(uri), fitted.lookup(ROWS)
    assert len(np.unique(expected[:, fitted.slices["country"]], axis=0)) == len(COUNTRIES)
    assert same_bits(post(served, ROWS.to_csv(index=False)), expected)
    assert same_bits(post(served, ROWS[list(ROWS)[::-1]].to_csv()), expected)
    with pytest.raises(mlflow.MlflowException, match="Expected 4 fields in line 2, saw 5"):
        post(served, "country,zip,is_open,size\nKorea, South,7,True,1\n")
    # Another model in the process, which has no signature, is parsed for as before.
    assert scoring_server.parse_csv_input(io.StringIO("a\n007\n"))["a"].tolist() == [7]


def test_so_does_the_predict_command(fitted, uri, tmp_path):
    scoring_server._predict(uri, save(tmp_path, ROWS.to_csv(index=False)), tmp_path / "out", "csv")
    found = json.loads((tmp_path / "out").read_text())["predictions"]
    assert same_bits(np.float32(found), fitted.lookup(ROWS))
