"""Both ways of sampling, and compositing, on device xpu."""

import pytest
import torch

from tiny_dpcpp_nn import rays

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # such as that of a fallback


def render_fog(t_starts, t_ends, *where):
    """Opacities of a fog of density 2, and their sum's derivative by that density."""
    density = torch.tensor(2.0, device="xpu", requires_grad=True)

    def field(starts, *_):
        return starts.new_ones(*starts.shape, 3).half(), density.expand(starts.shape)

    _, opacities, _, extras = rays.rendering(t_starts, t_ends, *where, rgb_sigma_fn=field)
    (slope,) = torch.autograd.grad(opacities.sum(), density)
    return opacities.flatten().tolist(), slope.item(), extras


def test_marching_through_a_unit_box():
    grid = rays.OccGridEstimator([0, 0, 0, 1, 1, 1], resolution=4).to("xpu")
    grid.update_every_n_steps(0, lambda x: torch.ones_like(x[:, :1]))
    origins = torch.tensor([[-1.0, 0.4, 0.6], [-1, 2, 2]], device="xpu")
    directions = torch.tensor([[1.0, 0, 0]] * 2, device="xpu")
    indices, *steps = grid.sampling(origins, directions, render_step_size=1 / 32)
    opacities, slope, _ = render_fog(*steps, indices, 2)
    assert [*opacities, slope] == pytest.approx([1 - torch.e**-2, 0, torch.e**-2], rel=1e-4)


def test_nothing_rests_on_nonzero_and_an_overflow_is_told_of(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "nonzero", pytest.fail)
    grid = rays.OccGridEstimator([0, 0, 0, 1, 1, 1], resolution=4).to("xpu")
    for step in (0, 512):
        grid.update_every_n_steps(step, lambda x: torch.ones_like(x[:, :1]))
    lines = torch.tensor([[-0.9, 0.4, 0.6, 1, 0, 0]] * 2, device="xpu")
    options = {"sigma_fn": lambda starts, *_: 1 + 0 * starts, "render_step_size": 1 / 8}
    assert grid.sampling(*lines.split(3, 1), **options)[0].tolist() == [0] * 8 + [1] * 8
    with pytest.warns(RuntimeWarning, match="16 samples did not fit"):
        assert grid.sampling(*lines.split(3, 1), **options, capacity=12)[0].tolist() == [0] * 12
        torch.xpu.synchronize()
        grid.update_every_n_steps(1, pytest.fail)
    _, opacities, _ = rays.CubeSampler(20).render(
        lines, grid.binaries[0], lambda at: (torch.ones_like(at.lengths), at.positions)
    )
    assert opacities.tolist() == pytest.approx([1 - torch.e**-0.95] * 2, rel=1e-4)


def test_pictures_on_the_host_give_batches_on_the_device(monkeypatch):
    sizes, images = torch.tensor([[8, 6]]), torch.randint(256, (1, 6, 8, 4), dtype=torch.uint8)
    cameras = rays.Cameras(torch.eye(4)[None, :3], sizes, sizes * 1.0, sizes / 2).to("xpu")
    expected = rays.PixelPool(cameras, images).draw(50, seed=3)
    monkeypatch.setattr(rays._pixels, "_room_on", lambda _: 100)
    with pytest.warns(RuntimeWarning, match="stay on the host"):
        pool = rays.PixelPool(cameras, images)
    assert pool.is_on_host
    for got, values in zip(pool.draw(50, seed=3)[:6], expected, strict=False):
        assert got.is_xpu and torch.allclose(got.cpu(), values.cpu())


def test_proposals_keep_the_range():
    estimator = rays.PropNetEstimator().to("xpu")
    proposals = [lambda starts, ends: torch.full_like(starts, 1e-3)]
    steps = estimator.sampling(proposals, [16], 8, 3, 1.0, 2.0, "uniform", requires_grad=True)
    opacities, _, extras = render_fog(*steps)
    lengths = (steps[1] - steps[0]).sum(1)
    assert opacities == pytest.approx((1 - (-2 * lengths).exp()).tolist(), rel=1e-4)
    assert 1 <= steps[0].min() < steps[1].max() <= 2
    assert estimator.compute_loss(extras["trans"]).isfinite()
