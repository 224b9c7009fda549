"""`nerfacc.cameras` of 0.5: removes lens distortion from points, with the lenses of `rays`.

Points are `[..., 2]`, in focal lengths from the optical axis, and coefficients are `[N]` or
broadcast against them. A point that the lens cannot show becomes NaN. `eps` and `iters` are not
needed, since the kernel iterates to the precision of float32. Nothing is differentiable.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..rays import Cameras, Lens

__all__ = ["opencv_lens_undistortion", "opencv_lens_undistortion_fisheye"]

_FOCAL = 1024.0  # `Cameras` judges its result in pixels


@torch.no_grad()
def _undistort(uv: Tensor, params: Tensor, columns: list[int], lens: Lens) -> Tensor:
    """`columns` says where in a row of `Cameras.distortions` each coefficient goes."""
    if uv.shape[-1:] != (2,):
        raise ValueError(f"uv must have shape [..., 2], but has {list(uv.shape)}")
    if not (uv.numel() and columns):
        return uv.detach()
    params = params[tuple(slice(None if stride else 1) for stride in params.stride()[:-1])]
    rows, which = params.reshape(-1, len(columns)).float().cpu().unique(dim=0, return_inverse=True)
    which = which.view(params.shape[:-1]).to(uv.device).expand(uv.shape[:-1])
    n = len(rows)
    distortions = rows.new_zeros(n, 9)
    distortions[:, columns] = rows
    along_z = pad(rows.new_tensor([1, -1, -1]).diag(), (0, 1)).repeat(n, 1, 1)
    sizes, centres = rows.new_ones(n, 2).long(), rows.new_zeros(n, 2)
    cameras = Cameras(along_z, sizes, centres + _FOCAL, centres, distortions, sizes[:, 0] * lens)
    directions = cameras.to(uv.device).rays(which.flatten(), uv.reshape(-1, 2).float() * _FOCAL)
    ahead = directions[:, 5:].where(directions[:, 5:] > 0, torch.nan)  # a fisheye sees behind it
    return (directions[:, 3:5] / ahead).view(uv.shape).to(uv.dtype)


def opencv_lens_undistortion(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """`params` has the first 0, 1, 2, 4, 5 or 8 of OpenCV's k1, k2, p1, p2, k3, k4, k5 and k6."""
    if params.shape[-1:] not in ((0,), (1,), (2,), (4,), (5,), (8,)):
        raise ValueError(f"params must end in 0, 1, 2, 4, 5 or 8, but has {list(params.shape)}")
    return _undistort(uv, params, [0, 1, 3, 4, 2, 6, 7, 8][: params.shape[-1]], Lens.PERSPECTIVE)


def opencv_lens_undistortion_fisheye(
    uv: Tensor, params: Tensor, eps: float = 1e-6, iters: int = 10
) -> Tensor:
    """`params` has k1 to k4 of OpenCV's fisheye."""
    if params.shape[-1:] != (4,):
        raise ValueError(f"params must have shape [..., 4], but has {list(params.shape)}")
    return _undistort(uv, params, [0, 1, 2, 5], Lens.FISHEYE)
