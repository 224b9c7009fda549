"""The occupancy grid, resampling and the proposal sampler."""

import math
from pathlib import Path

import pytest
import torch

from support import assert_close
from tiny_dpcpp_nn import rays
from tiny_dpcpp_nn.rays._philox import philox

BOX = [-1, -1, -1, 1, 1, 1]


def in_ball(points):
    return (points.norm(dim=1, keepdim=True) < 0.6).half()


def centres(grid, level):
    low, high = grid.aabbs[level].chunk(2)
    return low + (grid.grid_coords + 0.5) / grid.resolution * (high - low)


def test_the_state_dict_is_that_of_nerfacc():
    state = rays.OccGridEstimator([0, 0, 0, 2, 4, 6], [2, 3, 4], 2).state_dict()
    assert {key: (value.dtype, tuple(value.shape)) for key, value in state.items()} == {
        "resolution": (torch.int32, (3,)),
        "aabbs": (torch.float32, (2, 6)),
        "occs": (torch.float32, (48,)),
        "binaries": (torch.bool, (2, 2, 3, 4)),
    }
    assert state["aabbs"].tolist() == [[0, 0, 0, 2, 4, 6], [-1, -2, -3, 3, 6, 9]]


def test_stored_estimators_load():
    stored = torch.load(Path(__file__).parents[1] / "stored" / "estimators.pt", weights_only=False)
    grid = rays.OccGridEstimator(BOX, [4, 5, 6], 2)
    grid.load_state_dict(stored["state_dict"])
    for each in (grid, stored["grid"]):
        found = each.sampling(*stored["rays"], render_step_size=0.1)
        assert all(map(torch.allclose, found, stored["samples"]))
    assert stored["proposals"].sampling([], [], 2, 1, 1.0, 3.0, "uniform")[0].tolist() == [[1, 2]]


def test_updates_find_the_matter_and_forget_it(backend):
    grid = rays.OccGridEstimator(torch.tensor(BOX, device=backend.device), [16, 20, 24], 2)
    grid.occs[:100] = -1
    for step in range(0, 400, 8):
        grid.update_every_n_steps(step, in_ball)
    for level in range(2):
        distances, is_set = centres(grid, level).norm(dim=1), grid.binaries[level].flatten()
        assert is_set[distances < 0.55].all() and not is_set[distances > 0.8].any()
    assert (grid.occs[:100] == -1).all() and (grid.occs[100:] >= 0).all()

    before = grid.occs.clone()
    grid.update_every_n_steps(17, pytest.fail)
    grid.update_every_n_steps(0, lambda x: x[:, 0] * math.nan, ema_decay=0.5)
    assert torch.equal(grid.occs[100:], before[100:] / 2)
    with pytest.raises(ValueError, match="one value for each"):
        grid.update_every_n_steps(0, lambda x: x)
    with pytest.raises(RuntimeError, match="training mode"):
        grid.eval().update_every_n_steps(0, in_ball)


