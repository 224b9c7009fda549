"""Networks on torch's matrix products, against the reference in float64."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    assert_same_gradients,
    derivatives,
    draw_inputs,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._backends.matmul import MatmulExecutor, forward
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
    assert_matches_reference(network, draw_inputs(network, 67), order=2)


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
    v = (torch.randn(x.shape) / 16).half()
    expected = derivatives(reference_of(network), x.cpu(), dy, v)
    got = derivatives(network, x.to(dtype), dy, v)
    assert (got["y"].dtype, got["dx"].dtype) == (output_dtype, dtype)
    for name, tensor in got.items():
        n_tolerances = 2 if name.startswith("dd") else 1
        assert_close(tensor, expected[name], n_tolerances * TOLERANCE[torch.float16], name)


@pytest.fixture
def backward_calls(monkeypatch):
    """Of each call: whether it had v, and whether dy_first_order."""
    calls, original = [], MatmulExecutor.backward

    def record(self, x, params, dy, v, saved, wanted, dy_first_order=None):
        calls.append((v is not None, dy_first_order is not None))
        return original(self, x, params, dy, v, saved, wanted, dy_first_order)

    monkeypatch.setattr(MatmulExecutor, "backward", record)
    return calls


@pytest.mark.parametrize(
    "config",
    [
        mlp(264, 3, "Softplus", softplus_beta=30, skip_layers=[2], bias=True),
        mlp(264, 2, "Sine", sine_omega=30, bias=True),
        mlp(264, 1),
    ],
    ids=["Softplus", "Sine", "ReLU"],
)
@pytest.mark.parametrize("weights", [(1, 1), (1e-9, 1e-9), (1e5, 1e5), (1, 1e-4), (0, 1), (1, 0)])
def test_an_eikonal_loss_of_any_size_takes_one_pass(backend, backward_calls, config, weights):
    def gradients(module, x):
        x = x.detach().requires_grad_()
        y = module(x)
        (normal,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        loss = weights[0] * (y + 1).square().mean() + weights[1] * normal.square().mean()
        return torch.autograd.grad(loss, module.params)

    network = wide(backend, 3, 1, config, output_dtype=torch.float32)
    assert_same_gradients(gradients, network, draw_inputs(network, 257))
    assert backward_calls == [(False, False), (True, True)]


@pytest.mark.parametrize(
    ("name", "bias", "gain"),
    [("Exponential", 8.5, 1), ("Exponential", -6, 1), ("Exponential", 0, 4), ("Sigmoid", -6, 1)],
)
@pytest.mark.parametrize("is_normalised", [False, True])
def test_normals_of_a_density_of_any_size(backend, name, bias, gain, is_normalised):
    def gradients(module, x):
        x = x.detach().requires_grad_()
        (normal,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
        normal = torch.nn.functional.normalize(normal) if is_normalised else normal
        return torch.autograd.grad((normal * x.detach()).sum(), module.params)

    network = wide(backend, 3, 1, mlp(264, 2, "Tanh", name, bias=True), output_dtype=torch.float32)
    with torch.no_grad():
        network.biases()[-1].fill_(bias)
        network.weights()[-1].mul_(gain / 2)
    assert_same_gradients(gradients, network, draw_inputs(network, 64))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_other_types_let_the_input_be_reused(backend, dtype):
    network = randomize(tnn.Network(7, 5, mlp(264, 1, "SiLU"), dtype=dtype))
    x = draw_inputs(network, 9)
    with torch.inference_mode():
        made_in_inference = x.clone()
    first, second = network(made_in_inference).sum(), network(x).sum()
    x.add_(1)
    assert torch.equal(*(torch.autograd.grad(y, network.params)[0] for y in (first, second)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wants_dx", [False, True])
def test_other_types_take_the_passes_unless_x_has_a_gradient(
    backend, backward_calls, dtype, wants_dx
):
    def gradients(module, x):
        y = module(x.detach().requires_grad_(wants_dx))
        return y, *torch.autograd.grad((y.float() - 1).square().sum(), module.params)

    config = mlp(264, 2, "SiLU", "Sigmoid", bias=True, skip_layers=[1])
    network = randomize(tnn.Network(7, 5, config, dtype=dtype))
    assert network.backend == f"{backend.name}+matmul"
    assert_same_gradients(gradients, network, draw_inputs(network, 67), n_tolerances=1)
    assert len(backward_calls) == (not wants_dx)


@pytest.mark.parametrize("bias", [False, True])
def test_products_that_apply_the_relu(backend, monkeypatch, bias):
    calls, product = [], forward.addmm_relu
    monkeypatch.setattr(forward, "_FEWEST_FUSED_RELUS", 0)
    monkeypatch.setattr(forward, "addmm_relu", lambda *a, **k: calls.append(1) or product(*a, **k))
    network = wide(backend, 7, 5, mlp(264, 2, "ReLU", "ReLU", bias=bias))
    assert_matches_reference(network, draw_inputs(network, 67))
    assert len(calls) == 6


def test_no_rows(backend):
    network = wide(backend, 7, 5, mlp(264, 2, "SiLU", "Sigmoid", bias=True))
    got = derivatives(network, draw_inputs(network, 0), torch.zeros(0, 5), torch.zeros(0, 7))
    assert (got["y"].shape, got["dx"].shape) == ((0, 5), (0, 7))
    for name in ("dparams", "ddparams"):
        assert torch.equal(got[name], torch.zeros_like(network.params))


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


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_torch_compile_takes_one_graph(backend, dtype):
    network = randomize(tnn.Network(7, 5, mlp(264, 2, "SiLU"), dtype=dtype))
    assert network.backend == f"{backend.name}+matmul"
    x = draw_inputs(network, 33)
    got, expected = (
        torch.autograd.grad(call(x).sum(), network.params)[0]
        for call in (torch.compile(network, fullgraph=True, backend="aot_eager"), network)
    )
    assert_close(got, expected, TOLERANCE[dtype])
