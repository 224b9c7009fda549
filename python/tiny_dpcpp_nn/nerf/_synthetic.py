"""The built-in scene: textured solids on a chequered plinth, ray-traced with shadows and gloss."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch.nn.functional import normalize

from .._files.images import to_bytes
from ..rays import Cameras
from ._layout import look_at_origin
from ._scene import Views

SIDE = 160
N_TRAIN_VIEWS = 64
FIELD_OF_VIEW = 0.69
CAMERA_DISTANCE = 3.2
SUBPIXELS = 2
LIGHT = (0.48, -0.36, 0.8)
FLOOR = -0.4

Vector = tuple[float, float, float]
Pattern = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Solid:
    """A box whose first `n_round` axes are rounded: 0 for a box, 2 a cylinder, 3 a sphere."""

    n_round: int
    centre: Vector
    half_size: Vector
    colours: tuple[Vector, Vector]
    pattern: Pattern  # of a point in [-1, 1]^3; its sign picks the colour
    gloss: float = 0

    def local(self, points: torch.Tensor) -> torch.Tensor:
        return (points - _column(self.centre, points)) / _column(self.half_size, points)

    def distance(self, origins: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
        """To the surface, along rays given as [3, n]. Infinite for a miss."""
        o, d, n = self.local(origins), directions / _column(self.half_size, origins), self.n_round
        middles, halves = list(-o[n:] / d[n:]), list(1 / d[n:].abs())
        if n:
            a, b, c = (d[:n] * d[:n]).sum(0), (o[:n] * d[:n]).sum(0), (o[:n] * o[:n]).sum(0) - 1
            middles.append(-b / a)
            halves.append((b * b - a * c).sqrt() / a)  # NaN for a miss
        middle, half = torch.stack(middles), torch.stack(halves)
        near, far = (middle - half).amax(0), (middle + half).amin(0)
        return torch.where((near < far) & (near > 0), near, math.inf)

    def surface(self, points: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The normals and the colours."""
        p, n = self.local(points), self.n_round
        extent = torch.cat([p[:n].square().sum(0).sqrt().expand(n, -1), p[n:].abs()])
        normals = p * (extent == extent.amax(0)) / _column(self.half_size, p)
        mix = (3 * self.pattern(*p) + 0.5).clamp(0, 1)
        first, second = (_column(colour, p) for colour in self.colours)
        return normalize(normals, dim=0), first + mix * (second - first)


def _column(vector: Vector, like: torch.Tensor) -> torch.Tensor:
    return like.new_tensor(vector)[:, None]


