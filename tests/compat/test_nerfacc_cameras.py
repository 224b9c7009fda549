"""`nerfacc.cameras`, which must undo OpenCV's formulas."""

import pytest
import torch
from torch.nn.functional import pad

from tiny_dpcpp_nn._compat.nerfacc_cameras import (
    opencv_lens_undistortion,
    opencv_lens_undistortion_fisheye,
)


def distorted(uv, params):
    k1, k2, p1, p2, k3, k4, k5, k6 = pad(params, (0, 8 - params.shape[-1])).unbind(-1)
    (x, y), r2 = uv.unbind(-1), uv.square().sum(-1)
    radial = (1 + k1 * r2 + k2 * r2**2 + k3 * r2**3) / (1 + k4 * r2 + k5 * r2**2 + k6 * r2**3)
    shift_x, shift_y = (
        2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        p1 * (r2 + 2 * y * y) + 2 * p2 * x * y,
    )
    return torch.stack([x * radial + shift_x, y * radial + shift_y], -1)


def through_a_fisheye(uv, params):
    radius = uv.norm(dim=-1, keepdim=True)
    angle = radius.atan()
    factor = 1 + (params * angle ** torch.tensor([2, 4, 6, 8])).sum(-1, keepdim=True)
    return uv * angle * factor / radius


@pytest.mark.parametrize("rows", [(), (5, 1), (5, 30)], ids=str)
@pytest.mark.parametrize("n", [0, 1, 2, 4, 5, 8, "fisheye"])
def test_points_return_to_where_they_were(backend, n, rows):
    uv, params = torch.rand(5, 30, 2) * 1.4 - 0.7, torch.rand(*rows, 4 if n == "fisheye" else n)
    params = params * 0.06 - 0.03
    distort, undistort = distorted, opencv_lens_undistortion
    if n == "fisheye":
        distort, undistort = through_a_fisheye, opencv_lens_undistortion_fisheye
    found = undistort(distort(uv, params).to(backend.device), params.to(backend.device))
    torch.testing.assert_close(found.cpu(), uv, atol=1e-5, rtol=0)


def test_a_point_that_the_lens_cannot_show_is_nan():
    found = opencv_lens_undistortion(torch.tensor([[0.0, 0], [0, 5]]), torch.tensor([-0.3]))
    assert found[0].tolist() == [0, 0]
    assert found[1].isnan().all()
    sideways = torch.tensor([[1.5, 0], [1.7, 0]])  # radians from the axis
    found = opencv_lens_undistortion_fisheye(sideways, torch.zeros(4).expand(2, 4))
    assert found[0, 0].item() == pytest.approx(sideways[0, 0].tan().item(), 1e-4)
    assert found[1].isnan().all()


def test_other_shapes_are_refused():
    with pytest.raises(ValueError, match="params must end in"):
        opencv_lens_undistortion(torch.ones(2), torch.ones(3))
    with pytest.raises(ValueError, match="uv must have shape"):
        opencv_lens_undistortion_fisheye(torch.ones(3), torch.ones(4))
