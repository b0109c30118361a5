import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import normalize
from torch.nn import functional

import gce_spark as gce
from gce_spark._api.counts import counts_record
from gce_spark._learn.graph import diffpool, likelihood
from gce_spark._learn.graph.encoder import PooledEncoder
from gce_spark._learn.graph.likelihood import join_with_start, smooth, spectral_start
from gce_spark._learn.graph.operators import Operators
from gce_spark._learn.graph.spectral import spectrum
from gce_spark._learn.graph.weights import (
    Graph,
    as_shares,
    build_graph,
    smoothing_weights,
    strongest_edges,
)
from gce_spark.errors import SettingsError, TrainingError
from tests import support
from tests.support import expects, groups_are_separate, stacked, zipf_table

NORMALIZATIONS = ["lift", "log", "ppmi", "symmetric", "row"]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def counts():
    return gce.count(zipf_table(0, 400, [3, 9, 25]), ["c0", "c1", "c2"])


def dense_parts(counts, normalization):
    """The graph in float64, with M and P as dense tensors."""
    graph = build_graph(counts_record(counts), normalization, 0.1)
    graph = Graph(graph.matrix.astype(np.float64), graph.offsets, graph.symmetric)
    means = (torch.full((n, n), 1 / n, dtype=torch.float64) for n in counts.sizes.values())
    centring = torch.eye(graph.nodes) - torch.block_diag(*means)
    return graph, torch.from_numpy(graph.matrix.toarray()), centring


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_weights_follow_their_formulas(normalization):
    table = zipf_table(1, 300, [4, 11])
    counts = gce.count(table, ["c0", "c1"])
    hot = np.hstack(
        [
            table[[c]].to_numpy() == counts_record(counts).vocabularies[at].values.to_pylist()
            for at, c in enumerate(table)
        ]
    ).astype(float)
    seen = hot.T @ hot
    lift = seen * len(table) / np.outer(seen.diagonal(), seen.diagonal())
    weights = {
        "lift": np.log1p(lift) * np.sqrt(np.log1p(seen)),
        "log": np.log1p(seen),
        "ppmi": np.log(np.maximum(lift, 1)),
    }.get(normalization, seen) * (1 - 0.9 * np.eye(len(seen)))
    norms, sums = np.linalg.norm(weights, axis=1), weights.sum(axis=1)
    divisor = {
        "lift": np.outer(norms, norms),
        "symmetric": np.outer(sums, sums) ** 0.5,
        "row": sums[:, None],
    }
    found = build_graph(counts_record(counts), normalization, 0.1).matrix.toarray()
    np.testing.assert_allclose(found, weights / divisor.get(normalization, 1), rtol=1e-5)


@pytest.mark.parametrize("normalization", NORMALIZATIONS)
def test_loss_and_gradient_equal_a_dense_computation(counts, normalization):
    graph, m, p = dense_parts(counts, normalization)
    assert torch.allclose(m, m.T) == (normalization != "row")
    generator = torch.Generator().manual_seed(0)
    encoder = diffpool.Encoder(
        torch.randn(graph.nodes, 8, generator=generator), 5, generator
    ).double()
    encoder.output.data += 0.3 * torch.randn(24, 5, generator=generator)
    table, weight, output = parameters = list(encoder.parameters())

    operators = Operators(graph, CPU)
    sparse = diffpool.reconstruction_loss(operators, encoder(operators).softmax(dim=1))

    looped = m + torch.eye(len(m))
    smooth = looped / torch.outer(looped.sum(dim=1), looped.sum(dim=1)).sqrt()
    first = torch.tanh(smooth @ table)
    logits = p @ torch.cat([table, first, torch.tanh(smooth @ first @ weight)], dim=1) @ output
    u = p @ (logits / logits.square().mean().sqrt()).softmax(dim=1)
    decoder = u @ torch.linalg.inv(u.T @ u + 1e-4 * (u.T @ u).trace() / 5 * torch.eye(5))
    dense = (m - decoder @ (u.T @ m @ u) @ decoder.T).square().sum() / m.square().sum()

    torch.testing.assert_close(sparse, dense, rtol=1e-7, atol=0)
    gradients = (torch.autograd.grad(loss, parameters) for loss in (sparse, dense))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-10)
    assert graph.centred_energy() == pytest.approx((p @ m @ p).square().sum().item())


@pytest.mark.parametrize("normalization", ["lift", "row"])
def test_pooling_agrees_with_pytorch_geometric(counts, normalization):
    from torch_geometric.nn import dense_diff_pool

    graph, m, _ = dense_parts(counts, normalization)
    logits = torch.randn(graph.nodes, 6, dtype=torch.float64, generator=torch.manual_seed(0))
    _, expected, _, _ = dense_diff_pool(torch.eye(graph.nodes).double(), m, logits)
    pooled = diffpool.pool(Operators(graph, CPU), logits.softmax(dim=1))
    torch.testing.assert_close(pooled, expected[0])


