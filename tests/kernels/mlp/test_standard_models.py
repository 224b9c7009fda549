"""Skip layers, the activations' factors, and the field's models against ones built by hand."""

import copy
import math
import pickle
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    draw_inputs,
    expected_backend,
    grid,
    mlp,
    randomize,
    reference_of,
    relative_error,
)

SKIPS = {
    "one": (7, mlp(32, 3, "SiLU", skip_layers=[2])),
    "every": (32, mlp(20, 3, "Tanh", "Sigmoid", skip_layers=[1, 2], bias=True)),
    "relu": (39, mlp(64, 4, skip_layers=[2], bias=True)),
    "relu-whole-vectors": (16, mlp(64, 3, skip_layers=[1, 2])),
    "256": (63, mlp(256, 3, "GELU", skip_layers=[1])),
    "256-relu": (63, mlp(256, 2, skip_layers=[1])),
}


@pytest.mark.parametrize("case", SKIPS)
@pytest.mark.sampled("one")
def test_skip_layers(backend, case):
    n_inputs, config = SKIPS[case]
    network = randomize(tnn.Network(n_inputs, 5, config))
    assert network.backend == expected_backend(backend, network)
    for order in (1, 2):
        assert_matches_reference(network, draw_inputs(network, 131, -1, 1), order)


@pytest.mark.parametrize("activation", ["ReLU", "SiLU"])
@pytest.mark.parametrize("width", [200, 256])
@pytest.mark.parametrize("n_rows", [3, 333])
@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
def test_wide_layers_keep_their_products(backend, n_rows, width, activation):
    config = mlp(width, 3, activation, skip_layers=[2], bias=True)
    module = randomize(tnn.NetworkWithInputEncoding(3, 5, grid(), config))
    assert module.backend == backend.name
    x = draw_inputs(module, n_rows)
    y = module(x)
    assert y.grad_fn.saved_tensors[-1].shape == (n_rows, 8 + 2 * width)
    for order in (1, 2):
        assert_matches_reference(module, x, order)


def test_a_very_late_skip_names_its_route(backend):
    network = randomize(tnn.Network(3, 2, mlp(16, 33, "Sine", skip_layers=[30, 32])))
    assert network.backend == f"{backend.name}+matmul"
    assert_matches_reference(network, draw_inputs(network, 67))


@pytest.mark.parametrize("use_bias", [True, False])
def test_a_skip_layer_takes_the_hidden_values_and_then_the_padded_input(use_bias):
    config = mlp(8, 3, "Tanh", skip_layers=[2])
    network = tnn.Network(3, 2, config, device="cpu", use_bias=use_bias)
    first, second, third, last = network.weights()
    assert third.shape == (8, 8 + 16)
    x = torch.rand(9, 3)
    padded = torch.cat([x, torch.full((9, 13), float(use_bias))], 1)
    hidden = ((padded @ first.T).tanh() @ second.T).tanh()
    expected = (torch.cat([hidden, padded], 1) @ third.T).tanh() @ last[:2].T
    assert_close(network(x), expected, TOLERANCE[torch.float32])
    assert_close(network.to_torch()(x), expected, TOLERANCE[torch.float32])


FACTORS = {
    "beta": mlp(32, 2, "Softplus", "Softplus", softplus_beta=1.7),
    "omega": mlp(32, 2, "Sine", "Sine", sine_omega=29.3),
    "both": mlp(32, 2, "Sine", "Softplus", sine_omega=0.5, softplus_beta=3),
    "wide": mlp(264, 2, "Sine", "Softplus", sine_omega=30, softplus_beta=3),
}


@pytest.mark.parametrize("case", FACTORS)
@pytest.mark.sampled("both")
def test_factors(backend, case):
    network = randomize(tnn.Network(7, 5, FACTORS[case]))
    assert network.backend == backend.name + ("+matmul" if case == "wide" else "")
    assert_matches_reference(network, draw_inputs(network, 131, -1, 1), order=2)


@pytest.mark.parametrize(
    ("keys", "function"),
    [
        ({"output_activation": "Softplus", "softplus_beta": 100}, nn.Softplus(100)),
        ({"output_activation": "Sine", "sine_omega": 30}, lambda x: (30 * x).sin()),
        ({"output_activation": "GELU"}, nn.GELU()),
        ({"output_activation": "ELU"}, nn.ELU()),
    ],
    ids=["Softplus", "Sine", "GELU", "ELU"],
)
@pytest.mark.sampled("GELU")
def test_activations_are_torchs(any_backend, keys, function):
    network = tnn.Network(1, 1, {"n_hidden_layers": 0, **keys}, use_bias=False)
    assert network.backend == any_backend.name
    network.params.data.fill_(1)
    for size in (1 / 256, 1 / 16, 4):
        x = torch.arange(-64, 64)[:, None] / 64 * size
        assert_close(network(x.to(network.device)), function(x.double()), TOLERANCE[network.dtype])