def _chequers(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return (3 * math.pi * x).sin() * (3 * math.pi * y).sin()


def _segments(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return (5 * (y + 0.5 * z).atan2(x)).sin()


def _helix(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return (y.atan2(x) + 11 * z).sin()


def _grain(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return 0.2 * (11 * (x + 1.3).hypot(z + 0.4 * y + 1.2) + (4 * y).sin()).sin()


def _marble(x: torch.Tensor, y: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
    return 0.3 * (5 * z + 2 * (4 * x).sin() + 2 * (3 * y).cos()).sin()


def _standing(
    n_round: int, x: float, y: float, half_size: Vector, base: float = FLOOR
) -> tuple[int, Vector, Vector]:
    return n_round, (x, y, base + half_size[2]), half_size


CREAM, SLATE, RED = (0.93, 0.89, 0.78), (0.27, 0.36, 0.45), (0.85, 0.17, 0.14)
BLUE, GOLD, GREEN = (0.13, 0.35, 0.8), (0.97, 0.73, 0.15), (0.12, 0.55, 0.36)
WOOD = ((0.8, 0.55, 0.3), (0.5, 0.28, 0.13))
SOLIDS = (
    Solid(2, (0, 0, FLOOR - 0.06), (1, 1, 0.06), (CREAM, SLATE), _chequers),
    Solid(*_standing(3, 0.38, -0.38, (0.32, 0.32, 0.32)), (RED, CREAM), _segments, 0.5),
    Solid(*_standing(0, -0.42, -0.35, (0.22, 0.22, 0.22)), WOOD, _grain),
    Solid(*_standing(3, -0.42, -0.35, (0.17,) * 3, FLOOR + 0.44), (GREEN, CREAM), _marble, 0.5),
    Solid(*_standing(2, -0.42, 0.42, (0.11, 0.11, 0.42)), (BLUE, CREAM), _helix, 0.2),
    Solid(*_standing(2, 0.42, 0.42, (0.11, 0.11, 0.42)), (BLUE, CREAM), _helix, 0.2),
    Solid(*_standing(0, 0, 0.42, (0.6, 0.15, 0.06), FLOOR + 0.84), WOOD, _grain),
    Solid(*_standing(3, 0, 0.42, (0.15, 0.15, 0.15)), (GOLD, RED), _marble, 0.5),
)


def _shade(origins: torch.Tensor, directions: torch.Tensor) -> torch.Tensor:
    """[4, n]: the colours, and 1 for the rays that hit."""
    depth, nearest = torch.stack([solid.distance(origins, directions) for solid in SOLIDS]).min(0)
    hit = depth.isfinite()
    nearest, directions = nearest[hit], directions[:, hit]
    points = origins[:, hit] + depth[hit] * directions
    normals, colours = torch.empty_like(points), torch.empty_like(points)
    for i, solid in enumerate(SOLIDS):
        own = nearest == i
        normals[:, own], colours[:, own] = solid.surface(points[:, own])

    light = _column(LIGHT, points).expand_as(points)
    outside = points + 1e-3 * normals
    lit = torch.stack([solid.distance(outside, light) for solid in SOLIDS]).amin(0).isinf()
    diffuse = (normals * light).sum(0).clamp(min=0) * lit
    highlight = (normals * normalize(light - directions, dim=0)).sum(0).clamp(min=0) ** 30 * lit
    gloss = points.new_tensor([solid.gloss for solid in SOLIDS])[nearest]
    rgba = origins.new_zeros(4, len(hit))
    rgba[:3, hit] = colours * (0.45 + 0.1 * normals[2] + 0.5 * diffuse) + gloss * highlight
    rgba[3] = hit
    return rgba.clamp(max=1)


def _cameras(n: int, phase: float, side: int) -> Cameras:
    """A golden-angle spiral, from 10 to 65 degrees above the horizon."""
    index = torch.arange(n) + 0.5
    height = 0.17 + 0.73 * index / n
    angle = phase + index * math.pi * (3 - math.sqrt(5))
    ring = (1 - height**2).sqrt()
    positions = CAMERA_DISTANCE * torch.stack([ring * angle.cos(), ring * angle.sin(), height], 1)
    sizes = torch.full((n, 2), side)
    poses = look_at_origin(positions, torch.tensor([0.0, 0.0, 1.0]))
    return Cameras(poses, sizes, sizes / 2 / math.tan(FIELD_OF_VIEW / 2), sizes / 2)


def _render(n: int, phase: float, side: int, device: torch.device) -> Views:
    fine = _cameras(n, phase, side * SUBPIXELS).to(device)
    views_at_once = max(1, (2**17 if device.type == "cpu" else 2**21) // (side * SUBPIXELS) ** 2)
    images: list[torch.Tensor] = []
    for group in torch.arange(n).split(views_at_once):
        rays = torch.stack([fine.view_rays(i) for i in group.tolist()]).view(-1, 6).T.contiguous()
        rgba = _shade(rays[:3], rays[3:]).view(4, -1, side, SUBPIXELS, side, SUBPIXELS).mean((3, 5))
        rgba[:3] /= rgba[3].clamp(min=1e-6)
        images += to_bytes(rgba).permute(1, 2, 3, 0).contiguous().cpu()
    return Views(_cameras(n, phase, side), images, [None] * n)


def render_views(downscale: int, n_test_views: int, device: torch.device) -> tuple[Views, Views]:
    """The training views, and held-out ones from other places."""
    side = max(1, SIDE // downscale)
    return _render(N_TRAIN_VIEWS, 0, side, device), _render(n_test_views, 1, side, device)