@pytest.mark.parametrize("normalization", ["lift", "ppmi", "row"])
def test_bands_of_rows_do_not_change_the_spectral_start(counts, monkeypatch, normalization):
    graph = build_graph(counts_record(counts), normalization, 0)
    whole = spectrum(graph, 5, seed=0).table
    monkeypatch.setattr("gce_spark._learn.graph.spectral._BAND_ENTRIES", 7)
    assert np.array_equal(spectrum(graph, 5, seed=0).table, whole)


def test_the_spectral_start_finds_the_leading_eigenvalues(counts):
    _, m, p = dense_parts(counts, "log")
    exact = sorted(torch.linalg.eigvalsh(p @ m @ p).abs().tolist(), reverse=True)
    found = spectrum(build_graph(counts_record(counts), "log", 0.1), 5, seed=0).values
    np.testing.assert_allclose(np.abs(found), exact[:5], rtol=1e-3)


@pytest.mark.parametrize("options", [{"init": "random", "dim": 8}, {"preset": "paper"}])
def test_a_random_start_lowers_the_loss_and_separates_groups(sales, options):
    model = gce.fit(sales, ["sku", "shop"], **options)
    losses = model.info["training"]["losses"]
    assert 1 - losses[-1] > 1.2 * (1 - losses[0])
    assert groups_are_separate(model)


def test_the_paper_preset_gives_the_assignment(sales):
    model = gce.fit(sales, ["sku", "shop"], preset="paper")
    assert model.slices == {"sku": slice(0, 30), "shop": slice(30, 60)}
    np.testing.assert_allclose(stacked(model.vectors("sku")["vector"]).sum(axis=1), 1, rtol=1e-5)