@pytest.mark.parametrize("config", [*FACTORS.values(), *(config for _, config in SKIPS.values())])
@pytest.mark.parametrize("n_inputs", [5, 16])
def test_round_trip_through_torch(config, n_inputs):
    network = randomize(tnn.Network(n_inputs, 3, config, device="cpu"))
    plain, x = pickle.loads(pickle.dumps(network.to_torch())), draw_inputs(network, 9)
    back = tnn.Network.from_torch(plain)
    assert back.params.shape == network.params.shape
    for other in (plain, back):
        assert_close(other(x), network(x), TOLERANCE[torch.float32])


def test_from_torch_reads_a_softplus_of_any_beta():
    plain, x = nn.Sequential(nn.Linear(3, 8), nn.Softplus(), nn.Linear(8, 1)), torch.rand(9, 3)
    assert_close(tnn.Network.from_torch(plain)(x), plain(x), TOLERANCE[torch.float32])


def test_sine_omega_gives_sirens_initial_values():
    siren = tnn.Network(2, 3, mlp(256, 2, "Sine", sine_omega=30, bias=True), device="cpu")
    bounds = [1 / 2, math.sqrt(6 / 256) / 30, math.sqrt(6 / 256) / 30, 2**-0.5, 1 / 16]
    for values, bound in zip(siren.weights() + siren.biases()[:2], bounds, strict=True):
        assert 0.95 * bound < values.abs().max() <= bound


def test_ignored_keys_change_nothing():
    config, x = mlp(16, 3, "Sine", "Softplus"), torch.rand(9, 3)
    ignored = {"skips": [1], "skip_connections": [2], "beta": 100, "omega": 30, "w0": 30}
    with pytest.warns(UserWarning, match="is ignored") as caught:
        network = tnn.Network(3, 2, config | ignored, device="cpu")
    assert len(caught) == len(ignored)
    assert torch.equal(network(x), tnn.Network(3, 2, config, device="cpu")(x))


ROOT = Path(__file__).parents[3]
BY_HAND = runpy.run_path(str(ROOT / "benchmarks/standard_models.py"))


def loss_and_gradients(model, module, x):
    """The gradients are those of the matrices, and of any tables."""
    loss = model.loss(module, x)
    loss.backward()
    if isinstance(module, tnn.Module):
        views = copy.deepcopy(module)
        views.params.data = module.params.grad
        return loss, views.weights(), views.tables()
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    planes = [p.grad[0].flatten(1).T for p in module.parameters() if p.dim() == 4]
    return loss, [layer.weight.grad for layer in layers], planes


@pytest.mark.parametrize("name", BY_HAND["MODELS"])
@pytest.mark.sampled
def test_standard_models_equal_those_built_by_hand(any_backend, name):
    model, is_exact = BY_HAND["MODELS"][name], any_backend.name == "reference"
    options = {"dtype": torch.float64} if is_exact else {"output_dtype": torch.float32}
    module = tnn.NetworkWithInputEncoding(*model.arguments, **options)
    module.params.data = module.params.data.to(module.dtype).to(module.params.dtype)
    assert module.backend == expected_backend(any_backend, module)
    by_hand = model.by_hand(reference_of(module)).double()
    x = draw_inputs(module, 131, -0.95, 0.95)
    loss, weights, tables = loss_and_gradients(model, module, x.double() if is_exact else x)
    exact_loss, exact_weights, planes = loss_and_gradients(model, by_hand, x.cpu().double())

    tolerance = 1e-10 if is_exact else 2 * TOLERANCE[module.dtype]
    assert_close(loss, exact_loss, tolerance)
    used = [w[: len(e), : e.shape[1]] for w, e in zip(weights, exact_weights, strict=True)]
    for got, expected in ((used, exact_weights), (tables, planes)):
        for i, pair in enumerate(zip(got, expected, strict=True)):
            assert_close(*pair, tolerance, f"gradient {i}")


def test_the_benchmark_times_both_sides(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "--device", "cpu", "--rows", "16", "--only", "poisson"])
    BY_HAND["main"]()
    assert re.match(r"poisson +cpu [\d.]+ ms +torch float32 [\d.]+ ms", capsys.readouterr().out)


@pytest.fixture
def recipes():
    """The names that the code in docs/models.md defines."""
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/models.md").read_text(), re.DOTALL
    ):
        exec(code, names)
    return names


def test_the_sphere_recipe_and_weight_normalisation_keep_a_sphere(recipes):
    neus = recipes["neus"]
    directions = nn.functional.normalize(torch.randn(64, 3, device=neus.device))
    inside, surface, outside = (neus(r * directions)[:, 0].float() for r in (0.1, 0.5, 1))
    assert inside.max() < 0 < outside.min()
    assert surface.abs().mean() < 0.2


def test_weight_normalisation_is_torchs(recipes):
    network = randomize(tnn.Network(16, 16, mlp(32, 2, "Tanh", bias=True), device="cpu"))
    plain, x = network.to_torch(), draw_inputs(network, 33)
    for layer in plain[::2]:
        nn.utils.parametrizations.weight_norm(layer)
    nn.utils.parametrize.register_parametrization(network, "params", recipes["WeightNorm"](network))
    before = plain(x)
    for module in (network, plain):
        module(x).square().mean().backward()
        torch.optim.SGD(module.parameters(), 0.5).step()
    assert network.backend == "cpu"
    assert relative_error(plain(x), before) > 0.05
    assert_close(network(x), plain(x), TOLERANCE[torch.float32])
