"""Places samples along rays, in the set cells of occupancy grids."""

import math
from functools import partial
from typing import NamedTuple

import psutil
import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from . import _marching_reference as reference
from ._arguments import uncompiled
from ._boxes import example_rays_and_boxes, require_rays
from ._capacity import TOO_MANY, watch_capacity
from ._contraction import Contraction
from ._marching_reference import MAX_STEPS
from ._packing import RayIntervals, RaySamples

_SAMPLE_BYTES = 16
_ALWAYS_FIT = 2**24  # samples
_QUICK_STEPS = 2**16  # of a ray, which are counted before anything is known of their number


class Marched(NamedTuple):
    ray_indices: Tensor
    t_starts: Tensor
    t_ends: Tensor
    packed_info: Tensor
    stops: Tensor  # where each ray's march ended


def _example_grid(generator: Generator) -> tuple[Tensor, Tensor]:
    binaries = torch.rand(2, 9, 14, 12, generator=generator) < 0.3
    binaries[:, :, 4:12] = False
    return binaries, example_rays_and_boxes(generator)[2]


def _declare_passes(name: str, contraction: int, even_skips: bool) -> tuple[Operation, Operation]:
    """The kernels that count and place the samples under one rule."""
    count = partial(reference.count_samples, contraction, even_skips)
    place = partial(reference.place_samples, contraction, even_skips)

    def to_count(generator: Generator) -> tuple:
        binaries, boxes = (x[:1] if contraction else x for x in _example_grid(generator))
        grid = (binaries, *reference.pack_grid(binaries, boxes))
        rays, jitters = example_rays_and_boxes(generator)[:2], torch.rand(37, generator=generator)
        return *rays, *grid, None, None, jitters, 0.1, 1.5, 0.004, 0.005, None, 40, 1000, 1000

    def to_place(generator: Generator) -> tuple:
        arguments = to_count(generator)
        firsts, _, counts = count(*arguments)
        return *arguments[:-4], firsts, counts.cumsum(0), int(counts.sum()) + 99

    return Operation(f"CountSamples{name}", count, to_count), Operation(
        f"PlaceSamples{name}", place, to_place
    )


_pack_grid = Operation("PackGrid", reference.pack_grid, _example_grid)
_PASSES: dict[int, tuple[Operation, Operation]] = {
    Contraction.NONE: _declare_passes("", Contraction.NONE, False),
    Contraction.TANH: _declare_passes("Tanh", Contraction.TANH, False),
    Contraction.SPHERE: _declare_passes("Sphere", Contraction.SPHERE, False),
}
_EVEN_SKIPS = _declare_passes("EvenSkips", Contraction.NONE, True)


def _narrowed(tensor: Tensor | None) -> Tensor | None:
    """Rays from NumPy are float64, which would leave the march to the reference."""
    return tensor.float() if getattr(tensor, "dtype", None) == torch.float64 else tensor  # type: ignore[union-attr]


def _memory_bytes(device: torch.device) -> int:
    if device.type in ("cuda", "xpu"):
        return int(torch.get_device_module(device).get_device_properties(device).total_memory)
    return psutil.virtual_memory().total


def _too_small(name: str, step_size: float, consequence: str) -> ValueError:
    return ValueError(
        f"{name} is {step_size:g}, which is too small: {consequence}. Take longer steps, or fewer "
        "rays at a time. Steps are measured in lengths of rays_d"
    )


@uncompiled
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
    capacity: int | None = None,
    contraction: int = Contraction.NONE,
    even_skips: bool = False,
) -> Marched:
    """Without a `capacity`, this waits for the device once, to learn the number of samples.

    `contraction` and `even_skips` are the rules of nerfacc 0.3, which kernels/rays/walks.h has.
    """
    require_rays(rays_o, rays_d)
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
    if contraction and step_size <= 0:
        raise ValueError(f"{step_name} must be positive in a contracted grid, but is {step_size}")
    has_even_skips = even_skips and not contraction and step_size > 0 and cone_angle > 0
    count, place = _EVEN_SKIPS if has_even_skips else _PASSES[contraction]
    if rays_o.dtype == torch.float64:  # Far from 0, only a difference keeps its digits in float32.
        corner = aabbs[0, :3].double()
        rays_o, aabbs = rays_o - corner, aabbs - corner.repeat(2)
    binaries = binaries.bool()
    grid = _pack_grid(binaries, _narrowed(aabbs))
    rays, planes = map(_narrowed, (rays_o, rays_d)), map(_narrowed, (nears, fars))
    shared = (*rays, binaries, *grid, *planes, jitters, near, far, step_size, cone_angle)

    if capacity is not None:
        firsts, stops, counts = count(*shared, mask, limit, _QUICK_STEPS, _QUICK_STEPS)
        totals = counts.cumsum(0)
        watch_capacity(totals, capacity)
        return Marched(*place(*shared, firsts, totals, capacity if n_rays else 0), stops)  # type: ignore[call-arg]

    # A very long ray's count is at first only estimated, so that a refusal comes quickly.
    for exact_steps in (min(max(2**31 // max(n_rays, 1), 2**12), _QUICK_STEPS), MAX_STEPS):
        firsts, stops, counts = count(*shared, mask, limit, exact_steps, MAX_STEPS)
        totals = counts.cumsum(0)
        n_samples, with_estimates = [0, *totals[-2:].tolist()][-2:]
        if n_samples > _ALWAYS_FIT and n_samples * _SAMPLE_BYTES > _memory_bytes(device):
            consequence = f"about {n_samples:.2g} samples would not fit in the memory of {device}"
            if counts.max() == TOO_MANY:
                consequence = f"a ray would take over {MAX_STEPS:,} steps"
            raise _too_small(step_name, step_size, consequence)
        if with_estimates == n_samples:
            break
    return Marched(*place(*shared, firsts, totals, n_samples), stops)  # type: ignore[call-arg]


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
    packed_info = found.packed_info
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