@expects("is id-like")
def test_a_collapsed_model_is_refused():
    rows = pd.DataFrame({"a": np.arange(2_000), "b": np.arange(2_000) // 20})
    with pytest.raises(TrainingError, match="collapsed"):
        gce.fit(rows, ["a", "b"], init="random", epochs=1, dim=8)


@expects("is id-like")
def test_no_dense_square_is_built():
    rows = pd.DataFrame({"a": np.arange(100_000), "b": np.arange(100_000) * 7 % 100_000})
    tracemalloc.start()  # It sees numpy's arrays, and the profiler sees torch's.
    with torch.profiler.profile(profile_memory=True) as profile:
        model = gce.fit(rows, ["a", "b"], dim=4, epochs=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(model.sizes.values()) == 200_000  # Its square would be 160 GB.
    assert peak < 400e6
    assert 1e6 < max(event.self_cpu_memory_usage for event in profile.events()) < 400e6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("normalization", ["lift", "row"])
def test_cuda_agrees_with_the_cpu(counts, normalization):
    cpu, cuda = (gce.train(counts, device=d, normalization=normalization) for d in ("cpu", "auto"))
    assert cuda.info["training"]["device"] == "cuda"
    np.testing.assert_allclose(*(m.info["training"]["losses"] for m in (cpu, cuda)), rtol=1e-3)
    a, b = (stacked(model.vectors("c2")["vector"]) for model in (cpu, cuda))
    np.testing.assert_allclose(a @ a.T, b @ b.T, atol=2e-2)


def test_cuda_is_refused_where_there_is_none(counts, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SettingsError, match="sees no GPU"):
        gce.train(counts, device="cuda")


def test_the_likelihood_improves_on_held_out_pairs_and_stops_by_them():
    rows = support.sales(30_000, groups=9)
    random = np.random.default_rng(0)
    rows["sku"] += random.integers(20, size=len(rows)).astype(str)
    rows["shop"] += random.integers(20, size=len(rows)).astype(str)
    model = gce.fit(rows, "sku,shop", dim=8, epochs=500)
    record = model.info["training"]
    assert min(record["losses"]) == record["losses"][record["best_epoch"]] < record["losses"][0]
    assert len(record["losses"]) < 500
    assert groups_are_separate(model)


def test_the_reconstruction_loss_is_still_an_option(counts):
    record = gce.train(counts, loss="reconstruction").info["training"]
    assert (len(record["losses"]), "best_epoch" in record) == (21, False)


@pytest.fixture(scope="module")
def wide_counts():
    """With enough pairs to hold some out."""
    return gce.count(zipf_table(0, 60_000, [600, 600, 600]), ["c0", "c1", "c2"])


@pytest.mark.parametrize("normalization", ["lift", "surprise", "row"])
@pytest.mark.parametrize("loss", ["smoothed", "likelihood"])
def test_only_the_smoothed_start_is_blind_to_held_out_pairs(wide_counts, normalization, loss):
    matrices, held, train = [], [], likelihood.train
    begin = spectral_start if loss == "smoothed" else spectrum

    def record_graph(graph, *rest):
        matrices.extend([graph.matrix.copy(), graph.matrix])
        return begin(graph, *rest)

    def record_pairs(partners, start, *rest, **options):
        return train(partners, lambda pairs: held.append(pairs) or start(pairs), *rest, **options)

    with (
        mock.patch.object(likelihood, begin.__name__, record_graph),
        mock.patch.object(likelihood, "train", record_pairs),
    ):
        gce.train(wide_counts, loss=loss, normalization=normalization, dim=4, epochs=1)
    (during, after), (first, second) = matrices, held[0]
    assert len(first) >= 200
    for weights in (during[first, second], during[second, first]):
        assert np.all((weights == 0) == (loss == "smoothed"))
    assert (after != build_graph(counts_record(wide_counts), normalization, 0.1).matrix).nnz == 0


def test_smoothing_follows_its_formula(counts):
    record = counts_record(counts)
    own, pairs = record.node_counts, record.pairs
    lift = pairs.counts * record.rows / (own[pairs.first] * own[pairs.second])
    weights = np.zeros((len(own), len(own)))
    weights[pairs.first, pairs.second] = np.log(lift).clip(0) * np.log1p(pairs.counts)
    graph, _, p = dense_parts(counts, "lift")
    expected = vectors = normalize(np.random.default_rng(0).standard_normal((len(own), 5)))
    for _ in range(2):
        expected = normalize(p.numpy() @ expected)
        expected = normalize(expected + normalize((weights + weights.T) @ expected))
    found = smooth(graph, vectors.astype(np.float32), smoothing_weights(record), CPU)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_start_is_joined_at_a_fixed_share_of_each_column(counts):
    graph, _, p = dense_parts(counts, "lift")
    vectors, start = np.random.default_rng(0).standard_normal((2, graph.nodes, 5))
    joined = join_with_start(graph, vectors, 100 * start)
    for span in graph.spans:
        a, b = ((p.numpy() @ x)[span] for x in (vectors, start))
        expected = np.hstack([a / np.linalg.norm(a), 0.7 * b / np.linalg.norm(b)]) * len(a) ** 0.5
        np.testing.assert_allclose(joined[span], expected, atol=1e-6)


def plain_network(t, table, layers, mix, centres):
    """The equations of `PooledEncoder`, dense and for autograd."""
    first = torch.tanh(t @ table @ layers[0])
    second = torch.tanh(t @ first @ layers[1])
    z = functional.normalize(mix[0] * table + mix[1] * first + mix[2] * second)
    s = torch.softmax(z @ centres, dim=1)
    features, pooled = s.T @ z / s.sum(dim=0)[:, None], functional.normalize(s.T @ t @ s, p=1)
    return functional.normalize(z + mix[3] * s @ pooled @ features), s


@pytest.mark.parametrize("clusters", [0, 4])
@pytest.mark.parametrize("step", [1, 3])
def test_the_encoder_gives_the_gradient_of_the_loss(counts, monkeypatch, clusters, step):
    monkeypatch.setattr("gce_spark._learn.graph.operators._CPU_ROWS", 7)
    shares = as_shares(strongest_edges(dense_parts(counts, "lift")[0].matrix, 5))
    size, generator = shares.shape[0], torch.Generator().manual_seed(0)
    batch, negatives = torch.arange(0, size, step), torch.arange(1, size, 4)
    encoder = PooledEncoder(torch.randn(size, 6, generator=generator), clusters, generator).double()
    parameters, t = list(encoder.parameters()), torch.from_numpy(shares.toarray())
    for parameter in parameters:
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    u, s = plain_network(t, *parameters)
    loss = likelihood._loss(3.0, u[batch], (t @ u)[batch], u[negatives])
    expected = [u, s, *torch.autograd.grad(loss, parameters)]
    encoder.connect(shares)
    outputs = encoder()
    encoder.backward(batch, negatives, 3.0)
    torch.testing.assert_close([*outputs, *(parameter.grad for parameter in parameters)], expected)


@pytest.mark.parametrize("normalization", ["lift", "row"])
@pytest.mark.parametrize("rank", [5, 64])  # The graph's own is less than 64.
def test_the_start_on_the_device_equals_the_hosts(counts, monkeypatch, normalization, rank):
    monkeypatch.setattr("gce_spark._learn.graph.operators._CPU_ROWS", 7)
    graph = build_graph(counts_record(counts), normalization, 0.1)
    found, expected = spectral_start(graph, rank, 0, CPU, 8), spectrum(graph, rank, 0).table
    products = expected @ expected.T
    np.testing.assert_allclose(found @ found.T, products, atol=1e-3 * products.max())


def test_the_smoothed_loss_is_the_default(counts):
    default, same, different = (
        stacked(gce.train(counts, loss=n).vectors("c2")["vector"])
        for n in (None, "smoothed", "likelihood")
    )
    assert np.array_equal(default, same)
    assert not np.allclose(default, different, atol=0.01)


def test_a_graph_of_several_batches_gets_more_epochs():
    sizes = [(1_000_000, None), (100_001, 100_000), (1_000_000, 100_000), (300, 100)]
    assert [likelihood.short_schedule(*size).epochs for size in sizes] == [8, 16, 30, 24]
