"""The kernels skip empty space. The reference tests every step, and must find the same."""

import math
import random

import pytest
import torch
from ray_cases import Draw

from tiny_dpcpp_nn import _backends, rays
from tiny_dpcpp_nn.rays._contraction import Contraction, contract
from tiny_dpcpp_nn.rays._marching import march

BOX = [-1.0, -1.0, -1.0, 1.0, 1.0, 1.0]


def full_grid(device, resolution=8, levels=1):
    grid = rays.OccGridEstimator(BOX, resolution, levels).to(device)
    grid.binaries.fill_(True)
    return grid


def one_ray(device, origin=(-3, 0.1, 0.1), direction=(1, 0, 0)):
    return [torch.tensor([x], dtype=torch.float32, device=device) for x in (origin, direction)]


def traverse(grid, origins, directions, **options):
    intervals, samples, stops = rays.traverse_grids(
        origins, directions, grid.binaries, grid.aabbs, **options
    )
    starts, ends = intervals.vals[intervals.is_left], intervals.vals[intervals.is_right]
    return samples.ray_indices[samples.is_valid], starts, ends, samples.packed_info, stops


def n_unmatched(first, second):
    """The samples of `first` that `second` lacks."""
    keys = [(i.cpu().double() * 1e3 + (t0 + t1).cpu().double()) for i, t0, t1 in (first, second)]
    padded = torch.cat([keys[1], torch.tensor([math.inf])])
    return int((padded[torch.searchsorted(keys[1], keys[0] - 1e-4)] > keys[0] + 1e-4).sum())


