"""The slopes that a grid's forward keeps on a GPU, which spare backward its walks."""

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

MODELS = {
    "bare": lambda: tnn.Encoding(3, grid(n_levels=18, per_level_scale=1.2)),
    "network": lambda: tnn.NetworkWithInputEncoding(3, 1, grid(), mlp(32, 1, "Softplus")),
}


@pytest.fixture(params=MODELS)
def module(backend, request):
    if not backend.is_gpu_code:
        pytest.skip("only GPUs keep slopes")
    module = randomize(MODELS[request.param]())
    assert module.backend == backend.name
    return module


def test_only_forward_reads_the_table_for_the_normal_and_its_tangent(module):
    x, v = draw_inputs(module, 99), torch.randn(99, 3) / 16
    dy = (torch.randn(99, module.n_output_dims) / 16).to(module.dtype)
    expected = derivatives(reference_of(module), x.cpu(), dy, v)
    y, dy = module(x.requires_grad_()), dy.to(x.device).requires_grad_()
    module.params.data[module._spec.n_network_params :] = torch.nan
    (dx,) = torch.autograd.grad(y, x, dy, create_graph=True)
    (ddy,) = torch.autograd.grad(dx, dy, v.to(x.device))
    assert_close(dx, expected["dx"], TOLERANCE[module.dtype])
    assert_close(ddy, expected["ddy"], 2 * TOLERANCE[module.dtype])


def test_a_fresh_table_keeps_its_precision(module):
    module.params.data[module._spec.n_network_params :] *= 1e-4
    x, dy = draw_inputs(module, 99), torch.ones(99, module.n_output_dims)
    expected = derivatives(reference_of(module), x.cpu(), dy)["dx"]
    assert_close(derivatives(module, x, dy)["dx"], expected, TOLERANCE[module.dtype])


@pytest.mark.parametrize("n_rows", [1, 40])
def test_transforms_read_the_table_instead(module, n_rows):
    x = draw_inputs(module, n_rows).requires_grad_()
    y = module(x)
    dys = torch.randn(2, *y.shape, device=y.device, dtype=y.dtype)
    expected = derivatives(reference_of(module), x.cpu(), dys[1])["dx"]
    (batched,) = torch.autograd.grad(y, x, dys, is_grads_batched=True)
    (pulled,) = torch.func.vjp(module, x.detach())[1](dys[1])
    for dx in (batched[1], pulled):
        assert_close(dx, expected, 2 * TOLERANCE[module.dtype])
