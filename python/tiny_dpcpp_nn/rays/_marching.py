"""Places samples along rays, in the set cells of occupancy grids."""

import math
from typing import NamedTuple

import psutil
import torch
from torch import Tensor

from .._operations.rays import marching as operations
from .._reference.rays.marching import MAX_STEPS
from ._packing import RayIntervals, RaySamples

_SAMPLE_BYTES = 16
_ALWAYS_FIT = 2**24  # samples


class Marched(NamedTuple):
    ray_indices: Tensor
    t_starts: Tensor
    t_ends: Tensor
    counts: Tensor  # of each ray, and two more entries
    totals: Tensor  # their running sum
    stops: Tensor


def _narrowed(tensor: Tensor | None) -> Tensor | None:
    """Rays from NumPy are float64, which would leave the march to the reference."""
    return tensor.float() if getattr(tensor, "dtype", None) == torch.float64 else tensor  # type: ignore[union-attr]


def _require_rays(rays_o: Tensor, rays_d: Tensor) -> None:
    if rays_o.dim() != 2 or rays_o.shape[1] != 3 or rays_d.shape != rays_o.shape:
        raise ValueError(
            "rays_o and rays_d must both have shape [n_rays, 3], but have "
            f"{list(rays_o.shape)} and {list(rays_d.shape)}"
        )


def _memory_bytes(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        return int(torch.get_device_module(device).get_device_properties(device).total_memory)
    return psutil.virtual_memory().total


def _too_small(name: str, step_size: float, consequence: str) -> ValueError:
    return ValueError(
        f"{name} is {step_size:g}, which is too small: {consequence}. Take longer steps, or fewer "
        "rays at a time. Steps are measured in lengths of rays_d"
    )


def march(
    rays_o: Tensor,
    rays_d: Tensor,
    binaries: Tensor,
    aabbs: Tensor,
    nears: Tensor | None,
    fars: Tensor | None,
    step_size: float,
    cone_angle: float,
    *,
    step_name: str,
    near: float = -math.inf,
    far: float = math.inf,
    jitters: Tensor | None = None,
    mask: Tensor | None = None,
    limit: int = 0,
) -> Marched:
    """Waits for the device once, to learn the number of samples."""
    _require_rays(rays_o, rays_d)
    if not (math.isfinite(step_size) and 0 <= cone_angle < math.inf):
        raise ValueError(
            f"{step_name} must be finite, and cone_angle finite and not negative, but they are "
            f"{step_size} and {cone_angle}"
        )
    if 0 < step_size < torch.finfo(torch.float32).tiny:
        raise _too_small(step_name, step_size, "float32 does not hold it")
    n_rays, device = len(rays_o), rays_o.device
    if binaries.device != device:
        raise RuntimeError(f"the grid is on {binaries.device}, but the rays are on {device}")
    binaries = binaries.bool()
    grid = operations.pack_grid(binaries, _narrowed(aabbs))
    rays, planes = map(_narrowed, (rays_o, rays_d)), map(_narrowed, (nears, fars))
    shared = (*rays, binaries, *grid, *planes, jitters, near, far, step_size, cone_angle)

    # A very long ray's count is at first only estimated, so that a refusal comes quickly.
    for exact_steps in (min(max(2**31 // max(n_rays, 1), 2**12), 2**16), MAX_STEPS):
        firsts, stops, counts = operations.count_samples(*shared, mask, limit, exact_steps)
        totals = counts.cumsum(0)
        n_samples, with_estimates, with_refusals = [0, *totals[-3:].tolist()][-3:]
        if with_refusals > with_estimates:
            raise _too_small(step_name, step_size, f"a ray would take over {MAX_STEPS:,} steps")
        if n_samples > _ALWAYS_FIT and n_samples * _SAMPLE_BYTES > _memory_bytes(device):
            consequence = f"about {n_samples:.2g} samples would not fit in the memory of {device}"
            raise _too_small(step_name, step_size, consequence)
        if with_estimates == n_samples:
            break
    samples = operations.place_samples(*shared, firsts, totals, n_samples)
    return Marched(*samples, counts, totals, stops)  # type: ignore[call-arg]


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
    _require_rays(rays_o, rays_d)
    planes = (near_plane, far_plane, miss_value)
    return operations.intersect_boxes(rays_o, rays_d, aabbs, *planes)  # type: ignore[no-any-return]


def traverse_grids(
    rays_o: Tensor,
    rays_d: Tensor,
    binaries: Tensor,
    aabbs: Tensor,
    near_planes: Tensor | None = None,
    far_planes: Tensor | None = None,
    step_size: float = 1e-3,
    cone_angle: float = 0.0,
    traverse_steps_limit: int | None = None,
    over_allocate: bool = False,
    rays_mask: Tensor | None = None,
    t_sorted: Tensor | None = None,
    t_indices: Tensor | None = None,
    hits: Tensor | None = None,
) -> tuple[RayIntervals, RaySamples, Tensor]:
    """The steps whose midpoints are in set cells, those midpoints, and where each ray stopped.

    `binaries` is `[levels, x, y, z]`, and `aabbs` has each level's box, smallest first. A ray stops
    after `traverse_steps_limit` samples, and can go on from there in a later call. `over_allocate`
    and the last three arguments are accepted, and not needed.
    """
    found = march(
        rays_o,
        rays_d,
        binaries,
        aabbs,
        near_planes,
        far_planes,
        step_size,
        cone_angle,
        step_name="step_size",
        near=0.0 if near_planes is None else -math.inf,
        mask=rays_mask,
        limit=min(traverse_steps_limit or 0, MAX_STEPS),
    )
    packed_info = torch.stack([found.totals - found.counts, found.counts], 1)[:-2]
    edges = torch.stack([found.t_starts, found.t_ends], 1)
    is_left = torch.zeros_like(edges, dtype=torch.bool)
    is_left[:, 0] = True
    edge_rays = found.ray_indices[:, None].expand_as(edges).flatten()
    sides = is_left.flatten(), ~is_left.flatten()
    is_valid = torch.ones_like(found.t_starts, dtype=torch.bool)
    return (
        RayIntervals(edges.flatten(), 2 * packed_info, edge_rays, *sides),
        RaySamples((found.t_starts + found.t_ends) / 2, packed_info, found.ray_indices, is_valid),
        found.stops,
    )
