"""Where rays cross axis-aligned boxes."""

import math
from typing import Any

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from ._arguments import FOR_NERFACC_03, widened

FARTHEST = 3e38


def is_valid(origins: Tensor, directions: Tensor) -> Tensor:
    is_finite = (origins.abs() < FARTHEST) & (directions.abs() < FARTHEST)
    return is_finite.all(1) & (directions != 0).any(1)


def crossing(origins: Tensor, directions: Tensor, low: Any, high: Any) -> tuple[Tensor, Tensor]:
    """Where rays enter and leave boxes. A wall counts as inside."""
    at_low, at_high = (low - origins) / directions, (high - origins) / directions
    ever = torch.where((origins >= low) & (origins <= high), FARTHEST, -FARTHEST)
    entries = at_low.where(directions > 0, at_high).where(directions != 0, -ever)
    exits = at_high.where(directions > 0, at_low).where(directions != 0, ever)
    return entries.amax(-1), exits.amin(-1)


def _reference(
    origins: Tensor, directions: Tensor, boxes: Tensor, near: float, far: float, miss_value: float
) -> tuple[Tensor, Tensor, Tensor]:
    origins, directions = widened(origins), widened(directions)
    entries, exits = crossing(origins[:, None], directions[:, None], boxes[:, :3], boxes[:, 3:])
    hits = is_valid(origins, directions)[:, None] & (entries <= exits) & (exits > 0)
    t_mins, t_maxs = entries.clamp(min=near), exits.clamp(max=far)
    return t_mins.where(hits, miss_value), t_maxs.where(hits, miss_value), hits


def example_rays_and_boxes(generator: Generator) -> tuple[Tensor, Tensor, Tensor]:
    origins, targets = 2 * torch.rand(2, 37, 3, generator=generator) - 1
    boxes = torch.tensor([[-1.0] * 3 + [1.0] * 3, [-2.0] * 3 + [2.0] * 3])
    return 3 * origins, targets - 3 * origins, boxes


_intersect_boxes = Operation(
    "IntersectBoxes", _reference, lambda g: (*example_rays_and_boxes(g), 0.2, 1.2, -1.0)
)


def require_rays(rays_o: Tensor, rays_d: Tensor) -> None:
    if rays_o.dim() != 2 or rays_o.shape[1] != 3 or rays_d.shape != rays_o.shape:
        raise ValueError(
            "rays_o and rays_d must both have shape [n_rays, 3], but have "
            f"{list(rays_o.shape)} and {list(rays_d.shape)}"
        )


def ray_aabb_intersect(
    rays_o: Tensor,
    rays_d: Tensor,
    aabbs: Tensor,
    near_plane: float = -math.inf,
    far_plane: float = math.inf,
    miss_value: float = math.inf,
) -> tuple[Tensor, Tensor, Tensor]:
    """Where each ray enters and leaves each box, and whether it does: three `[n_rays, n_boxes]`.

    A box is its lowest corner and then its highest. One behind a ray's origin is missed.
    """
    require_rays(rays_o, rays_d)
    if isinstance(aabbs, Tensor) and aabbs.shape == (6,):
        raise ValueError(f"aabbs must have shape [n, 6], but has [6]{FOR_NERFACC_03}")
    planes = (near_plane, far_plane, miss_value)
    return _intersect_boxes(rays_o, rays_d, aabbs, *planes)  # type: ignore[no-any-return]
