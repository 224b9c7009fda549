"""Keeps the grid of the cells that hold matter. It is changed in place, and nothing waits."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool3d, max_pool3d

from ..rays import OccGridEstimator, Samples
from ._field import densities_at
from ._model import MAX_DENSITY, RECENT, Model
from ._placement import Placement

MIN_DENSITY = 3  # of an occupied cell
DECAY = 0.7  # of a cell's density, at each update
CELLS_AT_ONCE = 2**21
EXCLUDED = -1  # in place of the density of a cell that stays empty
SAMPLES_A_ROUND = 16  # of a ray, on average, in the search for the cells that rays reach
MARGIN = 0.02  # of a picture's side, by which refining may turn its camera


@torch.no_grad()
def update(grid: OccGridEstimator, field: torch.nn.Module, seed: int) -> None:
    """Looks at a random point in each cell."""
    device, n = grid.occs.device, grid.binaries.shape[-1]
    generator, steps = torch.Generator(device).manual_seed(seed), torch.arange(n, device=device)
    n_planes = max(1, CELLS_AT_ONCE // n**2)
    for planes, values in zip(steps.split(n_planes), grid.occs.split(n_planes * n**2), strict=True):
        cells = torch.cartesian_prod(planes, steps, steps)
        shifts = torch.rand(cells.shape, generator=generator, device=device)
        densities = densities_at(field, shifts.add_(cells).div_(n)).nan_to_num(0)
        densities = densities.clamp_(max=MAX_DENSITY).maximum(DECAY * values)
        torch.where(values == EXCLUDED, values, densities, out=values)
    threshold = grid.occs.clamp(min=0).mean().clamp(max=MIN_DENSITY)
    torch.gt(grid.occs, threshold, out=grid.binaries.view(-1))


@torch.no_grad()
def note_reached(model: Model, rays: Tensor) -> None:
    """Renews the recency of the cells that these rays reach, and of those next to them.

    Behind surfaces a field keeps its first fog, which would be most of a step's work to look at.
    """
    recency, n = model.recency, len(model.recency)
    is_reached = torch.zeros(n**3, device=rays.device)
    strides = torch.tensor([n * n, n, 1], device=rays.device)

    def note(samples: Samples) -> tuple[Tensor, Tensor]:
        cells = (samples.positions * n).long().clamp_(0, n - 1)
        is_reached.index_fill_(0, cells.mul_(strides).sum(1), 1)
        return densities_at(model.field, samples.positions), samples.positions  # as any colours

    model.sampler.render(
        model.placement.advance(rays)[0],
        model.occupancy.binaries[0],
        note,
        early_stop_eps=model.min_light,
        alpha_thre=model.min_opacity,
        samples_at_once=SAMPLES_A_ROUND * len(rays),
    )
    is_near = max_pool3d(is_reached.view(1, n, n, n), 3, 1, 1)[0] > 0
    recency.clamp_(min=1).sub_(1).masked_fill_(is_near, RECENT)


def exclude_unseen(grid: OccGridEstimator, placement: Placement) -> None:
    """Empties for good the cells near the cameras that none of them sees.

    Nothing would teach the field there, and its guesses would hang right before a new view.
    """
    if placement.bounded or placement.has_far_cameras:
        return
    device, n = grid.occs.device, min(grid.binaries.shape[-1], 128)
    cameras, places = placement.cameras, placement.cameras.poses[:, :, 3].to(device)
    corners = _uncontracted(torch.cartesian_prod(*[torch.linspace(0, 1, n + 1, device=device)] * 3))
    is_seen = torch.zeros(len(corners), dtype=torch.bool, device=device)
    is_near = torch.zeros_like(is_seen)
    for i, size in enumerate(cameras.sizes.to(device)):
        offsets = (cameras.project(i, corners) / size - 0.5).abs()
        is_seen |= (offsets < 0.5 + MARGIN).all(1)
        is_near |= (corners - places[i]).norm(dim=1) < placement.near
    stays = max_pool3d((is_seen | ~is_near).view(1, *[n + 1] * 3).float(), 2, 1)
    grid.binaries &= adaptive_max_pool3d(stays, grid.binaries.shape[1:]) > 0
    grid.occs.masked_fill_(~grid.binaries.view(-1), EXCLUDED)


def _uncontracted(positions: Tensor) -> Tensor:
    points = 4 * positions - 2
    reach = points.abs().amax(1, keepdim=True).clamp(1, 1.999)
    return points / (reach * (2 - reach))
