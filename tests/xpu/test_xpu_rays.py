"""The ray calls on device xpu, where each kernel is checked before its first use."""

import pytest
import torch

from tiny_dpcpp_nn import rays
from tiny_dpcpp_nn._backends.operation import backend_for

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # such as that of a fallback


def test_a_ball_is_found_and_rendered():
    grid = rays.OccGridEstimator([-1, -1, -1, 1, 1, 1], 16).to("xpu")
    grid.mark_invisible_cells(torch.eye(3)[None], torch.eye(4)[None], 9, 9)
    grid.occs.zero_()
    for step in (0, 256):
        grid.update_every_n_steps(step, lambda x: (x.norm(dim=1) < 0.5).half())
    origins = torch.tensor([[-3.0, 0, 0], [-3, 0.9, 0]], device="xpu")
    directions = torch.tensor([[1.0, 0, 0]] * 2, device="xpu")
    indices, starts, ends = grid.sampling(
        origins, directions, lambda t, *_: torch.ones_like(t), alpha_thre=1e-4, stratified=True
    )
    sigmas = torch.ones_like(starts, dtype=torch.float16).requires_grad_()
    rgbs = torch.ones(len(starts), 3, device="xpu", dtype=torch.float16)
    found = rays.composite(starts, ends, sigmas, rgbs, ray_indices=indices, n_rays=2)
    assert backend_for(origins.device).name == "sycl"
    assert found.opacities[:, 0].tolist() == pytest.approx([0.64, 0], abs=0.08)
    (gradient,) = torch.autograd.grad(found.colours[0, 0], sigmas)
    assert gradient.float().mean().item() == pytest.approx(0.36e-3, rel=0.25)


def test_proposals_give_a_loss():
    height = torch.ones((), device="xpu", requires_grad=True)
    estimator = rays.PropNetEstimator().to("xpu")
    starts, ends = estimator.sampling(
        [lambda t, _: height * t], [16], 8, 3, 0.5, 4.0, requires_grad=True
    )
    trans, _ = rays.render_transmittance_from_density(starts, ends, torch.full_like(starts, 9))
    estimator.compute_loss(trans).backward()
    assert height.grad.item() < 0
