"""Float16 networks on torch's matrix products, against the reference in float64."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    derivatives,
    draw_inputs,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._backends.matmul import executor
from tiny_dpcpp_nn._model.config.network import ACTIVATIONS

pytestmark = pytest.mark.parametrize("backend", ["cuda", "sycl"], indirect=True)


def wide(backend, n_inputs, n_outputs, config, **options):
    network = randomize(tnn.Network(n_inputs, n_outputs, config, **options))
    assert (network.backend, network.dtype) == (f"{backend.name}+matmul", torch.float16)
    return network


@pytest.mark.parametrize("name", [name for name in ACTIVATIONS if name != "Linear"])
@pytest.mark.parametrize("place", ["activation", "output_activation"])
def test_activations(backend, place, name):
    network = wide(backend, 7, 5, mlp(264, 2, "Tanh") | {place: name})
    assert_matches_reference(network, draw_inputs(network, 67))


@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "config"),
    [
        (32, 16, mlp(272, 1, "SiLU")),
        (16, 300, mlp(32, 0, bias=True)),
        (5, 1, mlp(257, 3, "Softplus", bias=True, skip_layers=[1, 2])),
        (48, 3, mlp(264, 3, "Tanh", "Sigmoid", skip_layers=[2])),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("output_dtype", [torch.float32, torch.float16])
def test_shapes_and_types(backend, n_inputs, n_outputs, config, dtype, output_dtype):
    network = wide(backend, n_inputs, n_outputs, config, output_dtype=output_dtype)
    x, dy = draw_inputs(network, 131), (torch.randn(131, n_outputs) / 16).half()
    expected = derivatives(reference_of(network), x.cpu(), dy)
    got = derivatives(network, x.to(dtype), dy)
    assert (got["y"].dtype, got["dx"].dtype) == (output_dtype, dtype)
    for name, tensor in got.items():
        assert_close(tensor, expected[name], TOLERANCE[torch.float16], name)


@pytest.mark.parametrize("bias", [False, True])
def test_products_that_apply_the_relu(backend, monkeypatch, bias):
    calls, product = [], executor.addmm_relu
    monkeypatch.setattr(executor, "_FEWEST_FUSED_RELUS", 0)
    monkeypatch.setattr(executor, "addmm_relu", lambda *a, **k: calls.append(1) or product(*a, **k))
    network = wide(backend, 7, 5, mlp(264, 2, "ReLU", "ReLU", bias=bias))
    assert_matches_reference(network, draw_inputs(network, 67))
    assert len(calls) == 6


def test_no_rows(backend):
    network = wide(backend, 7, 5, mlp(264, 2, "SiLU", "Sigmoid", bias=True))
    got = derivatives(network, draw_inputs(network, 0), torch.zeros(0, 5))
    assert (got["y"].shape, got["dx"].shape) == ((0, 5), (0, 7))
    assert got["dparams"].shape == network.params.shape and not got["dparams"].any()


def test_the_output_may_be_changed_in_place(backend):
    network = wide(backend, 7, 5, mlp(264, 1, "Tanh", "Sigmoid"))
    x = draw_inputs(network, 33)
    (expected,) = torch.autograd.grad((network(x) * 3).sum(), network.params)
    (got,) = torch.autograd.grad(network(x).mul_(3).sum(), network.params)
    assert torch.equal(got, expected)


@pytest.mark.parametrize(
    "move",
    [lambda t: torch.stack([t * 0, t])[1], lambda t: torch.stack([t, t * 0], -1)[..., 0]],
    ids=["offset", "spaced"],
)
def test_a_hook_may_move_what_is_saved(backend, move):
    network = wide(backend, 7, 5, mlp(264, 2, "SiLU"))
    x, dy = draw_inputs(network, 33), torch.randn(33, 5) / 16
    expected = derivatives(network, x, dy)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: move(t.detach()), lambda t: t):
        got = derivatives(network, x, dy)
    for name, tensor in got.items():
        assert torch.equal(tensor, expected[name]), name