@pytest.mark.parametrize("seed", range(16))
def test_drawn_marches_match_the_reference(backend, launches, monkeypatch, seed):
    choose = random.Random(seed).choice
    sizes, levels = [choose([1, 5, 16, 23, 32, 64]) for _ in range(3)], choose([1, 1, 2, 3])
    grid = rays.OccGridEstimator([-1, -0.7, -1.2, 0.9, 1.1, 0.6], sizes, levels)
    grid.binaries = torch.rand(levels, *sizes) < choose([0.003, 0.03, 0.5])
    grid.binaries[0, sizes[0] // 2] = True
    origins, directions = Draw(seed, "cpu").rays(choose([20, 61]), choose([0.5, 3.0]))
    options = {
        "render_step_size": (0.002, 0.011, 0.3, 0)[seed % 4],
        "cone_angle": choose([0, 0, 0.003, 0.05]),
        "near_plane": choose([0, 0.3]),
        "far_plane": choose([1e10, math.inf, 3.5]),
    }
    tensors = (origins, directions * choose([1, 2.5]))
    got = grid.to(backend.device).sampling(*(x.to(backend.device) for x in tensors), **options)
    assert ("PlaceSamples", backend.name) in launches
    monkeypatch.setenv(_backends.VARIABLE, "reference")
    expected = grid.cpu().sampling(*tensors, **options)
    assert len(expected[0]) > 0
    # Rounding may move a midpoint across a wall.
    assert n_unmatched(got, expected) + n_unmatched(expected, got) <= 1 + len(got[0]) // 2000


def test_steps_follow_the_rule(device):
    _, starts, ends = full_grid(device, levels=3).sampling(
        *one_ray(device, (-4.5, 0.1, 0.1)), near_plane=0.2, render_step_size=0.03, cone_angle=0.02
    )
    t, expected = 0.2, []
    while (middle := t + (step := max(0.03, 0.02 * t)) / 2) < 8.5:
        expected += [t] * (middle > 0.5)
        t += step
    assert starts.tolist() == pytest.approx(expected, rel=1e-5)
    assert torch.equal(starts[1:], ends[:-1])


def test_with_no_step_size_each_cell_is_a_sample(device):
    _, starts, ends = full_grid(device, 4, 2).sampling(*one_ray(device), render_step_size=0)
    assert starts.tolist() == [1, 2, 2.5, 3, 3.5, 4] and ends.tolist() == [2, 2.5, 3, 3.5, 4, 5]


@pytest.mark.parametrize("step", [0.125, 0])
def test_rays_along_axes_and_walls(device, step):
    origins = torch.tensor(
        [[-2, 0, 0], [0.25, 2, -0.5], [1, -1, -2], [-2, 0, 1.001]], device=device
    )
    directions = torch.tensor([[1, 0, 0], [-0.0, -1, 0], [0, 0, 1], [1, 0, 0]], device=device)
    indices, starts, ends = full_grid(device).sampling(origins, directions, render_step_size=step)
    assert rays.accumulate_along_rays(ends - starts, None, indices, 4)[:, 0].tolist() == [
        2,
        2,
        2,
        0,
    ]


@pytest.mark.parametrize("options", [{}, {"cone_angle": 0.01}, {"render_step_size": 0}])
def test_nan_infinite_and_zero_rays_get_no_samples(device, options):
    origins, directions = torch.zeros(9, 3, device=device), torch.ones(9, 3, device=device)
    for i, bad in enumerate([math.nan, math.inf, -math.inf]):
        origins[i, i] = directions[3 + i, i] = bad
    directions[6] = 0
    t_min = torch.zeros(9, device=device)
    t_min[7] = math.nan
    grid = full_grid(device)
    assert grid.sampling(origins, directions, t_min=t_min, **options)[0].unique().tolist() == [8]
    assert rays.ray_aabb_intersect(origins, directions, grid.aabbs)[2].sum() == 2


def test_no_rays_and_an_empty_grid(device):
    grid = rays.OccGridEstimator(BOX, 8).to(device)
    for origins, directions in (one_ray(device), torch.zeros(2, 0, 3, device=device)):
        found = grid.sampling(origins, directions, sigma_fn=lambda *_: pytest.fail("no samples"))
        assert [x.shape for x in found] == [(0,)] * 3 and found[0].dtype == torch.int64
        assert traverse(grid, origins, directions)[3].tolist() == [[0, 0]] * len(origins)


@pytest.mark.parametrize(("step", "n_rays"), [(1e-9, 1), (1e-30, 1), (1e-60, 1), (2e-7, 8000)])
def test_a_step_that_is_too_small_is_refused(backend, step, n_rays):
    origins, directions = (x.expand(n_rays, 3) for x in one_ray(backend.device))
    with pytest.raises(ValueError, match=r"render_step_size is .*, which is too small"):
        full_grid(backend.device).sampling(origins, directions, render_step_size=step)


def test_a_very_long_ray_that_fits_is_marched(device):
    indices, _, _ = full_grid(device).sampling(*one_ray(device), render_step_size=2**-16)
    assert len(indices) == 2**17


@pytest.mark.parametrize("options", [{"step_size": 0.02, "cone_angle": 0.01}, {"step_size": 0}])
def test_rounds_add_up_to_one_march(device, options):
    draw = Draw(0, device)
    grid, (origins, directions) = draw.estimator(rays, 16, 2), draw.rays(40)
    whole = traverse(grid, origins, directions, **options)
    near, live, parts = None, None, []
    while live is None or live.any():
        *found, packed_info, near = traverse(
            grid,
            origins,
            directions,
            near_planes=near,
            traverse_steps_limit=7,
            rays_mask=live,
            **options,
        )
        live = packed_info[:, 1] == 7
        parts.append(found)
    joined = [torch.cat(column) for column in zip(*parts, strict=True)]
    assert len(parts) > 2 and abs(len(joined[0]) - len(whole[0])) <= 1
    assert n_unmatched(joined, whole[:3]) <= 1


def test_stratified_rays_start_within_a_step(device):
    origins, directions = (x.expand(300, 3) for x in one_ray(device, (0, 0, 0)))
    indices, starts, _ = full_grid(device).sampling(
        origins, directions, render_step_size=0.25, stratified=True
    )
    firsts = starts[rays.pack_info(indices, 300)[:, 0]]
    assert 0 <= firsts.min() < 0.02 and 0.23 < firsts.max() < 0.25


def test_a_write_to_the_grid_counts_at_once(device):
    grid, ray = full_grid(device), [x.double() for x in one_ray("cpu")]
    ray = [x.to(device, torch.float64 if device.type == "cpu" else torch.float16) for x in ray]
    assert len(grid.sampling(*ray, render_step_size=0.125)[0]) == 16
    grid.binaries.data[0, :4] = False
    assert len(grid.sampling(*ray, render_step_size=0.125)[0]) == 8


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_sampling_waits_once_and_once_more_to_prune(backend):
    grid, ray = full_grid(backend.device), one_ray(backend.device)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        for n_waits, function in ((1, None), (2, lambda starts, *_: starts)):
            with pytest.warns(UserWarning, match="synchroniz") as waits:
                grid.sampling(*ray, function, stratified=True, alpha_thre=0.01)
            assert len(waits) == n_waits
    finally:
        torch.cuda.set_sync_debug_mode("default")


def march_by_the_rule(origin, direction, cells, contraction, near, far, size, cone):
    """nerfacc 0.3's steps, one after another."""
    found, start, middle = [], near, near + max(size, near * cone) / 2
    while middle < far:
        y = contract(origin + middle * direction, torch.tensor(BOX), contraction)
        at = (y * torch.tensor(cells.shape)).long().clamp(max=torch.tensor(cells.shape) - 1)
        is_set = bool(((y >= 0) & (y <= 1)).all() and cells[tuple(at.tolist())])
        found += [(start, 2 * middle - start)] * is_set
        if is_set or contraction:
            start = 2 * middle - start
            middle = start + max(size, start * cone) / 2
        else:
            middle += size
            start = middle - max(size, middle * cone) / 2
    return found


@pytest.mark.parametrize("contraction", Contraction)
def test_the_steps_of_nerfacc_0_3(device, contraction):
    cells, (origins, directions) = torch.rand(5, 6, 7) < 0.5, Draw(3, "cpu").rays(20)
    far = 40 if contraction else 4.4
    expected = [
        (i, *sample)
        for i, ray in enumerate(zip(origins, directions, strict=True))
        for sample in march_by_the_rule(*ray, cells, contraction, -0.33, far, 0.041, 0.03)
    ]
    tensors = [x.to(device) for x in (origins, directions, cells[None], torch.tensor([BOX]))]
    rule = {"near": -0.33, "far": far, "contraction": contraction, "even_skips": True}
    got = march(*tensors, None, None, 0.041, 0.03, step_name="", **rule)
    torch.testing.assert_close(torch.stack(got[:3], 1).cpu(), torch.tensor(expected))


@pytest.mark.parametrize("contraction", Contraction)
@pytest.mark.parametrize(("size", "cone"), [(0.004, 0), (0.001, 0.002), (0.01, 0.05)])
def test_skipping_in_0_3_loses_no_sample(backend, monkeypatch, contraction, size, cone):
    """Cells are so sparse that most strides are skipped."""
    cells = torch.rand(1, 48, 64, 40) < (0.004 if contraction else 0.02)
    tensors = (*Draw(1, "cpu").rays(200, 1.5), cells, torch.tensor([BOX]) / 2 + 0.1)
    rule = {"near": 0, "far": 60 if cone else 5, "contraction": contraction, "even_skips": True}
    arguments = (None, None, size, cone)
    got = march(*(x.to(backend.device) for x in tensors), *arguments, step_name="", **rule)[:3]
    monkeypatch.setenv(_backends.VARIABLE, "reference")
    expected = march(*tensors, *arguments, step_name="", **rule)[:3]
    assert len(expected[0]) > 20
    assert n_unmatched(got, expected) + n_unmatched(expected, got) <= 1 + len(got[0]) // 100


def test_float64_rays_keep_their_digits_far_from_the_origin():
    grid = rays.OccGridEstimator([4e6, 0, 0, 4e6 + 2, 2, 2], 2)
    grid.binaries.fill_(True)
    ray = torch.tensor([[[4e6 - 1.1, 1, 1]], [[1, 0, 0]]], dtype=torch.float64)
    assert grid.sampling(*ray, render_step_size=0.01)[1][0].item() == pytest.approx(1.1)
