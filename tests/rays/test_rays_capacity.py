"""Sampling into a fixed capacity gives the same samples, never waits, and tells of an overflow."""

import pytest
import torch
from ray_cases import Draw

import tiny_dpcpp_nn as tnn
from support import assert_close
from tiny_dpcpp_nn import rays
from tiny_dpcpp_nn.rays._capacity import report_overflows
from training import stand_in_graph

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
BOX = [-1, -1, -1, 1, 1, 1]
PRUNINGS = {
    "none": {},
    "density": {"sigma_fn": lambda t0, t1, ray: 9 * (t0 + ray).sin().abs(), "alpha_thre": 0.02},
    "alpha": {"alpha_fn": lambda t0, t1, ray: torch.full_like(t0, 0.2)},
}


def scene(device, n_rays=50):
    draw = Draw(0, device)
    grid = draw.estimator(rays, 16, 2)
    grid.occs.fill_(1)
    return grid, *draw.rays(n_rays)


def real(samples):
    return [x[samples[2] > samples[1]] for x in samples]


@pytest.mark.parametrize("pruning", PRUNINGS)
@pytest.mark.parametrize("spare", [0, 1, 7777])
def test_spare_samples_change_nothing(device, pruning, spare):
    grid, origins, directions = scene(device)
    origins[-1] = torch.nan
    options = {"render_step_size": 0.03, "early_stop_eps": 0.1}
    n_marched = len(grid.sampling(origins, directions, **options)[0])
    options |= PRUNINGS[pruning]
    exact = grid.sampling(origins, directions, **options)
    assert (len(exact[0]) < n_marched) == (pruning != "none")
    capacity = len(exact[0]) + spare
    ray, starts, ends = padded = grid.sampling(
        origins, directions, **options, capacity=capacity, density_capacity=n_marched + spare
    )
    assert len(ray) == capacity and all(map(torch.equal, real(padded), exact))
    # They lie where real samples do, and no ray gets more than its share of them.
    assert torch.isin(starts + ends, exact[1] + exact[2]).all() and (ray.diff() >= 0).all()
    counts = [x.bincount(minlength=50) for x in (ray, exact[0])]
    assert (counts[0] - counts[1] * capacity / len(exact[0])).abs().max() < 1.01
    seen = [rays.composite(t0, t1, t0, t0[:, None], None, i, 50) for i, t0, t1 in (padded, exact)]
    assert_close(seen[0].colours, seen[1].colours, 1e-5)
    report_overflows(waits=True)


RENDERINGS = {
    "infinite density": lambda ray, t0, t1: (
        rays.composite(t0, t1, torch.full_like(t0, torch.inf), t0[:, None], None, ray, 50).weights
    ),
    "alpha field": lambda ray, t0, t1: rays.rendering(
        t0, t1, ray, 50, rgb_alpha_fn=lambda *_: (t0[:, None], t0 * 0 + 0.1)
    )[3]["weights"],
    "alphas": lambda ray, t0, t1: rays.render_weight_from_alpha(t0 * 0 + 0.1, None, ray, 50)[0],
    "light": lambda ray, t0, t1: (
        (t1 > t0) * rays.render_transmittance_from_alpha(t0 * 0 + 0.1, None, ray, 50)
    ),
}


@pytest.mark.parametrize("pruning", ["none", "alpha"])
@pytest.mark.parametrize("name", RENDERINGS)
def test_spare_samples_stop_no_light(device, name, pruning):
    grid, *lines = scene(device)
    options = {"render_step_size": 0.03, "early_stop_eps": 0.1, **PRUNINGS[pruning]}
    padded = grid.sampling(*lines, **options, capacity=10**4)
    found, is_real = RENDERINGS[name](*padded), padded[2] > padded[1]
    assert not is_real.all() and not found[~is_real].any()
    assert_close(found[is_real], RENDERINGS[name](*grid.sampling(*lines, **options)), 1e-5)


def test_spare_samples_stop_no_light_in_a_compiled_graph():
    grid, *lines = scene(torch.device("cpu"))
    padded = grid.sampling(*lines, render_step_size=0.03, capacity=10**4)
    compiled = torch.compile(RENDERINGS["alphas"], backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(*padded), RENDERINGS["alphas"](*padded))


@pytest.mark.parametrize("pruning", ["none", "alpha"])
def test_rays_that_do_not_fit_are_dropped_whole_with_a_warning(device, pruning):
    grid, *lines = scene(device)
    options = {"render_step_size": 0.03, "early_stop_eps": 0.1, **PRUNINGS[pruning]}
    exact = grid.sampling(*lines, **options)
    for capacity in (len(exact[0]) - 1, 100, 1):
        with pytest.warns(RuntimeWarning, match=f"did not fit in a capacity of {capacity:,}"):
            got = grid.sampling(*lines, **options, capacity=capacity, density_capacity=10**4)
            report_overflows(waits=True)
        fits = exact[0].bincount().cumsum(0)[exact[0]] <= capacity
        assert all(torch.equal(a, b[fits]) for a, b in zip(real(got), exact, strict=True))
        assert len(got[0]) == capacity and 0 <= got[0].min() <= got[0].max() < 50


