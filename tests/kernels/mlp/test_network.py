"""The fused network on every back end, against the reference in float64."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    derivatives,
    draw_inputs,
    fused_backend,
    mlp,
    randomize,
    reference_of,
)
from tiny_dpcpp_nn._model.config.network import ACTIVATIONS
from tiny_dpcpp_nn._model.layout import layers

NAMES = [name for name in ACTIVATIONS if name != "Linear"]


@pytest.fixture
def check(backend):
    def run(n_inputs, n_outputs, config, n_rows=131, order=1, **options):
        if backend.is_gpu_code:  # The other files have the default, which is a float32 output.
            options.setdefault("dtype", torch.float16)
        network = randomize(tnn.Network(n_inputs, n_outputs, config, **options))
        assert network.backend == fused_backend(backend, network)
        assert_matches_reference(network, draw_inputs(network, n_rows, -1, 1), order)

    return run


@pytest.mark.parametrize("width", [16, 32, 64, 128, 256])
@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.sampled("4-16")
@pytest.mark.every_layout
def test_widths_and_depths(check, width, depth):
    check(width, width, mlp(width, depth))


@pytest.mark.parametrize("width", [16, 32, 64, 128, 256])
@pytest.mark.sampled
def test_bfloat16(check, width):
    check(19, 5, mlp(width, 2, "Tanh"), dtype=torch.bfloat16)


@pytest.mark.parametrize("width", [1, 7, 20, 48, 100, 130, 200])
@pytest.mark.sampled("20")
@pytest.mark.every_layout
def test_widths_between_the_fused_ones(check, width):
    check(9, 20, mlp(width, 2, "Tanh", bias=width % 2 == 0))


@pytest.mark.parametrize(("n_inputs", "n_outputs"), [(3, 1), (32, 16), (159, 30), (20, 100)])
@pytest.mark.sampled("3-1")
def test_no_hidden_layer(check, n_inputs, n_outputs):
    check(n_inputs, n_outputs, mlp(32, 0, output_activation="Sigmoid", bias=n_inputs == 3))


@pytest.mark.parametrize(("n_outputs", "n_params"), [(256, 4096), (3, 256)])
@pytest.mark.sampled("3-256")
def test_a_linear_layer_needs_no_neurons(any_backend, n_outputs, n_params):
    config = {"otype": "CutlassMLP", "n_neurons": 0, "n_hidden_layers": 0}
    network = tnn.Network(2, n_outputs, config)
    assert network.backend.split("+")[0] == any_backend.name
    assert network.params.shape == (n_params,)
    x = draw_inputs(randomize(network), 67)
    (weight,) = network.weights()
    expected = x @ weight[:n_outputs, :2].T + weight[:n_outputs, 2:].sum(1)
    assert_close(network(x), expected, TOLERANCE[network.dtype])
    assert_matches_reference(network, x)


@pytest.mark.parametrize(
    ("width", "depth"), [(16, 9), (16, 40), (32, 6), (32, 12), (64, 7), (64, 11), (128, 9)]
)
@pytest.mark.sampled
def test_deep(check, width, depth):
    check(8, 8, mlp(width, depth, "Sine"))


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "width", "depth"),
    [
        (64, 64, 64, 11),
        (159, 3, 64, 8),
        (20, 70, 64, 17),
        (32, 16, 128, 1),
        (128, 128, 128, 2),
        (159, 130, 128, 3),
        (128, 128, 128, 4),
        (32, 3, 128, 5),
        (63, 4, 128, 9),
        (128, 16, 256, 2),
        (289, 257, 256, 3),
    ],
)
@pytest.mark.sampled
def test_deep_relu_on_whole_numbers(backend, n_inputs, n_outputs, width, depth, bias):
    """Nothing rounds, so no ReLU flips. Only some of these networks' gradients fit in registers."""
    network = tnn.Network(n_inputs, n_outputs, mlp(width, depth, bias=bias))
    assert network.backend == backend.name
    params = torch.zeros(network.params.shape)
    for weight, biases in layers(network._spec.network, params):
        n_units, n_columns = weight.shape
        weight[range(n_units), torch.randperm(n_units) % n_columns] = 1
        for sign in (1, -1):
            weight[torch.randperm(n_units)[::4], torch.randint(n_columns, [n_units // 4])] += sign
        if biases is not None:
            biases.random_(-1, 2)
    network.params.data.copy_(params)
    n_rows = 301 if backend.device.type == "cpu" else 40_003
    x = torch.randint(-2, 3, (n_rows, n_inputs)).float()
    dy = torch.randint(-1, 2, (n_rows, n_outputs)) / 1024
    expected = derivatives(reference_of(network), x, dy)
    for name, got in derivatives(network, x.to(network.device), dy).items():
        assert expected[name].any()
        assert_close(got, expected[name], 1e-6, name)


@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "width"),
    [
        (1, 1, 32),
        (15, 17, 16),
        (17, 3, 32),
        (159, 3, 32),
        (5, 200, 32),
        (63, 3, 64),
        (300, 129, 128),
        (35, 19, 32),
        (289, 257, 256),
    ],
)
@pytest.mark.sampled("159-3-32")
@pytest.mark.every_layout
def test_numbers_of_inputs_and_outputs(check, n_inputs, n_outputs, width):
    check(n_inputs, n_outputs, mlp(width))


@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "width", "depth"),
    [(32, 96, 16, 1), (96, 32, 40, 2), (64, 64, 64, 0), (128, 160, 128, 2), (63, 63, 64, 1)],
)
@pytest.mark.sampled
def test_half_inputs(backend, n_inputs, n_outputs, width, depth):
    config = mlp(width, depth, "Tanh", bias=True)
    network = randomize(tnn.Network(n_inputs, n_outputs, config, dtype=torch.float16))
    assert network.backend == backend.name
    assert_matches_reference(network, draw_inputs(network, 131, -1, 1).half())


