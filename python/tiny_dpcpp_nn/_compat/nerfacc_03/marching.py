"""Places samples along rays, in the set cells of a grid."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ... import rays
from ...rays._marching import Marched, march
from ...rays._pruning import prune
from .contraction import FARTHEST, ContractionType
from .grid import Grid
from .packing import flat

SampleFunction = Callable[[Tensor, Tensor, Tensor], Tensor]


def _crossing(rays_o: Tensor, rays_d: Tensor, box: Tensor, miss: float) -> tuple[Tensor, ...]:
    """Where rays enter and leave a box that is not behind them, and whether they do."""
    boxes = box.to(rays_o.device, torch.float32).reshape(1, 6)
    found = rays.ray_aabb_intersect(rays_o.float(), rays_d.float(), boxes, 0.0, miss_value=miss)
    return tuple(column.squeeze(1) for column in found)


@torch.no_grad()
def ray_aabb_intersect(rays_o: Tensor, rays_d: Tensor, aabb: Tensor) -> tuple[Tensor, Tensor]:
    """Where each ray enters and leaves a box, or 1e10 for both if its whole line misses.

    Only the first is clipped at 0, so the second is negative for a box behind the ray.
    """
    t_min, t_max, is_ahead = _crossing(rays_o, rays_d, aabb, FARTHEST)
    behind, _, is_behind = _crossing(rays_o, -rays_d, aabb, -FARTHEST)
    return t_min.masked_fill(is_behind & ~is_ahead, 0), t_max.where(is_ahead, -behind)


def take_steps(
    rays_o: Tensor,
    rays_d: Tensor,
    t_min: Tensor,
    t_max: Tensor,
    roi: Tensor,
    binary: Tensor,
    contraction_type: ContractionType,
    step_size: float,
    cone_angle: float,
    jitters: Tensor | None = None,
) -> Marched:
    if not step_size > 0:
        raise ValueError(f"render_step_size must be positive, but is {step_size}")
    return march(
        rays_o,
        rays_d,
        binary.unsqueeze(0),
        roi.reshape(1, 6),
        t_min,
        t_max,
        float(step_size),
        float(cone_angle),
        step_name="render_step_size",
        contraction=ContractionType(contraction_type).value,
        even_skips=True,
        jitters=jitters,
    )


@functools.cache
def _all_of_space(device: torch.device) -> tuple[Tensor, Tensor, ContractionType]:
    """A grid of one set cell, which holds every point."""
    with torch.inference_mode(False):
        cell = torch.ones(1, 1, 1, dtype=torch.bool, device=device)
        box = torch.tensor([-1, -1, -1, 1, 1, 1], dtype=torch.float32, device=device)
    return box, cell, ContractionType.UN_BOUNDED_SPHERE


@torch.no_grad()
def ray_marching(
    rays_o: Tensor,
    rays_d: Tensor,
    t_min: Tensor | None = None,
    t_max: Tensor | None = None,
    scene_aabb: Tensor | None = None,
    grid: Grid | None = None,
    sigma_fn: SampleFunction | None = None,
    alpha_fn: SampleFunction | None = None,
    early_stop_eps: float = 1e-4,
    alpha_thre: float = 0.0,
    near_plane: Tensor | float | None = None,
    far_plane: Tensor | float | None = None,
    render_step_size: float = 1e-3,
    stratified: bool = False,
    cone_angle: float = 0.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The `ray_indices`, `t_starts` and `t_ends` of the steps in set cells.

    Rays run from `t_min` to `t_max` if both are given, else through `scene_aabb`, else from 0 on.
    Given a function of `(t_starts, t_ends, ray_indices)`, only the visible steps are kept.
    """
    if sigma_fn is not None and alpha_fn is not None:
        raise ValueError("only one of sigma_fn and alpha_fn may be given")
    if t_min is None or t_max is None:
        if scene_aabb is None:
            t_min = torch.zeros(len(rays_o), dtype=torch.float32, device=rays_o.device)
            t_max = t_min + FARTHEST
        else:
            t_min, t_max, _ = _crossing(rays_o, rays_d, scene_aabb, FARTHEST)
    t_min = t_min if near_plane is None else t_min.clamp(min=near_plane)  # type: ignore[arg-type]
    t_max = t_max if far_plane is None else t_max.clamp(max=far_plane)  # type: ignore[arg-type]
    jitters = torch.rand_like(t_min, dtype=torch.float32) if stratified else None
    if grid is None:
        cells = _all_of_space(rays_o.device)
    else:
        cells = grid.roi_aabb, grid.binary, grid.contraction_type
    steps = render_step_size, cone_angle
    found = take_steps(rays_o, rays_d, t_min, t_max, *cells, *steps, jitters=jitters)

    indices, starts, ends = found[:3]
    function = alpha_fn if sigma_fn is None else sigma_fn
    if function is not None and len(indices):
        values = function(starts.unsqueeze(1), ends.unsqueeze(1), indices)
        values = flat(f"what {'alpha' if sigma_fn is None else 'sigma'}_fn gives", values)
        rule = early_stop_eps, alpha_thre
        indices, starts, ends = prune(found, values, sigma_fn is not None, *rule)
    return indices, starts.unsqueeze(1), ends.unsqueeze(1)
