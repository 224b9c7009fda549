"""Derivatives of every order, fused and composed."""

import pytest
import torch
from torch.autograd import grad, gradcheck, gradgradcheck

import tiny_dpcpp_nn as tnn
from support import (
    MODULES,
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    assert_same_gradients,
    derivatives,
    draw_inputs,
    grid,
    make,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._model.config.network import ACTIVATIONS


def composite(reduction, *nested):
    children = [{**child, "n_dims_to_encode": 2, "dims_to_encode_begin": 1} for child in nested]
    return {"otype": "Composite", "reduction": reduction, "nested": children}


TINY = {"n_levels": 2, "log2_hashmap_size": 4, "base_resolution": 2}
ENCODINGS = {
    "linear": grid(**TINY),
    "smoothstep": grid(**TINY, interpolation="Smoothstep"),
    "nearest": grid(**TINY, interpolation="Nearest"),
    "identity": {"otype": "Identity", "scale": 2, "offset": -1},
    "frequency": {"otype": "Frequency", "n_frequencies": 2},
    "triangle": {"otype": "TriangleWave", "n_frequencies": 3},
    "blob": {"otype": "OneBlob", "n_bins": 4},
    "harmonics": {"otype": "SphericalHarmonics", "degree": 3},
    "concatenation": composite("Concatenation", {"otype": "Identity"}, grid(**TINY)),
    "sum": composite("Sum", grid(**TINY), {"otype": "OneBlob", "n_bins": 2}),
    "product": composite("Product", grid(**TINY), grid(**TINY, interpolation="Smoothstep")),
}


def check_numerically(module):
    def function(x, params):
        return torch.func.functional_call(module, {"params": params}, (x,))

    inputs = (torch.rand(3, 3, dtype=torch.float64, requires_grad=True), module.params)
    assert gradcheck(function, inputs, fast_mode=True)
    assert gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("name", ENCODINGS)
def test_gradcheck_of_reference_encodings(name):
    config = mlp(4, 1, "Tanh", bias=True)
    module = tnn.NetworkWithInputEncoding(3, 2, ENCODINGS[name], config, device="cpu")
    check_numerically(randomize(module.double()))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradcheck_of_reference_activations(name):
    module = tnn.Network(3, 2, mlp(4, 2, name, name), device="cpu", dtype=torch.float64)
    check_numerically(randomize(module))


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.sampled("frequency")
def test_second_order_through_encoding_and_network(backend, name):
    module = randomize(tnn.NetworkWithInputEncoding(3, 2, ENCODINGS[name], mlp(32, 2, "SiLU")))
    assert module.backend == backend.name
    assert_matches_reference(module, draw_inputs(module, 67), order=2)


@pytest.mark.parametrize("kind", MODULES)
def test_fused_second_order(backend, kind):
    module = make(kind, backend)
    assert_matches_reference(module, draw_inputs(module, 67), order=2)


@pytest.mark.sampled
def test_second_order_through_a_grid_and_relu(backend):
    module = randomize(tnn.NetworkWithInputEncoding(3, 2, grid(), mlp()))
    assert_matches_reference(module, draw_inputs(module, 67), order=2)


@pytest.mark.parametrize(("width", "suffix"), [(32, ""), (264, "+matmul")])
@pytest.mark.sampled
def test_grids_of_many_inputs_use_the_reference(backend, width, suffix):
    config = {"otype": "Composite", "nested": [grid(n_dims_to_encode=7), {"otype": "Identity"}]}
    module = randomize(tnn.NetworkWithInputEncoding(9, 2, config, mlp(width, 1, "Tanh")))
    assert module.backend == f"{backend.name}+reference{suffix}"
    assert tnn.Encoding(5, grid()).backend == "reference"
    assert_matches_reference(module, draw_inputs(module, 19), order=2)


def third_order(module, x):
    x = x.detach().requires_grad_()
    total = module(x).double().sin().sum()
    for _ in range(2):
        total = grad(total, x, create_graph=True)[0].mul(0.03).sin().sum()
    return grad(total, (x, module.params))


def gradient_penalty(module, x):
    x = x.detach().requires_grad_()
    dx, dparams = grad(module(x).double().sin().sum(), (x, module.params), create_graph=True)
    return grad((dparams.square().sum() + dx.sum()) / 64, (x, module.params))


@pytest.mark.parametrize("kind", MODULES)
@pytest.mark.parametrize("function", [third_order, gradient_penalty])
@pytest.mark.sampled("third_order-grid", *(f"gradient_penalty-{kind}" for kind in MODULES))
def test_higher_derivatives(backend, kind, function):
    module = make(kind, backend)
    assert_same_gradients(function, module, draw_inputs(module, 33), n_tolerances=3)


@pytest.fixture
def backward_calls(monkeypatch):
    """(whether second order, wanted gradients) of each native backward call."""
    calls, original = [], NativeExecutor.backward

    def record(self, x, params, dy, v, features, wanted, *rest):
        calls.append((v is not None, *wanted))
        return original(self, x, params, dy, v, features, wanted, *rest)

    monkeypatch.setattr(NativeExecutor, "backward", record)
    return calls


@pytest.mark.parametrize("kind", MODULES)
def test_eikonal_loss_is_fused_and_computes_only_what_it_needs(backend, kind, backward_calls):
    module = make(kind, backend)
    x = draw_inputs(module, 33).requires_grad_()
    (normal,) = grad(module(x).sum(), x, create_graph=True)
    (normal.norm(dim=1) - 1).square().mean().backward(inputs=[module.params])
    assert backward_calls == [(False, True, False, False), (True, False, True, False)]
    assert module.params.grad.any()


@pytest.mark.parametrize("output", [0, 7, 19])
@pytest.mark.sampled()
def test_eikonal_loss_on_one_of_many_outputs(backend, output):
    """The other outputs' gradients are 0, but for one in the last row."""
    module = randomize(tnn.Network(3, 20, mlp(32, 2, "Softplus", bias=True)))
    x, dy = draw_inputs(module, 70), torch.zeros(70, 20)
    dy[:, output] = dy[-1, 12] = 1
    v = (torch.randn(x.shape) / 16).to(module.dtype).to(x.dtype)
    expected = derivatives(reference_of(module), x.cpu(), dy, v)
    for name, got in derivatives(module, x, dy, v).items():
        assert_close(got, expected[name], 2 * TOLERANCE[module.dtype], name)


def test_frozen_parameters_get_no_gradient(backend, backward_calls):
    module = make("both", backend).requires_grad_(False)
    x = draw_inputs(module, 33)
    assert not module(x).requires_grad
    module(x.requires_grad_()).sum().backward()
    assert backward_calls == [(False, True, False, False)]
    assert module.params.grad is None


@pytest.mark.parametrize("width", [32, 264])
@pytest.mark.parametrize("scale", [1e-7, 1e3])
@pytest.mark.sampled("1e-07-32", "1000.0-32", "1e-07-264")
def test_float32_output_keeps_gradients_of_any_size(backend, width, scale):
    options = {"dtype": torch.float16, "output_dtype": torch.float32}
    module = tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(width), **options)
    x = draw_inputs(module, 257)
    dy = torch.randn(257, 2) / 257
    plain, scaled = (derivatives(module, x, dy * s)["dparams"] for s in (1, scale))
    n = module._spec.n_network_params
    assert_close(scaled[:n] / scale, plain[:n], 0.02)
    assert_close(scaled[n:] / scale, plain[n:], 0.02)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_of_wide_networks(backend, name):
    module = randomize(tnn.Network(5, 3, mlp(264, 1, name, name, bias=True)))
    assert_matches_reference(module, draw_inputs(module, 33))


@pytest.mark.parametrize("kind", MODULES)
def test_deterministic_gradients(backend, kind):
    module = make(kind, backend)
    n_rows = 3001 if backend.device.type == "cpu" else 100_003
    x = draw_inputs(module, n_rows)
    arguments = (x, torch.randn(n_rows, module.n_output_dims) / 16, torch.randn(n_rows, 3) / 16)
    usual = derivatives(module, *arguments)
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = (derivatives(module, *arguments) for _ in range(3))
    finally:
        torch.use_deterministic_algorithms(False)
    for name, value in first.items():
        assert all(torch.equal(value, other[name]) for other in others), name
        assert_close(value, usual[name], TOLERANCE[module.dtype], name)
