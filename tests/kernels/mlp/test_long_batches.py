"""Batches in which a GPU's work-groups take several sets of rows, and the last set is partial.

On NVIDIA the rows then pass through local memory, one set ahead of their use.
"""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import TOLERANCE, assert_close, derivatives, grid, mlp, randomize, reference_of

HARMONICS = {"otype": "SphericalHarmonics", "degree": 4, "n_dims_to_encode": 3}


def check(backend, module, dtype=torch.float32, skipped=0):
    assert randomize(module).backend == backend.name
    n_rows = 301 if backend.device.type == "cpu" else 110_003
    x = torch.rand(skipped + n_rows, module.n_input_dims).half()
    dy = (torch.randn(skipped + n_rows, module.n_output_dims) / 16).half()
    expected = derivatives(reference_of(module), x[skipped:].float(), dy[skipped:])
    given = x.to(module.device, dtype)[skipped:], dy.to(module.device, module.dtype)[skipped:]
    for name, got in derivatives(module, *given).items():
        assert_close(got, expected[name], TOLERANCE[module.dtype], name)
        if name != "dparams":
            assert_close(got[-64:], expected[name][-64:], TOLERANCE[module.dtype], f"{name}'s end")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["float", "half"])
@pytest.mark.parametrize(
    ("n_inputs", "n_outputs", "width", "depth"),
    [
        (10, 1, 16, 1),
        (19, 3, 16, 2),
        (35, 18, 32, 3),
        (32, 3, 64, 2),
        (22, 3, 64, 2),
        (63, 3, 64, 2),
        (39, 19, 64, 6),
        (27, 6, 128, 1),
    ],
)
@pytest.mark.sampled
def test_networks(backend, n_inputs, n_outputs, width, depth, dtype):
    network = tnn.Network(n_inputs, n_outputs, mlp(width, depth, "Tanh"), dtype=torch.float16)
    check(backend, network, dtype)


@pytest.mark.sampled
def test_rows_that_start_at_an_odd_address(backend):
    check(backend, tnn.Network(63, 3, mlp(64, 2, "Tanh")), skipped=1)


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize(
    ("n_inputs", "nested"),
    [
        (19, [HARMONICS, {"otype": "Identity"}]),
        (2, [{"otype": "Frequency", "n_frequencies": 3}]),
        (5, [HARMONICS, grid(n_dims_to_encode=2, interpolation="Smoothstep")]),
    ],
    ids=["harmonics", "frequency", "grid"],
)
@pytest.mark.sampled
def test_encodings(backend, n_inputs, nested, width):
    encoding = {"otype": "Composite", "nested": nested}
    check(backend, tnn.NetworkWithInputEncoding(n_inputs, 3, encoding, mlp(width, 2, "Tanh")))


@pytest.mark.sampled
def test_spare_rows_of_a_set_do_not_overflow(backend):
    network = tnn.Network(3, 1, mlp(16, 1, output_activation="Exponential"))
    assert network.backend == backend.name
    with torch.no_grad():
        network.params.zero_()
        first, last = network.weights()
        first[0, 0], first[0, 3], last[0, 0] = -1, 100, 1  # exp(100 - x), infinite at 0
    x, dy = torch.full((5, 3), 99.5), torch.ones(5, 1) / 16
    got = derivatives(network, x.to(network.device), dy)["dparams"]
    assert_close(
        got, derivatives(reference_of(network), x, dy)["dparams"], TOLERANCE[network.dtype]
    )
