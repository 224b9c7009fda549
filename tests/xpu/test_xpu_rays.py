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


def test_proposals_keep_the_range():
    estimator = rays.PropNetEstimator().to("xpu")
    proposals = [lambda starts, ends: torch.full_like(starts, 1e-3)]
    steps = estimator.sampling(proposals, [16], 8, 3, 1.0, 2.0, "uniform", requires_grad=True)
    opacities, _, extras = render_fog(*steps)
    lengths = (steps[1] - steps[0]).sum(1)
    assert opacities == pytest.approx((1 - (-2 * lengths).exp()).tolist(), rel=1e-4)
    assert 1 <= steps[0].min() < steps[1].max() <= 2
    assert estimator.compute_loss(extras["trans"]).isfinite()