@pytest.mark.parametrize("n_rows", [0, 1, 2, 31, 257, 4099])
@pytest.mark.every_layout
def test_batch_sizes(check, n_rows):
    check(7, 5, mlp(32, 2, "SiLU"), n_rows, order=2)


@pytest.mark.parametrize("activation", NAMES)
@pytest.mark.sampled("SiLU")
def test_hidden_activations(check, activation):
    check(7, 5, mlp(32, 2, activation), order=2)


@pytest.mark.parametrize("activation", NAMES)
@pytest.mark.sampled
def test_output_activations(check, activation):
    check(7, 5, mlp(32, 1, "Tanh", activation), order=2)


@pytest.mark.parametrize("width", [16, 32, 64, 128, 256])
@pytest.mark.sampled
def test_bias_and_second_order(check, width):
    check(32, 3, mlp(width, 3, "Softplus", "Sigmoid", bias=True), order=2)


@pytest.mark.sampled
def test_inputs_padded_with_zeros(check):
    check(7, 5, mlp(), use_bias=False)


@pytest.mark.sampled
def test_float32_output(check):
    check(7, 5, mlp(32, 2, "SiLU"), order=2, dtype=torch.float16, output_dtype=torch.float32)


@pytest.mark.parametrize(("n_outputs", "config"), [(3, mlp(264, 2, "SiLU")), (257, mlp(32, 0))])
def test_wide_networks_use_matrix_products(backend, n_outputs, config):
    network = randomize(tnn.Network(7, n_outputs, config))
    assert network.backend == f"{backend.name}+matmul"
    assert_matches_reference(network, draw_inputs(network, 67), order=2)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@pytest.mark.parametrize(("wants_dx", "n_products"), [(True, 3), (False, 5)])
def test_backward_takes_only_the_products_that_it_needs(backend, wants_dx, n_products):
    config = mlp(264, 2, "SiLU", bias=True)
    network = tnn.NetworkWithInputEncoding(2, 5, {"otype": "Frequency"}, config)
    assert network.backend == "cpu+matmul"
    x = draw_inputs(network, 9).requires_grad_(wants_dx)
    y = network(x).sum()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as trace:
        torch.autograd.grad(y, x if wants_dx else network.params)
    assert [event.name for event in trace.events()].count("aten::mm") == n_products


def test_float32_is_fused_only_on_the_cpu(backend):
    network = randomize(tnn.Network(7, 5, mlp(), dtype=torch.float32))
    assert network.backend == (f"{backend.name}+matmul" if backend.is_gpu_code else "cpu")
    assert_matches_reference(network, draw_inputs(network, 67))
