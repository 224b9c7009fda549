"""Rays through pixels, and random pixels, in plain torch. kernels/scene/ has the same natively."""

import enum

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .rays.packing import widened

TOLERANCE = 0.05  # pixels
_WORD = 2**32 - 1


class Lens(enum.IntEnum):
    PERSPECTIVE = 0
    FISHEYE = 1
    EQUIRECTANGULAR = 2


def _radial(r2: Tensor, distortions: Tensor) -> tuple[Tensor, Tensor]:
    """The factor, and its derivative by r^2."""
    k1, k2, k3, _, _, k4 = distortions.unbind(1)
    factor = 1 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))
    return factor, k1 + r2 * (2 * k2 + r2 * (3 * k3 + r2 * 4 * k4))


def _undistort(seen: Tensor, distortions: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
    """Where points are, and how far from `seen` the lens shows them."""
    radius = seen.norm(dim=1)
    low, high = torch.zeros_like(reach), reach
    for _ in range(32):
        r = (low + high) / 2
        is_beyond = r * _radial(r * r, distortions)[0] > radius
        low, high = low.where(is_beyond, r), r.where(is_beyond, high)
    x, y = (normalize(seen, dim=1) * low[:, None]).unbind(1)
    p1, p2 = distortions[:, 3], distortions[:, 4]
    for _ in range(6):
        point, r2 = torch.stack([x, y], 1), x * x + y * y
        factor, slope = _radial(r2, distortions)
        ex = x * factor + 2 * p1 * x * y + p2 * (r2 + 2 * x * x) - seen[:, 0]
        ey = y * factor + 2 * p2 * x * y + p1 * (r2 + 2 * y * y) - seen[:, 1]
        xx = factor + 2 * x * x * slope + 2 * p1 * y + 6 * p2 * x
        yy = factor + 2 * y * y * slope + 2 * p2 * x + 6 * p1 * y
        xy = 2 * (x * y * slope + p1 * x + p2 * y)
        determinant = xx * yy - xy * xy
        x, y = x - (yy * ex - xy * ey) / determinant, y - (xx * ey - xy * ex) / determinant
    return point, torch.stack([ex, ey], 1)


def _last_start(starts: Tensor, values: Tensor) -> Tensor:
    return (torch.searchsorted(starts, values.contiguous(), right=True) - 1).clamp(min=0)


def camera_rays(cameras: Tensor, first_pixels: Tensor, pixels: Tensor) -> Tensor:
    camera = _last_start(first_pixels, pixels)
    pose, focal, centre, distortions, rest = cameras[camera].split([12, 2, 2, 6, 3], 1)
    lens, reach, width = rest.unbind(1)
    pixels, width = pixels - first_pixels[camera], width.long().clamp(min=1)
    seen = (torch.stack([pixels % width, pixels // width], 1) + 0.5 - centre) / focal
    point, error = _undistort(seen, distortions, reach) if distortions.any() else (seen, 0 * seen)
    radius = point.norm(dim=1, keepdim=True)
    is_seen = ((error * focal).abs().sum(1) < TOLERANCE) & (radius[:, 0] <= reach)

    longitude, latitude = seen.split(1, 1)
    level = latitude.cos()
    by_lens = [
        [point, torch.ones_like(radius)],
        [normalize(point, dim=1) * radius.sin(), radius.cos()],
        [longitude.sin() * level, latitude.sin(), longitude.cos() * level],
    ]
    local = torch.stack([torch.cat(parts, 1) for parts in by_lens], 1)
    x, y, ahead = local[torch.arange(len(lens), device=lens.device), lens.long()].split(1, 1)
    right, up, back, origin = pose.unflatten(1, (3, 4)).unbind(2)
    direction = normalize(right * x - up * y - back * ahead, dim=1)
    is_seen |= lens == Lens.EQUIRECTANGULAR
    return torch.cat([origin, direction.where(is_seen[:, None], 0)], 1)


def _scramble(x: Tensor) -> Tensor:
    for _ in range(2):
        x = (x ^ x >> 16) * 0x45D9F3B & _WORD
    return x ^ x >> 16


def draw_pixels(
    cameras: Tensor,
    first_pixels: Tensor,
    rgba: Tensor,
    run_starts: Tensor,
    run_pixels: Tensor,
    n_usable: int,
    background: Tensor | None,
    n: int,
    seed: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    rows, draws = (torch.arange(size, device=rgba.device) for size in (n, 6))
    keys = _scramble(rows ^ _scramble(rows.new_tensor(seed & _WORD))) ^ (seed >> 32 & _WORD)
    bits = _scramble(keys[:, None] + draws * 0x3779B9B1 & _WORD)
    uniform = (bits >> 8) / 2**24
    usable = (bits[:, 0] >> 1 << 32 | bits[:, 1]) % n_usable
    run = _last_start(run_starts, usable)
    pixels = run_pixels[run] + usable - run_starts[run]
    behind = uniform[:, 3:] if background is None else widened(background).expand(n, 3)
    colour, alpha = (rgba[pixels] / 255).split(3, 1)
    rays = camera_rays(cameras, first_pixels, pixels)
    return rays, uniform[:, 2], behind, colour * alpha + behind * (1 - alpha)
