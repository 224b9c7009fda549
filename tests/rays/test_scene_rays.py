"""Cameras, pixel pools, the cube sampler and joined features, against formulas written here."""

import dataclasses
import math
from pathlib import Path

import pytest
import torch

from support import assert_close
from tiny_dpcpp_nn._reference.losses import LOSSES
from tiny_dpcpp_nn.rays import (
    Cameras,
    CubeSampler,
    Lens,
    PixelBatch,
    PixelPool,
    _pixels,
    accumulate_along_rays,
    composite,
    distortion,
    join_features,
    ray_loss,
)


def camera(size, focal, distortion=(0,) * 6, lens=Lens.PERSPECTIVE):
    size = torch.tensor([size])
    fields = [torch.eye(4)[None, :3], size, torch.tensor([[focal, 1.01 * focal]]), size / 2 + 3]
    return Cameras(*fields, torch.tensor([distortion]).float(), torch.tensor([lens]))


@pytest.mark.parametrize(
    ("lens", "focal", "distortion"),
    [
        (Lens.PERSPECTIVE, 640, (0.25, 0.25, 0, 0, 0, 0)),
        (Lens.PERSPECTIVE, 880, (-0.28, 0.10, 0, 0, 0, 0)),
        (Lens.PERSPECTIVE, 200, (0.5, 0.3, 0.2, 0.01, 0.02, 0)),
        (Lens.PERSPECTIVE, 1400, (-0.15, 0.05, 0.01, 0.004, -0.003, 0)),
        (Lens.FISHEYE, 500, (0.05, -0.01, 0.004, 0, 0, -0.0002)),
        (Lens.FISHEYE, 380, (0,) * 6),
    ],
)
def test_rays_project_back_within_a_tenth_of_a_pixel(any_backend, lens, focal, distortion):
    cameras, pixels = camera((1920, 1080), focal, distortion, lens), torch.arange(0, 2073600, 101)
    rays = cameras.to(any_backend.device).rays(0, pixels.to(any_backend.device))
    right, up, back = rays[:, 3:].cpu().double().T
    off_axis = right.hypot(up).atan2(-back)
    r = off_axis if lens == Lens.FISHEYE else off_axis.tan()
    x, y = r * right / right.hypot(up), -r * up / right.hypot(up)
    k1, k2, k3, p1, p2, k4 = distortion
    radial = 1 + k1 * r**2 + k2 * r**4 + k3 * r**6 + k4 * r**8
    u = x * radial + 2 * p1 * x * y + p2 * (r * r + 2 * x * x)
    v = y * radial + p1 * (r * r + 2 * y * y) + 2 * p2 * x * y
    seen = torch.stack([u, v], 1) * cameras.focals + cameras.centres
    assert (seen - torch.stack([pixels % 1920, pixels // 1920], 1) - 0.5).norm(dim=1).max() < 0.1


def test_pixels_are_drawn_evenly_from_outside_the_masks(any_backend):
    cameras = camera((8, 6), 10.0)[[0, 0, 0]].to(any_backend.device)
    numbers = torch.arange(3 * 48, dtype=torch.uint8).view(3, 6, 8, 1).repeat(1, 1, 1, 4)
    numbers[..., 3] = 255
    masks = [torch.rand(6, 8) < 0.5, torch.zeros(6, 8, dtype=torch.bool), None]
    pool = PixelPool(cameras, list(numbers), masks)
    batch = pool.draw(30_000, seed=5)
    drawn = (255 * batch.colours[:, 0]).round().long()
    torch.testing.assert_close(batch.rays, cameras.rays(drawn // 48, drawn % 48))
    is_usable = torch.cat([masks[0], masks[1], ~masks[1]]).flatten()
    counts, mean = drawn.cpu().bincount(minlength=144), 30_000 / is_usable.sum()
    assert torch.equal(counts > 0, is_usable)
    assert (counts[is_usable] - mean).abs().max() < 5 * mean.sqrt()
    noise = torch.column_stack([batch.offsets, batch.backgrounds, batch.colours[:, 0]]).cpu()
    assert (noise.T.corrcoef() - torch.eye(5)).abs().max() < 0.03
    assert torch.equal(pool.draw(9, seed=5).rays, batch.rays[:9])
    assert not torch.equal(pool.draw(9, seed=6).rays, batch.rays[:9])


LENSES = [
    (Lens.PERSPECTIVE, 40, (0,) * 6),
    (Lens.PERSPECTIVE, 40, (0.3, 0.1, 0.01, 0.004, -0.003, 0.02, 0.4, 0.05, 0.01)),
    (Lens.FISHEYE, 18, (0.05, -0.01, 0.004, 0, 0, -0.0002)),
    (Lens.EQUIRECTANGULAR, 12, (0,) * 6),
    (Lens.EQUAL_AREA, 20, (0,) * 6),
]


@pytest.mark.parametrize("lens", LENSES)
def test_projection_undoes_the_rays(any_backend, lens):
    cameras = camera((48, 24), *lens[1:], lens[0])
    cameras.poses[0] = torch.linalg.qr(torch.randn(4, 4))[0][:3] + 0.1 * torch.rand(3, 4)
    points = torch.rand(200, 2) * cameras.sizes
    rays = cameras.to(any_backend.device).rays(0, points.to(any_backend.device)).cpu()
    assert (cameras.project(0, rays[:, :3] + 2 * rays[:, 3:]) - points).abs().max() < 0.01
    behind = cameras.project(0, rays[:, :3] - rays[:, 3:])
    assert behind.isnan().all() or lens[0] != Lens.PERSPECTIVE


def test_the_rational_and_the_equal_area_lens(any_backend):
    point = torch.tensor([[27 + 40 * 0.5 * 1.075 / 1.1, 15]], device=any_backend.device)
    rational = camera((48, 24), 40.0, (0.3, 0, 0, 0, 0, 0, 0.4, 0, 0)).to(point.device)
    right, _, back = rational.rays(0, point)[0, 3:].tolist()
    assert -right / back == pytest.approx(0.5, abs=1e-5)
    panorama = camera((4, 8), 4.0, lens=Lens.EQUAL_AREA).to(point.device).view_rays(0)
    sines = [(7 - 0.5 - row) / 4.04 for row in range(8)]
    assert panorama[:, 0, 4].tolist() == pytest.approx([x * (x <= 1) for x in sines], abs=1e-6)


def test_cameras_follow_writes_to_their_tensors(any_backend):
    cameras = camera((8, 6), 4.0).to(any_backend.device)
    before = cameras.view_rays(0)
    for values in (cameras.poses, cameras.focals, cameras.distortions[:, 0]):
        values -= 0.2
        after, fresh = cameras.view_rays(0), cameras[[0]].view_rays(0)
        assert torch.equal(after, fresh) and not torch.equal(after, before)
        before = after


@pytest.mark.parametrize("name", ["poses", "focals", "distortions"])
@pytest.mark.parametrize("contracted", [False, True])
def test_gradients_reach_the_cameras(any_backend, name, contracted):
    """From the samples' positions, which keep their distances, against differences of the rays."""
    device, sampler = any_backend.device, CubeSampler(30, contracted)
    cameras = camera((8, 6), 9.0, (0.1, 0, 0, 0.01, 0, 0))[[0, 0, 0]].to(device)
    cameras.poses.add_(0.2 * torch.randn(3, 3, 4).to(device))
    leaf = getattr(cameras, name).requires_grad_()
    batch = PixelPool(cameras, torch.zeros(3, 6, 8, 4, dtype=torch.uint8)).draw(40, seed=1)
    samples = sampler.sample(batch.rays, leaf.new_ones(1, 1, 1).bool(), capacity=1300)
    slopes = torch.randn_like(samples.positions) * (samples.lengths > 0)[:, None]
    (gradient,) = torch.autograd.grad(samples.positions, leaf, slopes)

    rays = batch.rays.detach().requires_grad_()
    origins, directions = rays[samples.ray_indices].split(3, 1)
    positions = sampler.to_cube(origins + samples.distances[:, None] * directions)
    (d_rays,) = torch.autograd.grad(positions, rays, slopes)

    @torch.no_grad()
    def moved(change):
        other = dataclasses.replace(cameras, **{name: leaf + change})
        return (other.rays(batch.camera_indices, batch.pixel_indices) * d_rays).sum()

    change = gradient.sign() * torch.rand_like(leaf) / 100
    expected = (moved(change) - moved(-change)) / 2
    assert (gradient * change).sum().item() == pytest.approx(expected.item(), rel=0.01)


def varied_pool(device, dtype):
    cameras = camera((8, 6), 10.0)[[0, 0, 0]].to(device)
    generator = torch.Generator().manual_seed(0)
    images = (9 * torch.rand(3, 6, 8, 4, generator=generator)).to(dtype)
    images[..., 3] = 255 if dtype == torch.uint8 else 1
    depths = torch.rand(3, 6, 8, generator=generator) * torch.tensor([1, 0, 1])[:, None, None]
    masks = [depths[0] > 0.5, None, depths[2] > 2]
    return PixelPool(cameras, images, masks, [depths[0], None, depths[2]]), images, depths


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32])
def test_a_batch_says_where_its_pixels_came_from(any_backend, monkeypatch, dtype):
    pool, images, depths = varied_pool(any_backend.device, dtype)
    batch = pool.draw(500, seed=2**40 + 3)
    at = batch.camera_indices.cpu(), batch.pixel_indices.cpu()
    colours = images.flatten(1, 2)[at][:, :3].float() / (255 if dtype == torch.uint8 else 1)
    torch.testing.assert_close(batch.colours.cpu(), colours)
    assert torch.equal(batch.depths.cpu(), depths.flatten(1)[at]) and at[0].unique().tolist() == [
        0,
        1,
    ]

    monkeypatch.setattr(_pixels, "_PART_BYTES", 20 * 4 * dtype.itemsize)
    in_parts, _, _ = varied_pool(any_backend.device, dtype)
    assert max(len(part.depths) for part in in_parts._parts) == 20
    same = in_parts.draw(500, torch.tensor(2**40 + 3, device=any_backend.device))
    assert all(map(torch.equal, batch, same))


def test_pictures_that_do_not_fit_stay_on_the_host(any_backend, monkeypatch):
    expected = varied_pool(any_backend.device, torch.uint8)[0].draw(99, seed=1)
    monkeypatch.setattr(_pixels, "_room_on", lambda _: 100)
    with pytest.warns(RuntimeWarning, match="stay on the host"):
        pool, _, _ = varied_pool(any_backend.device, torch.uint8)
    assert pool.is_on_host == (any_backend.device.type != "cpu")
    torch.testing.assert_close(pool.draw(99, seed=1), expected)


def test_stored_cameras_pools_and_samples_load():
    stored = torch.load(Path(__file__).parents[1] / "stored" / "scene.pt", weights_only=False)
    batch = stored["pool"].draw(30, seed=7)
    torch.testing.assert_close(batch[:4], stored["batch"][:4])
    torch.testing.assert_close(stored["cameras"].rays(*batch[4:6]), batch.rays)
    samples = stored["sampler"].sample(batch.rays, torch.ones(1, 1, 1).bool())
    torch.testing.assert_close(samples, stored["samples"])
    assert stored["lens"] is Lens.FISHEYE


def test_pictures_and_masks_may_be_stacked():
    images = torch.full((2, 6, 8, 4), 255, dtype=torch.uint8)
    images[0, ..., :3] = 0
    pool = PixelPool(camera((8, 6), 10.0)[[0, 0]], images, images[..., 0] > 0)
    assert (pool.draw(50, seed=0).colours == 1).all()


@pytest.mark.parametrize(
    ("field", "values", "cause"),
    [
        ("focals", torch.zeros(1, 2), "focals must not be 0"),
        ("centres", torch.full((1, 2), math.nan), "centres must be finite"),
        ("sizes", torch.tensor([[8.0, 6]]), "sizes must hold integers"),
        ("lenses", [Lens.FISHEYE], "lenses must be a torch.Tensor"),
    ],
)
def test_cameras_that_can_make_no_rays_are_refused(field, values, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        dataclasses.replace(camera((8, 6), 10.0), **{field: values}).view_rays(0)


def test_mistakes_are_named():
    cameras, image = camera((8, 6), 10.0), torch.zeros(6, 8, 4, dtype=torch.uint8)
    with pytest.raises(ValueError, match=r"focals must have shape \[1, 2\]"):
        Cameras(cameras.poses, cameras.sizes, torch.ones(1), cameras.centres)
    with pytest.raises(ValueError, match=r"images\[0\] must be torch.uint8 of shape \[6, 8, 4\]"):
        PixelPool(cameras, [image.transpose(0, 1)])
    with pytest.raises(TypeError, match="a list or a slice"):
        cameras[0]
    with pytest.raises(ValueError, match="no pixel"):
        PixelPool(cameras, [image], [image[..., 0].bool()])
    with pytest.raises(ValueError, match="n_steps"):
        CubeSampler(0).sample(torch.ones(1, 6), torch.ones(1, 1, 1).bool())


def ball_density(positions):
    return 300.0 * ((positions - 0.5).norm(dim=1) < 0.2)


@pytest.fixture
def rays_and_cells(any_backend):
    towards = torch.nn.functional.normalize(torch.randn(200, 3), dim=1)
    rays = torch.cat([0.2 * torch.randn(200, 3) - 0.9 * towards, towards], 1)
    return rays.to(any_backend.device), (torch.rand(6, 7, 8) < 0.7).to(any_backend.device)


@pytest.mark.parametrize("contracted", [False, True])
def test_a_capacity_pads_the_samples_or_drops_whole_rays(rays_and_cells, contracted):
    sampler = CubeSampler(100, contracted)
    exact = sampler.sample(*rays_and_cells, density_fn=ball_density)
    n, counts = len(exact.lengths), exact.packed_info[:, 1]
    assert n == counts.sum() < len(sampler.sample(*rays_and_cells).lengths)
    for capacity in (n + 77, n // 2):
        got = sampler.sample(
            *rays_and_cells,
            density_fn=ball_density,
            capacity=capacity,
            density_capacity=20_000,
            may_drop=True,
        )
        assert len(got.lengths) == capacity and not got.lengths[n:].any()
        assert torch.equal(got.positions[:n], exact.positions[:capacity])
        assert torch.equal(got.packed_info[:, 1], counts * (counts.cumsum(0) <= capacity))


@pytest.mark.parametrize("contracted", [False, True])
def test_rendering_ends_rays_early_with_the_same_colours(rays_and_cells, contracted):
    sampler, n_evaluated = CubeSampler(100, contracted), []

    def field(samples):
        n_evaluated.append(int(samples.lengths.count_nonzero()))
        return ball_density(samples.positions), samples.positions

    colours, opacities, _ = sampler.render(*rays_and_cells, field, samples_at_once=1000)
    every = sampler.sample(*rays_and_cells)
    assert sum(n_evaluated) < 0.7 * len(every.lengths)
    for i, (start, count) in enumerate(every.packed_info[:20].tolist()):
        positions, lengths = (x[start : start + count] for x in every[:2])
        depths = ball_density(positions) * lengths
        weights = (depths - depths.cumsum(0)).exp() * (1 - (-depths).exp())
        torch.testing.assert_close(colours[i], weights @ positions, atol=0.01, rtol=0)
        torch.testing.assert_close(opacities[i], weights.sum(), atol=0.01, rtol=0)


@pytest.mark.parametrize("contracted", [False, True])
def test_rays_that_are_no_rays_get_no_samples(any_backend, contracted):
    rays = torch.tensor([[0.0] * 6, [math.nan, 0, 0, 1, 0, 0], [0, 0, 0, math.inf, 0, 0]])
    cells, sampler = (
        torch.ones(2, 2, 2, device=any_backend.device).bool(),
        CubeSampler(40, contracted),
    )
    for some in (rays.to(cells.device), rays[:0].to(cells.device)):
        assert not len(sampler.sample(some, cells, density_fn=ball_density).lengths)
        assert not sampler.sample(some, cells, capacity=5).lengths.any()
        assert not sampler.render(some, cells, None)[1].any()


def test_joined_features_and_their_gradients(any_backend):
    def leaves():
        torch.manual_seed(1)
        return [torch.randn(x).to(any_backend.device).requires_grad_() for x in ((50, 16), (7, 4))]

    def loss(densities, joined):
        return densities.sin().sum() + joined.cumsum(1).square().mean()

    indices = torch.randint(7, (50,), device=any_backend.device)
    distances = 2 * torch.rand(50, device=any_backend.device)
    ours, theirs = leaves(), leaves()
    got = loss(*join_features(*ours, indices, distances))
    expected = loss(theirs[0][:, 0].exp(), torch.cat([theirs[0], theirs[1][indices]], 1))
    torch.testing.assert_close(got, expected)
    (got + expected).backward()
    damping = distances.square().clamp(max=1)[:, None]
    torch.testing.assert_close(ours[0].grad, damping * theirs[0].grad, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(ours[1].grad, theirs[1].grad)


@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("capacity", [2000, 20_000])
def test_ray_loss_is_compositing_and_its_losses(rays_and_cells, contracted, capacity):
    rays, cells = rays_and_cells
    samples = CubeSampler(70, contracted).sample(rays, cells, capacity=capacity, may_drop=True)
    batch = PixelBatch(rays, None, *torch.rand(2, len(rays), 3, device=rays.device))
    densities = (3 * torch.randn_like(samples.lengths)).exp().requires_grad_()
    colours = torch.rand_like(samples.positions).requires_grad_()
    steps, places = (0 * samples.lengths, samples.lengths), (samples.fractions,) * 2
    for name in ("L2", "Huber", "RelativeL2Luminance"):
        seen = composite(
            *steps, densities, colours, samples.packed_info, background=batch.backgrounds
        )
        spreads = distortion(seen.weights, *places, packed_info=samples.packed_info)
        expected = LOSSES[name](seen.colours, batch.colours) + 0.3 * spreads.mean()
        slopes = torch.autograd.grad(expected, [densities, colours])
        shares, d_densities, d_colours = ray_loss(samples, densities, colours, batch, name, 0.3)
        torch.testing.assert_close(shares.sum(), expected)
        assert_close(d_densities * densities, slopes[0] * densities, 1e-3)
        assert_close(d_colours, slopes[1], 1e-4)


def test_ray_loss_with_exposures_depths_and_penalties(rays_and_cells):
    rays, cells = rays_and_cells
    samples = CubeSampler(70, True, sky=False).sample(rays, cells, capacity=20_000)
    assert samples.lengths.max() < 1
    backgrounds, targets, gains = torch.rand(3, len(rays), 3, device=rays.device)
    targets[::2], depths = 1, (3 * targets[:, 0] - 1).clamp(min=0)
    batch = PixelBatch(rays, None, backgrounds, targets, depths=depths)
    leaves = [
        x.requires_grad_()
        for x in (9 * torch.rand_like(samples.lengths), samples.positions + 0, 4 * gains)
    ]
    penalties, where = torch.randn_like(samples.lengths), {"packed_info": samples.packed_info}

    found = composite(0 * samples.lengths, samples.lengths, *leaves[:2], **where)
    seen = leaves[2] * found.colours + (1 - found.opacities) * backgrounds
    known, t = depths[samples.ray_indices], samples.distances
    misses = (t - known).abs() / t.maximum(known).clamp(min=1e-9)
    missed = accumulate_along_rays(found.weights * misses, **where) + 1 - found.opacities
    errors = (seen - targets) * ((seen <= 1) | (targets < 1))
    assert not errors.all()
    expected = errors.square().mean() + 0.7 * (missed[:, 0] * (depths > 0)).mean()
    expected += (found.weights * penalties).sum() / len(rays)
    weights = 0, torch.tensor(0.7, device=rays.device)
    shares, *gradients = ray_loss(samples, *leaves[:2], batch, "L2", *weights, leaves[2], penalties)
    assert_close(shares.sum(), expected, 1e-5)
    for got, slope in zip(gradients, torch.autograd.grad(expected, leaves), strict=True):
        assert_close(got, slope, 1e-4)


@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
def test_a_compiled_step_refines_poses(backend):
    pool, _, _ = varied_pool(backend.device, torch.uint8)
    poses = pool.cameras.poses.clone().requires_grad_()
    cells, sampler = poses.new_ones(2, 2, 2).bool(), CubeSampler(20, True)

    def loss(seed):
        batch = pool.draw(30, seed, poses=1.1 * poses)
        samples = sampler.sample(batch.rays, cells, batch.offsets, capacity=700)
        densities, joined = join_features(samples.positions, batch.rays, samples.ray_indices)
        steps = 0 * samples.lengths, samples.lengths
        return composite(*steps, densities, joined[:, 2:5], samples.packed_info).colours.sum()

    torch.compiler.reset()
    options = {"mode": "reduce-overhead"} if backend.name == "cuda" else {"backend": "aot_eager"}
    compiled = torch.compile(loss, **options)
    for seed in torch.arange(4, device=backend.device):
        torch.compiler.cudagraph_mark_step_begin()
        assert_close(*[torch.autograd.grad(f(seed), poses)[0] for f in (compiled, loss)], 1e-4)
