"""The slopes that a grid's forward keeps on a GPU, which spare backward its walks."""

import pytest
import torch

import tiny_dpcpp_nn as tnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    derivatives,
    draw_inputs,
    grid,
    mlp,
    randomize,
    reference_of,
)


def large(n_inputs=3, n_levels=5, n_features=2, **changes):
    """A grid of just over 8 MiB, from where slopes are kept."""
    log2_size = (2**21 // (n_levels * n_features)).bit_length()
    sizes = {"log2_hashmap_size": log2_size, "base_resolution": 2 ** -(-log2_size // n_inputs)}
    return grid(
        n_levels=n_levels, n_features_per_level=n_features, per_level_scale=1.05, **sizes, **changes
    )


MODELS = {
    "bare": lambda: tnn.Encoding(3, large(n_levels=18)),
    "network": lambda: tnn.NetworkWithInputEncoding(3, 1, large(), mlp(32, 1, "Softplus")),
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


@pytest.mark.sampled("3-2-Smoothstep")
@pytest.mark.parametrize(
    ("n_inputs", "n_features", "interpolation"),
    [(3, 2, "Smoothstep"), (3, 1, "Linear"), (2, 4, "Linear"), (4, 8, "Smoothstep")],
)
def test_two_mapped_grids_with_inactive_levels(backend, n_inputs, n_features, interpolation):
    if not backend.is_gpu_code:
        pytest.skip("only GPUs keep slopes")
    keys = {"bounds": [-1, 2], "dims_to_encode": range(n_inputs, 0, -1)}
    child = large(n_inputs, 5, n_features, interpolation=interpolation, **keys)
    nested = [{"otype": "Identity"}, child, child]
    module = randomize(tnn.Encoding(n_inputs + 1, {"otype": "Composite", "nested": nested}))
    module.n_active_levels = 3
    assert module.backend == backend.name
    assert_matches_reference(module, draw_inputs(module, 77, -1, 2), order=2)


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
