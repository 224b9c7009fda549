"""`Module.derivatives` and losses on a Laplacian, against autograd through the reference."""

from unittest import mock

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.autograd import grad
from torch.nn.utils import prune

import tiny_dpcpp_nn as tnn
from kernels.test_fuzz import ACTIVATIONS, Guard
from support import (
    TOLERANCE,
    assert_close,
    draw_inputs,
    expected_backend,
    grid,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.jet_kernels import JetKernels
from tiny_dpcpp_nn._model.config import network as network_config
from tiny_dpcpp_nn._reference.stages import TorchPart

NAMES = [name for name in network_config.ACTIVATIONS if name != "Linear"]


def partial(value, x):
    """The gradient of each row's value, which is 0 if it does not depend on x."""
    return grad((value + 0 * x[:, 0] ** 3).sum(), x, create_graph=True)[0]


def by_autograd(module, x, order=2):
    y = module(x)
    first = [partial(column, x) for column in y.unbind(1)]
    if order == 1:
        return y, torch.stack(first, 1)
    second = [[partial(row[:, i], x)[:, i] for i in range(x.shape[1])] for row in first]
    return y, torch.stack(first, 1), torch.stack([torch.stack(row, 1) for row in second], 1)


def with_gradients(results, upstream, x, module):
    total = sum((r * u.to(r.device)).sum() for r, u in zip(results, upstream, strict=True))
    return *results, *grad(total, (x, module.params), materialize_grads=True)


@pytest.fixture
def kernels():
    """Counts the native calls."""
    with (
        mock.patch.object(
            JetKernels, "forward", autospec=True, side_effect=JetKernels.forward
        ) as one,
        mock.patch.object(
            JetKernels, "backward", autospec=True, side_effect=JetKernels.backward
        ) as two,
    ):
        yield lambda: (one.call_count, two.call_count)


def check(module, n_rows=131, order=2, size=1 / 64, function=tnn.Module.derivatives):
    x = draw_inputs(module, n_rows).requires_grad_()
    reference, rows = reference_of(module), x.detach().cpu().requires_grad_()
    exact = by_autograd(reference, rows, order)
    # Each term of the loss is about as large as the others.
    upstream = [
        torch.randn(part.shape) * size / (1 + part.detach().abs().sum() / (1 + part.numel()))
        for part in exact
    ]
    upstream[0] = upstream[0].to(module.dtype).float()
    expected = with_gradients(exact, upstream, rows, reference)
    got = with_gradients(function(module, x, order), upstream, x, module)
    names = [*["y", "first", "second"][: order + 1], "dx", "dparams"]
    for name, value, wanted in zip(names, got, expected, strict=True):
        assert_close(
            value, wanted, TOLERANCE[module.dtype] * (1 if name in ("y", "first") else 2), name
        )


NETWORKS = {
    "poisson": (2, 1, mlp(64, 4, "Tanh", bias=True)),
    "narrow": (3, 2, mlp(16, 1, "SiLU", "Sigmoid")),
    "ragged": (5, 19, mlp(23, 2, "GELU", "Tanh", bias=True)),
    "siren": (2, 3, mlp(128, 2, "Sine", sine_omega=30, bias=True)),
    "many-inputs": (70, 1, mlp(32, 1, "Softplus")),
    "many-outputs": (1, 70, mlp(32, 2, "Tanh", bias=True)),
    "whole-tiles": (16, 16, mlp(32, 1, "Tanh")),
    "linear": (3, 2, mlp(16, 0, output_activation="Sine", bias=True)),
    "skips": (3, 1, mlp(32, 3, "Tanh", skip_layers=[1, 2])),
    "256": (3, 1, mlp(256, 2, "SiLU", skip_layers=[1], bias=True)),
}


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("case", NETWORKS)
@pytest.mark.sampled("ragged-2", "narrow-1")
def test_networks(backend, kernels, case, order):
    network = randomize(tnn.Network(*NETWORKS[case]))
    assert network.backend == expected_backend(backend, network)
    check(network, 37 if case == "whole-tiles" else 131, order)
    takes_backward_passes = order == 1 and case in ("poisson", "many-inputs", "skips", "256")
    is_fused = network.backend == backend.name
    assert kernels() == ((1, 1) if is_fused and not takes_backward_passes else (0, 0))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.sampled
def test_activations(any_backend, name):
    network = randomize(tnn.Network(3, 2, mlp(32, 2, name, name, softplus_beta=3)))
    assert network.backend == any_backend.name
    check(network)


@pytest.mark.parametrize("n_rows", [0, 1, 4099])
@pytest.mark.sampled("0")
def test_batch_sizes(backend, n_rows):
    check(
        randomize(tnn.Network(*NETWORKS["narrow"])), n_rows * (10 if backend.name == "cuda" else 1)
    )


@pytest.mark.parametrize("size", [1e-12, 1e6])
@pytest.mark.sampled
def test_gradients_of_any_size(backend, size):
    network = randomize(tnn.Network(*NETWORKS["poisson"], output_dtype=torch.float32))
    x = draw_inputs(network, 131)

    def gradient(module):
        loss = size * module.derivatives(x.to(module.device))[2].sum(2).square().mean()
        return grad(loss, module.params)[0]

    assert_close(gradient(network), gradient(reference_of(network)), 2 * TOLERANCE[network.dtype])


@pytest.mark.sampled
def test_bfloat16(backend):
    check(randomize(tnn.Network(*NETWORKS["poisson"], dtype=torch.bfloat16)))


ENCODINGS = {
    "identity": {"otype": "Identity", "scale": 2, "offset": -1},
    "frequency": {"otype": "Frequency", "n_frequencies": 10},
    "positional": {
        "otype": "Composite",
        "nested": [
            {"otype": "Identity", "dims_to_encode": [0, 1, 2]},
            {"otype": "Frequency", "n_frequencies": 3, "dims_to_encode": [2, 0]},
        ],
    },
    "harmonics": {"otype": "SphericalHarmonics", "degree": 3},
    "grid": grid(interpolation="Smoothstep"),
    "linear grid": grid(bounds=[-1, 2]),
    "triplane": {
        "otype": "Composite",
        "reduction": "Product",
        "nested": [grid(dims_to_encode=pair) for pair in ([0, 1], [0, 2], [1, 2])],
    },
}


@pytest.mark.parametrize(("order", "n_outputs"), [(1, 1), (1, 4), (2, 2)])
@pytest.mark.parametrize("case", ENCODINGS)
@pytest.mark.sampled
def test_behind_an_encoding(backend, kernels, case, order, n_outputs):
    module = tnn.NetworkWithInputEncoding(3, n_outputs, ENCODINGS[case], mlp(32, 2, "Tanh"))
    check(randomize(module), order=order)
    assert kernels() == ((0, 0) if n_outputs == 1 else (1, 1))


@pytest.mark.parametrize(
    ("case", "order"), [*((case, 1) for case in ENCODINGS), ("linear grid", 2)]
)
@pytest.mark.sampled("linear grid-1")
def test_an_encodings_derivatives_are_native(backend, case, order):
    module = randomize(tnn.Encoding(3, ENCODINGS[case]))
    check(module, order=order)
    with mock.patch.object(TorchPart, "__call__", side_effect=AssertionError):
        module.derivatives(draw_inputs(module, 9).requires_grad_(), order)[1].sum().backward()


@pytest.mark.parametrize(("n_rows", "n_levels"), [(131, None), (0, None), (9, 2)])
def test_an_encoding_alone(n_rows, n_levels):
    module = randomize(tnn.Encoding(3, ENCODINGS["grid"], device="cpu"))
    module.n_active_levels = n_levels
    check(module, n_rows)


@pytest.mark.parametrize("outputs", [0, -1, [4, 1], (2,), slice(1, None), slice(None, None, 4)])
@pytest.mark.parametrize("order", [1, 2])
def test_chosen_outputs(outputs, order):
    module = tnn.NetworkWithInputEncoding(3, 5, ENCODINGS["grid"], mlp(16, 1, "Tanh"), device="cpu")
    x = draw_inputs(randomize(module), 12).view(3, 4, 3).requires_grad_()
    y, *whole = reference_of(module).derivatives(x, order)
    got, expected = module.derivatives(x, order, outputs), [w[..., outputs, :] for w in whole]
    for value, wanted in zip(got, [y, *expected], strict=True):
        assert_close(value, wanted, 2 * TOLERANCE[torch.float32])
    gradients = [grad(first.square().sum(), x)[0] for first in (got[1], expected[0])]
    assert_close(*gradients, 2 * TOLERANCE[torch.float32])


def test_one_chosen_output_takes_the_calls_that_autograd_would(kernels):
    module = tnn.NetworkWithInputEncoding(3, 16, grid(), mlp(), device="cpu")
    original = NativeExecutor.backward
    with mock.patch.object(
        NativeExecutor, "backward", autospec=True, side_effect=original
    ) as calls:
        y, normal = module.derivatives(torch.rand(9, 3), 1, outputs=0)
        (y.sum() + normal.square().sum()).backward()
    assert (normal.shape, calls.call_count, kernels()) == ((9, 3), 2, (0, 0))


@pytest.mark.parametrize(("width", "dtype"), [(300, torch.float32), (16, torch.float64)])
def test_one_chosen_output_takes_no_jets_through_torchs_layers(width, dtype):
    module, x = tnn.Network(9, 4, mlp(width), device="cpu", dtype=dtype), torch.rand(5, 9)
    no_jets = mock.patch("tiny_dpcpp_nn._module.derivatives._by_jets", side_effect=AssertionError)
    with no_jets, torch.inference_mode():
        normal = module.derivatives(x.clone(), 1, outputs=2)[1]
    (expected,) = grad(module(x.requires_grad_())[:, 2].sum(), x)
    assert_close(normal, expected, TOLERANCE[torch.float32])


@pytest.mark.parametrize("case", ["poisson", "narrow", "grid", "linear grid", "positional"])
@pytest.mark.sampled
def test_a_loss_on_second_derivatives_from_autograd_is_native(backend, kernels, case):
    if case in ENCODINGS:
        module = tnn.NetworkWithInputEncoding(3, 1, ENCODINGS[case], mlp(32, 2, "Tanh"))
    else:
        module = tnn.Network(*NETWORKS[case])
    check(randomize(module), function=by_autograd)
    assert kernels()[1] == module.n_input_dims * module.n_output_dims


@pytest.mark.sampled
def test_third_order_through_products_with_the_input(backend, kernels):
    """Then dy and the direction depend on x as well, and the two directions differ."""
    network = randomize(tnn.Network(3, 2, mlp(32, 2, "Tanh")))
    x, mix = draw_inputs(network, 131), torch.randn(2, 131, 3) / 8
    mix[0, :9], mix[1, 5:15] = 0, 0

    def gradients(module):
        rows, (v, w) = x.to(module.device).requires_grad_(), mix.to(module.device)
        normal = partial((module(rows) * rows[:, :2].sin()).sum(1), rows)
        bend = partial((normal * v * rows).sum(1), rows)
        return grad((bend * w).sum(), (rows, module.params))

    for got, expected in zip(gradients(network), gradients(reference_of(network)), strict=True):
        assert_close(got, expected, 2 * TOLERANCE[network.dtype])
    assert kernels() == (1, 1)


@pytest.mark.parametrize("config", [None, ENCODINGS["grid"]], ids=["network", "grid"])
@pytest.mark.parametrize("order", [1, 2])
def test_shapes_and_modes(config, order):
    arguments = (3, 2, config or {"otype": "Identity"}, mlp(16, 1, "Tanh"))
    module = randomize(tnn.NetworkWithInputEncoding(*arguments, device="cpu"))
    x = draw_inputs(module, 12).view(3, 4, 3)
    expected = reference_of(module).derivatives(x, order=order)
    assert [part.shape for part in expected] == [(3, 4, 2)] + [(3, 4, 2, 3)] * order
    found = [torch.vmap(lambda row: module.derivatives(row, order))(x)]
    for mode in (torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")):
        with mode():
            found.append(module.derivatives(x.clone(), order))
            assert found[-1][1].requires_grad == torch.is_grad_enabled()
    for results in found:
        for got, wanted in zip(results, expected, strict=True):
            assert_close(got, wanted, TOLERANCE[torch.float32])
    assert module.derivatives(x[0, 0], order)[1].shape == (2, 3)


def test_a_compiled_call_behind_an_encoding():
    encoding = {"otype": "Frequency", "n_frequencies": 1}
    module, x = tnn.Encoding(2, encoding, device="cpu"), torch.rand(5, 2)
    compiled = torch.compile(lambda x: module.derivatives(x, 1), fullgraph=True, backend="eager")
    assert_close(compiled(x)[1], module.derivatives(x, 1)[1], TOLERANCE[torch.float32])


def test_a_grids_second_derivatives_leave_a_compiled_graph():
    module, x = tnn.Encoding(3, ENCODINGS["grid"], device="cpu"), torch.rand(5, 3)
    compiled = torch.compile(lambda x: module.derivatives(x)[2] * 2, backend="eager")
    assert torch.equal(compiled(x), module.derivatives(x)[2] * 2)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "apply",
    [
        lambda m: prune.l1_unstructured(m, "params", 0.3),
        lambda m: torch.nn.utils.weight_norm(m, "params", None),
    ],
    ids=["pruning", "weight_norm"],
)
def test_params_from_a_hook_are_up_to_date(apply):
    network, x = tnn.Network(*NETWORKS["narrow"], device="cpu"), torch.rand(9, 3)
    apply(network)
    for _ in range(2):
        network.derivatives(x)[2].sum().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()
    assert_close(network.derivatives(x)[0], network(x), TOLERANCE[torch.float32])


def test_a_hook_on_x_leaves_the_derivatives_alone():
    module = tnn.NetworkWithInputEncoding(3, 1, ENCODINGS["grid"], mlp(), device="cpu")
    x = torch.rand(9, 3, requires_grad=True)
    x.register_hook(torch.zeros_like)
    assert torch.equal(module.derivatives(x, 1)[1], module.derivatives(x.detach(), 1)[1])


@pytest.mark.parametrize("name", NAMES)
def test_derivatives_can_be_differentiated_twice(name):
    network = randomize(tnn.Network(3, 2, mlp(16, 1, name, "Sigmoid"), device="cpu"))
    x = draw_inputs(network, 9).requires_grad_()

    def biharmonic(second):
        return partial(partial(second.sum((1, 2)), x)[:, 0], x)

    expected = biharmonic(by_autograd(reference_of(network), x)[2])
    assert_close(biharmonic(network.derivatives(x)[2]), expected, 2 * TOLERANCE[torch.float32])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.rand(4, 3), 3), "order must be an integer from 1 to 2, but is 3"),
        ((torch.rand(4, 3), 1, 2), "outputs must be an integer from -2 to 1, but is 2"),
        ((torch.rand(4, 3), 1, []), "outputs must select at least one"),
        ((torch.rand(4, 2),), r"x must have shape \[..., 3\]"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        tnn.Network(*NETWORKS["narrow"], device="cpu").derivatives(*arguments)


@pytest.mark.sampled
def test_drawn_networks(backend, full):
    n_examples = {"cpu": 40, "cuda": 6, "sycl": 1}[backend.name] * (10 if full else 1)

    @settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    @given(st.data())
    def run(data):
        torch.manual_seed(0)
        draw, depth = data.draw, data.draw(st.integers(2, 4))
        config = mlp(draw(st.integers(8, 128)), depth, draw(st.sampled_from(ACTIVATIONS[3:])))
        config["bias"] = draw(st.booleans())
        config["skip_layers"] = sorted(draw(st.sets(st.integers(1, depth - 1))))
        network = randomize(tnn.Network(draw(st.integers(1, 9)), draw(st.integers(1, 4)), config))
        guard = Guard(backend.device, 0, 0)

        def new_buffer(_, shape, dtype=torch.float32):
            return guard.new((torch.Size(shape).numel(),), dtype).view(shape)

        with mock.patch.object(JetKernels, "new_buffer", new_buffer):
            check(network, draw(st.integers(33, 300)), draw(st.integers(1, 2)))
        guard.assert_intact()

    run()
