"""The interface of nerfacc 0.3, against recorded results and against its rules, step by step."""

import importlib
import io
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from nerfacc_03_cases import BOX, CASES, KINDS, Draw, compare, run_case

import tiny_dpcpp_nn as tnn

RECORDED = dict(np.load(Path(__file__).parents[1] / "recorded" / "rays_03.npz"))

pytestmark = pytest.mark.filterwarnings("ignore:.*hides the nerfacc")


@pytest.fixture
def nerfacc(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    tnn.install_as_nerfacc("0.3")
    yield importlib.import_module("nerfacc")
    for name in [name for name in sys.modules if name.partition(".")[0] == "nerfacc"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", CASES)
def test_case_gives_what_nerfacc_gave(nerfacc, any_backend, launches, name):
    results, _ = run_case(nerfacc, name, int(RECORDED["seed"]), any_backend.device, RECORDED)
    assert set(results) == {key for key in RECORDED if key.startswith(f"{name}/")}
    for key, got in results.items():
        compare(key, got, RECORDED[key])
    assert {backend for _, backend in launches} <= {any_backend.name}
    assert launches or any_backend.name == "reference" or not name.startswith("march")


def step_along(is_set, t, t_max, size, cone, skips_evenly):
    """One ray's steps. `is_set` takes a distance."""
    steps, start, end = [], t, t + max(size, t * cone)
    while (middle := (start + end) / 2) < t_max:
        if is_kept := is_set(middle):
            steps.append((start, end))
        if skips_evenly and not is_kept:
            half = max(size, (middle + size) * cone) / 2
            start, end = middle + size - half, middle + size + half
        else:
            start, end = end, end + max(size, end * cone)
    return steps


@pytest.mark.parametrize("cone", [0.0, 0.03])
@pytest.mark.parametrize("kind", KINDS)
def test_marching_follows_the_rules_on_other_rays(nerfacc, backend, kind, cone):
    draw = Draw("", 7 + KINDS.index(kind), backend.device)
    (origins, directions), grid = draw.rays(40), draw.grid(nerfacc, kind, (7, 12, 9))
    t_min, t_max = draw.uniform(40, low=-0.5, high=2), draw.uniform(40, low=3, high=6)
    found = nerfacc.ray_marching(
        origins, directions, t_min, t_max, grid=grid, render_step_size=0.07, cone_angle=cone
    )
    indices, steps = found[0].cpu(), torch.cat(found[1:], 1).cpu()
    grid, n_equal = grid.cpu(), 0
    for i, (origin, direction) in enumerate(zip(origins.cpu(), directions.cpu(), strict=True)):

        def is_set(t, origin=origin, direction=direction):
            return bool(grid.query_occ(origin + t * direction[None]))

        expected = step_along(is_set, float(t_min[i]), float(t_max[i]), 0.07, cone, kind == "AABB")
        expected, got = torch.tensor(expected).view(-1, 2), steps[indices == i]
        n_equal += got.shape == expected.shape and torch.allclose(got, expected, atol=1e-4)
    assert len(steps) > 100
    assert n_equal >= 39  # Rounding may move a midpoint across a cell's wall.


@pytest.mark.parametrize("seed", range(3))
def test_resampled_edges_are_quantiles(nerfacc, backend, seed):
    draw, n = Draw("", seed, backend.device), 4 + 13 * seed
    indices, starts, ends = draw.packed(9, 20 + 30 * seed)
    weights = draw.uniform(len(indices), low=0.01) * 10.0 ** (-3 * seed)
    info = nerfacc.pack_info(indices, 9)
    new_info, new_starts, new_ends = nerfacc.ray_resampling(info, starts, ends, weights, n)
    assert new_info[:, 1].tolist() == [n * (count > 0) for count in info[:, 1].tolist()]
    for (first, count), (at, _) in zip(info.tolist(), new_info.tolist(), strict=True):
        if count:
            own, new = slice(first, first + count), slice(at, at + n)
            shares = weights[own] + (1e-5 - weights[own].sum()).clamp(min=0) / count
            edges = torch.cat([new_starts[new], new_ends[new][-1:]])
            passed = ((edges - starts[own].T) / (ends - starts)[own].T).clamp(0, 1)
            quantiles = (passed * shares).sum(1).cpu() / shares.sum().cpu()
            torch.testing.assert_close(
                quantiles, (torch.arange(n + 1) + 0.5) / (n + 1), atol=1e-4, rtol=0
            )
            assert torch.equal(new_starts[new][1:], new_ends[new][:-1])


def test_no_rays_and_no_samples(nerfacc):
    rays, column, info = torch.ones(0, 3), torch.ones(0, 1), torch.zeros(2, 2, dtype=torch.int32)
    found = nerfacc.ray_marching(rays, rays, far_plane=1.0, sigma_fn=lambda *_: 1 / 0)
    assert [x.shape for x in found] == [(0,), (0, 1), (0, 1)]
    assert nerfacc.unpack_data(info, column, 3).tolist() == [[[0]] * 3] * 2
    resampled = nerfacc.ray_resampling(info, column, column, column[:, 0], 4)
    assert [x.tolist() for x in resampled] == [info.tolist(), [], []]


def test_mistakes_are_named(nerfacc):
    rays, indices, flat = torch.ones(1, 3), torch.zeros(4, dtype=torch.long), torch.ones(4)
    march = nerfacc.ray_marching
    for call, message in {
        lambda: nerfacc.render_weight_from_alpha(flat, ray_indices=indices): "--nerfacc 0.5",
        lambda: nerfacc.accumulate_along_rays(flat, None, indices, 1): "--nerfacc 0.5",
        lambda: nerfacc.accumulate_along_rays(flat, values=rays): "--nerfacc 0.5",
        lambda: nerfacc.render_weight_from_alpha(rays): "--nerfacc 0.5",
        lambda: tnn.rays.render_weight_from_alpha(flat[:, None], None, indices): "--nerfacc 0.3",
        lambda: tnn.rays.accumulate_along_rays(flat[:, None], indices, rays): "--nerfacc 0.3",
        lambda: tnn.rays.ray_aabb_intersect(rays, rays, torch.ones(6)): "--nerfacc 0.3",
        lambda: nerfacc.render_weight_from_alpha(flat[:, None]): "packed_info or ray_indices",
        lambda: nerfacc.unpack_info(nerfacc.pack_info(indices), 5): "packed_info counts 4",
        lambda: march(rays, rays, sigma_fn=abs, alpha_fn=abs): "only one of",
        lambda: march(rays, rays, render_step_size=0): "must be positive",
        lambda: march(rays, rays): "render_step_size .* too small",
        lambda: nerfacc.OccupancyGrid([0, 0, 0, 1, 1]): "roi_aabb must be",
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def trained_grid(nerfacc):
    grid = nerfacc.OccupancyGrid(BOX, [4, 6, 5], nerfacc.ContractionType.UN_BOUNDED_SPHERE)
    grid.every_n_step(0, lambda x: (x[:, 0] > 0).float())
    assert 0 < grid.binary.sum() < 60
    return grid


def test_checkpoints_load(nerfacc):
    grid = trained_grid(nerfacc)
    older = {"grid_coords": grid.grid_coords, "grid_indices": grid.grid_indices}
    for extra in ({}, older):
        fresh = torch.nn.ModuleDict({"grid": nerfacc.OccupancyGrid([0, 0, 0, 1, 1, 1], [4, 6, 5])})
        fresh.load_state_dict({f"grid.{k}": v for k, v in (grid.state_dict() | extra).items()})
        torch.testing.assert_close(fresh["grid"].state_dict(), grid.state_dict())


def test_a_grid_that_nerfacc_pickled_loads(nerfacc):
    """Such a pickle names nerfacc's own modules, and has buffers that are not in a state dict."""
    grid = trained_grid(nerfacc)
    extra = {"_dummy": torch.empty(0), "grid_coords": grid.grid_coords}
    vars(grid)["_buffers"] |= extra
    stored = pickle.dumps(grid, 2).replace(b"tiny_dpcpp_nn._compat.nerfacc_03.", b"nerfacc.")
    assert b"nerfacc.grid\nOccupancyGrid" in stored
    loaded = pickle.load(io.BytesIO(stored))
    loaded.every_n_step(16, lambda x: (x[:, 0] > 0).float(), warmup_steps=0)
    assert loaded.contraction_type is nerfacc.ContractionType.UN_BOUNDED_SPHERE
    assert (loaded.binary >= grid.binary).all()
