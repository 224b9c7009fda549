"""Grids against the float64 reference: every shape, and every way in which a batch is run."""

import itertools

import pytest
import torch

import tiny_dpcpp_nn as tdnn
from support import (
    TOLERANCE,
    assert_close,
    assert_matches_reference,
    derivatives,
    draw_inputs,
    grid,
    randomize,
    reference_of,
)

INTERPOLATIONS = ("Linear", "Smoothstep", "Nearest")
SHAPES = list(itertools.product((1, 2, 3, 4), (1, 2, 4, 8)))
# These leave out no number of inputs or features.
SAMPLED_SHAPES = [(1, 4), (2, 2), (3, 2), (3, 8), (4, 1)]


def make_grid(backend, n_inputs=3, dtype=torch.float32, **changes):
    module = randomize(tdnn.Encoding(n_inputs, grid(**changes), dtype=dtype))
    assert module.backend == backend.name
    return module


def many_rows(backend):
    """Enough for small levels to be held in local memory, which takes rows for every core."""
    return 9001 if backend.device.type == "cpu" else 100_003


def rays(module, n_rows):
    """Each 64 consecutive rows lie along a line."""
    start, end = torch.rand(2, n_rows // 64 + 1, 1, module.n_input_dims, device=module.device)
    t = torch.linspace(0, 1, 64, device=module.device)[:, None]
    return torch.lerp(start, end, t).flatten(0, 1)[:n_rows]


def table_gradient(module, x, dy):
    y = module(x.to(module.device))
    return torch.autograd.grad(y, module.params, dy.to(y.device, y.dtype))[0].cpu()


@pytest.fixture(params=[False, True], ids=["fast", "deterministic"])
def is_deterministic(request):
    torch.use_deterministic_algorithms(request.param)
    yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
@pytest.mark.parametrize(("n_inputs", "n_features"), SHAPES)
def test_every_shape(backend, full, n_inputs, n_features, interpolation):
    if backend.is_gpu_code and not full and (n_inputs, n_features) not in SAMPLED_SHAPES:
        pytest.skip("runs only with --full")
    changes = {"n_features_per_level": n_features, "interpolation": interpolation}
    module = make_grid(backend, n_inputs, n_levels=5, log2_hashmap_size=5 + n_inputs, **changes)
    assert_matches_reference(module, draw_inputs(module, 203), order=2)


@pytest.mark.parametrize(
    "changes",
    [
        {"type": "Dense"},
        {"type": "Tiled", "base_resolution": 5},
        {"type": "Tiled", "base_resolution": 2, "per_level_scale": 2},
        {"n_levels": 1},
        {"n_levels": 37, "per_level_scale": 1.1},
        {"n_levels": 16, "per_level_scale": 2, "base_resolution": 16},
    ],
    ids=str,
)
def test_kinds_of_table_inside_and_outside_the_unit_cube(backend, changes):
    module = make_grid(backend, **changes)
    assert_matches_reference(module, draw_inputs(module, 150, low=-1.5, high=2.5), order=2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_features(backend, dtype):
    module = make_grid(backend, dtype=dtype, n_levels=7, interpolation="Smoothstep")
    assert_matches_reference(module, draw_inputs(module, 99), order=2)


@pytest.mark.parametrize(
    ("n_inputs", "dtype", "changes"),
    [
        (2, torch.float16, {"n_levels": 7}),
        (2, torch.bfloat16, {"n_features_per_level": 4, "interpolation": "Smoothstep"}),
        (2, torch.float32, {"n_levels": 19, "per_level_scale": 1.2}),
        (3, torch.float32, {"interpolation": "Nearest"}),
        (3, torch.float16, {"n_features_per_level": 1, "n_levels": 5}),
        (3, torch.float32, {"log2_hashmap_size": 17, "per_level_scale": 3}),
    ],
    ids=str,
)
def test_many_rows_on_small_levels(backend, n_inputs, dtype, changes):
    module = make_grid(backend, n_inputs, dtype, **changes)
    assert_matches_reference(module, draw_inputs(module, many_rows(backend)), order=2)


def test_rays_through_a_table_larger_than_the_cache(backend, is_deterministic):
    changes = {"n_levels": 11, "base_resolution": 30, "per_level_scale": 1.5}
    module = make_grid(backend, log2_hashmap_size=19, **changes)
    n_rows = 6001 if backend.device.type == "cpu" else 70_001
    assert_matches_reference(module, rays(module, n_rows), order=2)


@pytest.mark.parametrize("n_features", [1, 2, 8])
@pytest.mark.parametrize("share", [0, 0.5, 1], ids=["scattered", "half-along-rays", "along-rays"])
@pytest.mark.sampled("along-rays-2")
def test_the_first_levels_are_summed_once_whatever_the_rows_order(backend, share, n_features):
    changes = {"n_features_per_level": n_features, "log2_hashmap_size": 17, "per_level_scale": 3}
    module = make_grid(backend, n_levels=5, base_resolution=4, **changes)
    x = draw_inputs(module, many_rows(backend))
    n_on_rays = int(share * len(x))
    x[:n_on_rays] = rays(module, len(x))[:n_on_rays]
    dy = torch.randn(len(x), module.n_output_dims)
    for module.n_active_levels in (5, 2):
        expected = table_gradient(reference_of(module), x.cpu(), dy)
        assert_close(table_gradient(module, x, dy), expected, TOLERANCE[torch.float32])


def test_parameters_that_are_an_unaligned_view(backend):
    module = make_grid(backend)
    module.params.data = torch.cat([module.params.new_zeros(1), module.params.data])[1:]
    assert module.params.data_ptr() % 8 == 4
    for n_rows in (50, many_rows(backend)):
        assert_matches_reference(module, draw_inputs(module, n_rows), order=2)


def test_small_gradients_survive_beside_large_ones(backend):
    module = make_grid(backend, 2, type="Dense")
    x = draw_inputs(module, many_rows(backend)).cpu()
    dy = torch.rand(len(x), module.n_output_dims) * 1e12 ** (1 - 2 * (x[:, :1] > 0.5).float())
    expected = table_gradient(reference_of(module), x, dy)
    assert 0 < expected[expected > 0].min() < 1e-9
    torch.testing.assert_close(table_gradient(module, x, dy).double(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("scale", [0, 1e-33, 1e30])
def test_gradients_of_any_magnitude(backend, is_deterministic, scale):
    module = make_grid(backend, 2)
    x = draw_inputs(module, many_rows(backend)).cpu()
    dy = (torch.rand(len(x), module.n_output_dims) - 0.2) * scale
    expected = table_gradient(reference_of(module), x, dy)
    got = table_gradient(module, x, dy).double()
    assert_close(got / (scale or 1), expected / (scale or 1), TOLERANCE[torch.float32])


@pytest.mark.parametrize("bad", [torch.inf, torch.nan])
def test_a_non_finite_gradient_reaches_its_entries_alone(backend, is_deterministic, bad):
    module = make_grid(backend, 2)
    for n_rows in (60, many_rows(backend)):
        x, dy = torch.rand(n_rows, 2), torch.randn(n_rows, module.n_output_dims)
        dy[17, 5] = bad
        expected = table_gradient(reference_of(module), x, dy)
        got, is_finite = table_gradient(module, x, dy), expected.isfinite()
        assert torch.equal(got.isfinite(), is_finite) and not is_finite.all()
        assert_close(got[is_finite], expected[is_finite], TOLERANCE[torch.float32])


def test_deterministic_gradients_have_the_same_bits(backend):
    module = make_grid(backend, interpolation="Smoothstep")
    x = draw_inputs(module, many_rows(backend))
    dy, v = torch.randn(len(x), module.n_output_dims), torch.randn(x.shape)
    torch.use_deterministic_algorithms(True)
    try:
        first, *others = [derivatives(module, x, dy, v) for _ in range(3)]
    finally:
        torch.use_deterministic_algorithms(False)
    for other, name in itertools.product(others, first):
        assert torch.equal(other[name], first[name]), name


@pytest.mark.parametrize("kind", ["Hash", "Dense", "Tiled"])
def test_wild_inputs_leave_other_rows_alone(backend, is_deterministic, kind):
    module = make_grid(backend, type=kind, n_levels=3)
    wild = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -1e9, 0.5])
    wild = torch.cartesian_prod(wild, wild, wild).to(backend.device)
    for n_rows in (10, many_rows(backend)):
        x = draw_inputs(module, n_rows)
        dy = torch.randn(n_rows + len(wild), module.n_output_dims)
        v = torch.randn(len(dy), 3)
        alone = derivatives(module, x, dy[:n_rows], v[:n_rows])
        mixed = derivatives(module, torch.cat([x, wild]), dy, v)
        for name in ("y", "dx", "ddx", "ddy"):
            assert_close(mixed[name][:n_rows], alone[name], TOLERANCE[torch.float32], name)


@pytest.mark.parametrize("n_inputs", [5, 7])
def test_more_than_four_inputs_use_the_reference(n_inputs):
    module = randomize(tdnn.Encoding(n_inputs, grid(n_levels=2), device="cpu"))
    assert module.backend == "reference"
    assert_matches_reference(module, draw_inputs(module, 20), order=2)
