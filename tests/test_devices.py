"""Every trainer runs on a simulated GPU without mixing devices, and learns what the CPU does."""

import numpy as np
import pytest
import torch

import gce_spark as gce
from gce_spark._learn.graph import operators
from tests.simulated_gpu import GPU, DeviceError, simulated_gpu
from tests.support import zipf_table

COLUMNS = ["c0", "c1"]
ENTITY = {"method": "entity", "numeric": ["x"], "batch_size": 200}
TRAINERS = {
    "default": {},
    "default on baskets": {"group_by": "basket"},
    "default, asymmetric and in batches": {"normalization": "row", "batch_size": 20},
    "likelihood": {"loss": "likelihood"},
    "reconstruction": {"loss": "reconstruction", "normalization": "row"},
    "entity, two classes": ENTITY | {"label": "is_high"},
    "entity, three classes": ENTITY | {"label": "grade"},
    "entity, a number": ENTITY | {"label": "price"},
}


def fit(device, size=400, values=30, **options):
    rows, random = zipf_table(0, size, [values, values]), np.random.default_rng(0)
    x = random.normal(size=size)
    rows = rows.assign(x=x, price=x * 3, is_high=x > 0, grade=np.digitize(x, [-1, 1]))
    rows["basket"] = np.arange(size) // 3
    return gce.fit(rows, COLUMNS, dim=4, epochs=2, device=device, **options)


def assert_agrees_with_the_cpu(**options):
    with simulated_gpu() as kernels:
        model = fit("cuda", **options)
    expected = fit("cpu", **options)
    assert model.info["training"]["device"] == "cuda"
    assert kernels["mm"] > 0
    np.testing.assert_allclose(*(m.info["training"]["losses"] for m in (model, expected)), 1e-4)
    found, wanted = (np.stack(m.vectors("c1")["vector"]) for m in (model, expected))
    np.testing.assert_allclose(found @ found.T, wanted @ wanted.T, atol=1e-2)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_mixes_no_devices(name):
    assert_agrees_with_the_cpu(**TRAINERS[name])


@pytest.mark.parametrize("loss", ["smoothed", "likelihood"])
def test_held_out_pairs_mix_no_devices(loss, monkeypatch):
    monkeypatch.setattr("gce_spark._learn.graph.likelihood._FEWEST_HELD", 1)
    assert_agrees_with_the_cpu(loss=loss)


def test_a_graph_left_on_the_host_is_caught(monkeypatch):
    host, tensor, build = torch.device("cpu"), operators._tensor, operators.BandedMatrix.__init__
    monkeypatch.setattr(operators, "_tensor", lambda matrix, _: tensor(matrix, host))
    monkeypatch.setattr(operators.BandedMatrix, "__init__", lambda self, m, _: build(self, m, host))
    for loss in ("smoothed", "likelihood", "reconstruction"):
        with simulated_gpu(), pytest.raises(DeviceError, match="mixes"):
            fit("cuda", loss=loss)


def test_a_network_left_on_the_host_is_caught(monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "to", lambda self, _: self)
    with simulated_gpu(), pytest.raises(DeviceError, match="mixes"):
        fit("cuda", **TRAINERS["entity, a number"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: (2 * x)[:1].numpy(),
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: x.cpu() @ x,
        lambda x: (x.requires_grad_() * x).backward(torch.ones(2)),
    ],
)
def test_the_simulation_refuses_what_cuda_does(mistake):
    with simulated_gpu(), pytest.raises(DeviceError):
        mistake(torch.ones(2, device=GPU))