def test_a_seeded_update_repeats_and_visits_at_most_half(backend):
    runs, sizes = [], []
    for _ in range(2):
        torch.manual_seed(3)
        grid = rays.OccGridEstimator(BOX, 16).to(backend.device)
        grid.binaries.fill_(True)
        grid.update_every_n_steps(512, lambda x: sizes.append(len(x)) or x[:, 0].abs())
        runs.append(grid.occs)
    assert torch.equal(*runs) and sizes == [16**3 // 2] * 2


def test_a_large_grid_is_updated_in_parts(monkeypatch):
    monkeypatch.setattr(rays._cell_updates, "_POINTS_AT_ONCE", 50)
    grid, sizes = rays.OccGridEstimator(BOX, 8), []
    grid.occs.fill_(1)
    grid.binaries.fill_(True)
    grid.update_every_n_steps(512, lambda x: sizes.append(len(x)) or 0 * x[:, 0], ema_decay=0.5)
    assert sizes == [50] * 5 + [6] and grid.occs.unique().tolist() == [0.5, 1]


def test_a_grid_in_float16_keeps_its_mean():
    grid = rays.OccGridEstimator(BOX, 8).half()
    grid.update_every_n_steps(0, lambda x: (x[:, 0] > 0) * 1e9, occ_thre=math.inf)
    assert grid.occs.isfinite().all()
    assert grid.binaries[0, 5:].all() and not grid.binaries[0, :3].any()


def test_assigned_binaries_may_be_numbers():
    grid = rays.OccGridEstimator(BOX, 4)
    grid.binaries = torch.ones(1, 4, 4, 4)
    grid.update_every_n_steps(512, lambda x: torch.ones(len(x)))
    assert torch.equal(grid.binaries.flatten(), grid.occs == 1)


@pytest.mark.parametrize("make", [float, torch.tensor, lambda t: torch.tensor([t]).double()])
def test_rays_may_share_their_limits(make):
    grid = rays.OccGridEstimator(BOX, 2)
    grid.binaries.fill_(True)
    along_axes = -2 * torch.eye(3), torch.eye(3)
    _, starts, _ = grid.sampling(*along_axes, t_min=make(2), t_max=make(3), render_step_size=0.5)
    assert starts.tolist() == [2, 2.5] * 3


def test_cells_that_no_camera_sees_are_taken_out():
    grid = rays.OccGridEstimator(BOX, 5)
    narrow = torch.tensor([[[100.0, 0, 5], [0, 100, 5], [0, 0, 1]]])
    pose = torch.eye(4)[None]
    pose[0, 2, 3] = -0.7
    grid.mark_invisible_cells(narrow, pose, 10, 10, near_plane=0.3, chunk=7)
    assert (grid.occs.view(5, 5, 5) == 0).nonzero().tolist() == [[2, 2, z] for z in (2, 3, 4)]
    assert (grid.occs == -1).sum() == 122


def quantiles(edges, cdfs, n):
    parts = cdfs[0] + (torch.arange(n) + 0.5) / n * (cdfs[-1] - cdfs[0])
    right = torch.searchsorted(cdfs, parts, right=True)
    share = (parts - cdfs[right - 1]) / (cdfs[right] - cdfs[right - 1])
    return edges[right - 1].lerp(edges[right], share)


@pytest.mark.parametrize("n", [1, 2, 16, 33, 100])
def test_resampling_inverts_the_cdf_in_every_layout(device, n):
    edges, cdfs = torch.rand(2, 2, 3, 21).cumsum(-1)
    cdfs[..., 5:9] = cdfs[..., 5:6]
    pairs = zip(edges.flatten(0, 1), cdfs.flatten(0, 1), strict=True)
    expected = torch.stack([quantiles(*pair, n) for pair in pairs])
    edges, cdfs = edges.to(device), cdfs.to(device)
    intervals, samples = rays.importance_sampling(rays.RayIntervals(edges), cdfs, n)
    assert_close(samples.vals, expected.view(2, 3, n), 1e-5)
    assert (intervals.vals[..., :-1] <= samples.vals).all()
    assert (samples.vals <= intervals.vals[..., 1:]).all()
    assert (intervals.vals >= edges[..., :1]).all() and (intervals.vals <= edges[..., -1:]).all()

    indices = torch.arange(6, device=device).repeat_interleave(21)
    packed = rays.RayIntervals(edges.flatten(), rays.pack_info(indices))
    same, _ = rays.importance_sampling(packed, cdfs.flatten(), n)
    assert_close(same.vals, intervals.vals.flatten(0, 1), 1e-6)
    counts = torch.tensor([n, 0, 3, n, 0, 0], device=device)
    ragged, points = rays.importance_sampling(packed, cdfs.flatten(), counts)
    assert points.packed_info[:, 1].tolist() == counts.tolist()
    assert_close(ragged.vals[ragged.is_left][-n:], intervals.vals[1, 0, :-1], 1e-5)
    assert_close(ragged.vals[ragged.is_right][:n], intervals.vals[0, 0, 1:], 1e-5)


def test_stratified_samples_share_one_offset_a_ray(device):
    edges = torch.tensor([0.0, 4.0], device=device).repeat(200, 1)
    _, samples = rays.importance_sampling(rays.RayIntervals(edges), edges, 4, stratified=True)
    offsets = samples.vals - torch.arange(4, device=device)
    assert_close(offsets, offsets[:, :1].expand(-1, 4), 1e-5)
    assert 0 <= offsets.min() < 0.1 and 0.9 < offsets.max() <= 1


def test_searching_packed_keys():
    keys = rays.RayIntervals(torch.tensor([0.0, 1, 0, 1, 2]), torch.tensor([[0, 2], [2, 3]]))
    queries = rays.RayIntervals(torch.tensor([0.5, -1, 1, 2.5]), torch.tensor([[0, 1], [1, 3]]))
    assert [x.tolist() for x in rays.searchsorted(keys, queries)] == [[0, 2, 3, 3], [1, 2, 4, 4]]
    rows = rays.RayIntervals(torch.tensor([[0.0, 1, 2]] * 2))
    assert [x.tolist() for x in rays.searchsorted(rows, queries)] == [[0, 0, 1, 1], [1, 0, 2, 2]]


def test_proposals_learn_where_the_matter_is(device):
    def wall(starts, ends, centre):
        return 0.01 + 6 * torch.exp(-4 * ((starts + ends) / 2 - centre) ** 2)

    def proposal(starts, ends):
        sigmas = wall(starts, ends, centre)
        sigmas[..., -1] = torch.inf  # an opaque background
        return sigmas

    centre = torch.tensor(3.6, device=device, requires_grad=True)
    optimizer = torch.optim.Adam([centre], 0.05)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
    estimator, losses = rays.PropNetEstimator(optimizer, scheduler).to(device), []
    for _ in range(30):
        starts, ends = estimator.sampling([proposal], [32], 24, 4, 1.0, 6.0, "uniform", True, True)
        trans, _ = rays.render_transmittance_from_density(starts, ends, wall(starts, ends, 3.0))
        losses.append(estimator.update_every_n_steps(trans, requires_grad=True))
    assert losses[-1] < losses[0] / 10 and abs(centre.item() - 3) < 0.3
    assert estimator.update_every_n_steps(trans) == 0 and scheduler.last_epoch == 31
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        estimator.update_every_n_steps(trans, requires_grad=True)


def test_no_rays_have_no_proposal_loss():
    estimator = rays.PropNetEstimator()
    starts, _ = estimator.sampling([torch.add], [4], 3, 0, 1.0, 2.0, requires_grad=True)
    assert estimator.compute_loss(starts) == 0


def test_proposals_train_ever_more_rarely():
    is_due = rays.get_proposal_requires_grad_fn(target=3, num_steps=10)
    assert [step for step in range(24) if is_due(step)] == [1, 2, 3, 5, 8, 12, 16, 20]


@pytest.mark.parametrize("seed", [0, 2**63 + 5])
def test_stratified_offsets_are_those_of_torch_rand(device, seed):
    """So a captured step, which has to call it, draws what an eager one does."""
    edges = torch.tensor([0.0, 1.0], device=device).repeat(2**14, 1)
    torch.manual_seed(seed)
    got = [rays.importance_sampling(rays.RayIntervals(edges), edges, 1, True)[1] for _ in range(2)]
    torch.manual_seed(seed)
    for samples in got:
        torch.testing.assert_close(samples.vals[:, 0], torch.rand(2**14, device=device))


def test_philox_gives_its_published_value():
    assert philox(0, 0, 1, "cpu").item() == pytest.approx(0x6627E8D5 / 2**32)
