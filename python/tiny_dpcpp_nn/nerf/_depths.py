"""Pixels whose distance is known: from depth pictures, sparse points, or matching the pictures."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..rays import Cameras
from ._scene import Views

MAX_PIXELS = 2**20  # of all views together
POINTS_PER_CELL = 8  # of the depth buffer that finds hidden points
HIDDEN = 1.1  # times the distance of the nearest point in its cell


class Depths(NamedTuple):
    cameras: Tensor  # [n] indices
    pixels: Tensor  # [n], counted row by row
    distances: Tensor  # [n], along the rays

    @classmethod
    def join(cls, parts: list["Depths"]) -> "Depths":
        none = torch.zeros(0, dtype=torch.long)
        return cls(*map(torch.cat, zip((none, none, none.float()), *parts, strict=True)))

    def points(self, cameras: Cameras) -> Tensor:
        origins, directions = cameras.rays(self.cameras, self.pixels).split(3, 1)
        return origins + self.distances[:, None] * directions


def given_depths(views: Views) -> Depths:
    """What the capture's files say, at pixels that are opaque and not masked."""
    generator, most = torch.Generator().manual_seed(0), -(-MAX_PIXELS // len(views.images))
    parts = []
    for i, image in enumerate(views.images):
        if views.depths and (depths := views.depths[i]) is not None:
            pixels = _at_most(most, depths.numel(), generator)
            distances = depths.flatten()[pixels]
        elif views.points is not None:
            points = views.points[views.seen_points[i]] if views.seen_points else views.points
            points = points[_at_most(most, len(points), generator)]
            pixels, distances = _project(views.cameras, i, points, bool(views.seen_points))
        else:
            continue
        keep = (distances > 0) & (colours_at(image, pixels)[:, 3] == 1)
        if (mask := views.masks[i]) is not None:
            keep &= mask.flatten()[pixels]
        parts.append(Depths(torch.full_like(pixels, i)[keep], pixels[keep], distances[keep]))
    return Depths.join(parts)


def colours_at(image: Tensor, pixels: Tensor) -> Tensor:
    """RGBA in float32, in which white is 1."""
    return as_float(image.flatten(0, 1)[pixels])


def as_float(values: Tensor) -> Tensor:
    return values.float() if values.is_floating_point() else values / 255


def _at_most(most: int, n: int, generator: torch.Generator) -> Tensor:
    return torch.arange(n) if n <= most else torch.randint(n, (most,), generator=generator)


def _project(cameras: Cameras, i: int, points: Tensor, are_seen: bool) -> tuple[Tensor, Tensor]:
    """The pixels and distances of the points that camera i shows."""
    size, places = cameras.sizes[i], cameras.project(i, points)
    is_inside = ((places >= 0) & (places < size)).all(1)
    places, distances = places[is_inside], (points[is_inside] - cameras.poses[i, :, 3]).norm(dim=1)
    if not are_seen:
        n = max(1, round((len(places) / POINTS_PER_CELL) ** 0.5))
        cells = ((places / size * n).long().clamp(max=n - 1) * torch.tensor([1, n])).sum(1)
        nearest = torch.full((n * n,), torch.inf).scatter_reduce(0, cells, distances, "amin")
        distances = distances.where(distances < HIDDEN * nearest[cells], 0)
    x, y = places.long().unbind(1)
    return y * size[0] + x, distances
