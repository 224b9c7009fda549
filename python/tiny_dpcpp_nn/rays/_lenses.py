"""Lens models in plain torch. kernels/scene/lens.h has the same natively."""

import enum
import functools
import math

import torch
from numpy.polynomial import Polynomial
from torch import Tensor
from torch.nn.functional import pad

_TOLERANCE = 0.05  # pixels
_WIDEST_PERSPECTIVE = 1000.0  # the tangent of 89.94 degrees


class Lens(enum.IntEnum):
    PERSPECTIVE = 0
    FISHEYE = 1
    EQUIRECTANGULAR = 2
    EQUAL_AREA = 3


@functools.lru_cache(maxsize=16)
def max_radius(lens: Lens, *distortions: float) -> float:
    """The undistorted radius at which the distorted one stops growing."""
    k1, k2, k3, _, _, k4, *rational = distortions
    # In powers of the radius's square.
    above, below, square = (
        Polynomial([1, k1, k2, k3, k4]),
        Polynomial([1, *rational]),
        Polynomial([0, 1]),
    )
    slope = above * below + 2 * square * (above.deriv() * below - above * below.deriv())
    roots = [*slope.trim().roots(), *below.trim().roots()]
    folds = [math.sqrt(root.real) for root in roots if root.imag == 0 and root.real > 0]
    return min([math.pi if lens == Lens.FISHEYE else _WIDEST_PERSPECTIVE, *folds])


def _radial(r2: Tensor, distortions: Tensor) -> tuple[Tensor, Tensor]:
    """The factor, and its derivative by r^2."""
    k1, k2, k3, _, _, k4, d1, d2, d3 = distortions.unbind(-1)
    below = 1 + r2 * (d1 + r2 * (d2 + r2 * d3))
    factor = (1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))) / below
    slope = k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * 4 * k4))
    return factor, (slope - factor * (d1 + r2 * (2 * d2 + r2 * 3 * d3))) / below


def _distort(point: Tensor, distortions: Tensor) -> Tensor:
    (x, y), p1, p2 = point.unbind(-1), distortions[..., 3], distortions[..., 4]
    r2 = x * x + y * y
    shifts = [2 * p1 * x * y + p2 * (r2 + 2 * x * x), 2 * p2 * x * y + p1 * (r2 + 2 * y * y)]
    return point * _radial(r2, distortions)[0][..., None] + torch.stack(shifts, -1)


def _newton_step(point: Tensor, seen: Tensor, distortions: Tensor) -> tuple[Tensor, Tensor]:
    """A better point, and how far from `seen` the lens shows the given one."""
    (x, y), p1, p2 = point.unbind(1), distortions[:, 3], distortions[:, 4]
    factor, slope = _radial(x * x + y * y, distortions)
    error = _distort(point, distortions) - seen
    ex, ey = error.unbind(1)
    xx = factor + 2 * x * x * slope + 2 * p1 * y + 6 * p2 * x
    yy = factor + 2 * y * y * slope + 2 * p2 * x + 6 * p1 * y
    xy = 2 * (x * y * slope + p1 * x + p2 * y)
    step = torch.stack([yy * ex - xy * ey, xx * ey - xy * ex], 1) / (xx * yy - xy * xy)[:, None]
    return point - step, error


def _undistort(
    seen: Tensor, distortions: Tensor, max_radii: Tensor, focals: Tensor
) -> tuple[Tensor, Tensor]:
    """Where points are, and whether the lens shows anything there."""
    target, terms = seen.detach(), distortions.detach()
    radius, low, high = target.norm(dim=1), torch.zeros_like(max_radii), max_radii
    for _ in range(32):
        r = (low + high) / 2
        is_beyond = r * _radial(r * r, terms)[0] > radius
        low, high = low.where(is_beyond, r), r.where(is_beyond, high)
    point = target * (low / radius.clamp(min=1e-12))[:, None]
    for _ in range(6):
        point, error = _newton_step(point, target, terms)
    is_seen = ((error * focals).abs().sum(1) < _TOLERANCE) & (point.norm(dim=1) <= max_radii)
    # A last step from the solution carries its derivatives.
    return _newton_step(point.where(is_seen[:, None], 0), seen, distortions)[0], is_seen


def look(
    seen: Tensor, lenses: Tensor, distortions: Tensor | None, max_radii: Tensor, focals: Tensor
) -> tuple[Tensor, Tensor]:
    """Directions in the cameras' frames, and whether anything is seen in them.

    `seen` are points of the pictures, from their centres and over their focal lengths.
    """
    point, is_seen = seen, seen.norm(dim=1) <= max_radii
    if distortions is not None:
        distortions = pad(distortions, (0, 9 - distortions.shape[1]))
        point, is_seen = _undistort(seen, distortions, max_radii, focals)
    angle = point.square().sum(1, keepdim=True).clamp(min=1e-24).sqrt()
    longitude, height = seen.split(1, 1)

    def panorama(sine: Tensor, cosine: Tensor) -> list[Tensor]:
        return [longitude.sin() * cosine, sine, longitude.cos() * cosine]

    by_lens = [
        [point, torch.ones_like(angle)],
        [point * (angle.sin() / angle), angle.cos()],
        panorama(height.sin(), height.cos()),
        panorama(height, (1 - height * height).clamp(min=1e-24).sqrt()),
    ]
    choices = torch.stack([torch.cat(parts, 1) for parts in by_lens], 1)
    x, y, ahead = choices[torch.arange(len(lenses), device=lenses.device), lenses].unbind(1)
    is_seen = is_seen.where(lenses != Lens.EQUAL_AREA, height[:, 0].abs() <= 1)
    return torch.stack([x, -y, -ahead], 1), is_seen | (lenses == Lens.EQUIRECTANGULAR)


def show(local: Tensor, lens: Lens, distortions: list[float]) -> Tensor:
    """The inverse of `look` for one lens, with NaN for a direction that it does not show."""
    x, y, ahead = local[..., 0], -local[..., 1], -local[..., 2]
    if lens in (Lens.EQUIRECTANGULAR, Lens.EQUAL_AREA):
        latitude = y.atan2(x.hypot(ahead))
        height = latitude if lens == Lens.EQUIRECTANGULAR else latitude.sin()
        return torch.stack([x.atan2(ahead), height], -1)
    aside = x.hypot(y)
    if lens == Lens.FISHEYE:
        scale = aside.atan2(ahead) / aside.where((aside > 0) | (ahead <= 0), 1)
    else:
        scale = 1 / ahead.where(ahead > 0, math.nan)
    scale = scale.where(aside * scale <= max_radius(lens, *distortions), math.nan)
    point = torch.stack([x * scale, y * scale], -1)
    if not any(distortions):
        return point
    return _distort(point, pad(point.new_tensor(distortions), (0, 9 - len(distortions))))