def test_an_empty_grid_and_no_rays(device):
    grid, (_, *lines) = rays.OccGridEstimator(BOX, 4).to(device), scene(device)
    for pruning in PRUNINGS.values():
        ray, starts, ends = grid.sampling(*lines, **pruning, capacity=120)
        assert len(ray) == 120 and ray.bincount().max() == 3 and not (starts.any() or ends.any())
        assert not len(grid.sampling(*(x[:0] for x in lines), **pruning, capacity=120)[0])


def test_a_step_that_is_too_small_is_told_of(device):
    grid, *lines = scene(device)
    with pytest.warns(RuntimeWarning, match="too many steps"):
        grid.sampling(*lines, render_step_size=1e-9, capacity=100)
        report_overflows(waits=True)
    with pytest.raises(ValueError, match="capacity must be from 0"):
        grid.sampling(*lines, capacity=-1)


def test_the_cube_sampler_warns_unless_rays_may_drop(device):
    lines = torch.tensor([[0.0, 0, 0, 1, 0, 0]] * 3, device=device)
    arguments, sampler = (lines, lines.new_ones(1, 1, 1).bool()), rays.CubeSampler(10)
    sampler.sample(*arguments, capacity=25, may_drop=True)
    report_overflows(waits=True)
    with pytest.warns(RuntimeWarning, match="about 30 samples did not fit in a capacity of 25"):
        sampler.sample(*arguments, capacity=25)
        report_overflows(waits=True)


def test_a_compiled_step_samples_into_a_capacity(any_backend):
    grid, *lines = scene(any_backend.device)

    def opacities(origins, directions, **room):
        options = {"render_step_size": 0.03, **PRUNINGS["density"], **room}
        ray, starts, ends = grid.sampling(origins, directions, **options)
        weights = rays.render_weight_from_density(starts, ends, starts, None, ray, 50)[0]
        return rays.accumulate_along_rays(weights, None, ray, 50)

    is_cuda = any_backend.name == "cuda"
    torch.compiler.reset()
    compiled = torch.compile(
        opacities, **{"mode": "reduce-overhead"} if is_cuda else {"backend": "aot_eager"}
    )
    for _ in range(4):
        lines[0] += 0.05
        assert_close(compiled(*lines, capacity=9000), opacities(*lines), 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_graphed_step_follows_the_grid_and_tells_of_an_overflow(backend, monkeypatch):
    if backend.name == "cpu":
        stand_in_graph.install(monkeypatch)
    _, *lines = scene(backend.device)
    grid = rays.OccGridEstimator(BOX, 16).to(backend.device)
    options = {"render_step_size": 0.03, **PRUNINGS["density"]}
    step = tnn.graphed(lambda: grid.sampling(*lines, **options, capacity=900))
    for i in range(6):
        grid.update_every_n_steps(0, lambda x, i=i: (x.norm(dim=1) < 0.3 + i / 50).float())
        exact = grid.sampling(*lines, **options)
        assert len(exact[0]) and all(map(torch.equal, real(step()), exact))
    grid.binaries.fill_(True)
    with pytest.warns(RuntimeWarning, match="capacity of 900"):
        step()[0].cpu()  # By the next step, the news has arrived.
        grid.binaries.fill_(False)
        step()
    assert step.n_replays == 5


@pytest.mark.parametrize("backend", ["cuda"], indirect=True)
def test_a_replayed_sampling_follows_the_grid_and_tells_of_an_overflow(backend):
    _, *lines = scene(backend.device)
    grid, graph = rays.OccGridEstimator(BOX, 16).to(backend.device), torch.cuda.CUDAGraph()
    options = {"render_step_size": 0.03, "t_max": 9, **PRUNINGS["density"]}
    grid.sampling(*lines, **options, capacity=900)
    with torch.cuda.graph(graph):
        replayed = grid.sampling(*lines, **options, capacity=900)
    grid.update_every_n_steps(0, lambda x: (x.norm(dim=1) < 0.4).float())
    graph.replay()
    exact = grid.sampling(*lines, **options)
    assert len(exact[0]) and all(map(torch.equal, real(replayed), exact))
    grid.load_state_dict(grid.state_dict() | {"binaries": torch.ones_like(grid.binaries)})
    graph.replay()
    torch.cuda.synchronize()
    with pytest.warns(RuntimeWarning, match="capacity of 900"):
        grid.update_every_n_steps(1, pytest.fail)
