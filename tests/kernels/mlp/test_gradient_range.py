"""Upstream gradients of any size that float16 holds give finite, accurate results."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    derivatives,
    draw_inputs,
    grid,
    mlp,
    randomize,
    reference_of,
)

HALF = {"dtype": torch.float16}
LARGEST = [2.0**-24, 3e-6, 1.0, 600.0, 65504.0]
MODELS = {
    "narrow": lambda: tnn.Network(3, 2, mlp(32, 2, "SiLU"), **HALF),
    "wide": lambda: tnn.Network(3, 2, mlp(192, 2, "Tanh"), **HALF),
    "formula": lambda: tnn.NetworkWithInputEncoding(
        3, 2, {"otype": "Frequency", "n_frequencies": 2}, mlp(32, 2, "SiLU"), **HALF
    ),
    "grid": lambda: tnn.NetworkWithInputEncoding(3, 2, grid(), mlp(32, 2, "Softplus"), **HALF),
    "encoding": lambda: tnn.Encoding(3, grid(interpolation="Smoothstep"), **HALF),
}


def upstream(n_rows, n_columns, largest):
    return ((torch.rand(n_rows, n_columns) * 2 - 1) * largest).half()


def check(module, x, dy, v=None):
    expected = derivatives(reference_of(module), x.cpu(), dy, v)
    got = derivatives(module, x, dy, v)
    for name in got.keys() - {"y", "ddy"}:
        assert_close(got[name], expected[name], 2 * TOLERANCE[torch.float16], name)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sampled("narrow-1", "grid-2", "wide-1")
def test_the_whole_range(backend, model, order):
    module = randomize(MODELS[model]())
    assert module.backend == backend.name
    if order == 2 and not backend.is_gpu_code:
        pytest.skip("the CPU sums in float32, and scales nothing")
    x = draw_inputs(module, 67)
    v = torch.randn(x.shape) if order == 2 else None
    for largest in LARGEST:
        check(module, x, upstream(len(x), module.n_output_dims, largest), v)


@pytest.mark.parametrize("n_rows", [5, 2051])  # read by the network's kernel, and by one before it
@pytest.mark.sampled("5", "2051")
def test_one_large_element_in_the_last_place(backend, n_rows):
    module = randomize(MODELS["narrow"]())
    dy = upstream(n_rows, 2, 1e-3)
    dy[-1, -1] = 65504
    check(module, draw_inputs(module, n_rows), dy)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.sampled
def test_large_exponential_outputs(backend, dtype):
    config = mlp(16, 0, output_activation="Exponential")
    module = tnn.Network(1, 1, config, output_dtype=dtype, **HALF)
    module.params.data.zero_()[0] = 1
    x = torch.linspace(5, 11, 25, device=module.device)[:, None]  # e^11 is 59,874
    check(module, x, upstream(len(x), 1, 1e-3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize(("width", "depth"), [(16, 1), (64, 11), (128, 2)])
def test_an_element_that_a_sample_of_a_long_batch_misses(backend, width, depth, dtype):
    if backend.device.type == "cpu":
        pytest.skip("needs a gradient larger than the device's cache")
    module = randomize(tnn.Network(3, width, mlp(width, depth, "Tanh"), output_dtype=dtype, **HALF))
    x = torch.rand(2**25 // width, 3, device=module.device).half().float()
    for others, outlier in [(1e-6, 65504.0), (0.0, 2.0**-24), (0.0, 1.0), (0.0, 0.0)]:
        dy = torch.randn(len(x), width, device=x.device) * others
        dy[1] = outlier
        got = derivatives(module, x, dy)
        expected = derivatives(reference_of(module), x[1:2].cpu(), dy[1:2])
        assert got["dx"].isfinite().all()
        assert_close(got["dx"][1:2], expected["dx"], 2 * TOLERANCE[torch.float16])
        assert_close(got["dparams"], expected["dparams"], 2 * TOLERANCE[torch.float16])


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("n_rows", [13, 2051])
@pytest.mark.sampled("13-dtype0", "2051-dtype1")
def test_elements_that_are_not_finite_leave_the_other_rows_alone(backend, n_rows, dtype):
    module = randomize(tnn.Network(3, 2, mlp(32, 2, "SiLU"), output_dtype=dtype, **HALF))
    x, dy = draw_inputs(module, n_rows), -upstream(n_rows, 2, 3e-6).abs()
    expected = derivatives(reference_of(module), x.cpu(), dy)["dx"]
    dy[0, 0], dy[1, 1], dy[-1, 0], dy[-1, 1] = torch.inf, -torch.nan, torch.nan, -torch.inf
    got = derivatives(module, x, dy)["dx"]
    assert_close(got[2:-1], expected[2:-1], 2 * TOLERANCE[torch.float16])
