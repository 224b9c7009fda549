"""Finds distances by matching small patches between the pictures, for scenes that give none."""

import dataclasses
import functools
import math
import warnings
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, cosine_similarity, grid_sample

from ..rays import Cameras
from . import _layout as layout
from ._depths import Depths, as_float
from ._scene import Views

N_VIEWS, N_PATCHES = 24, 48  # patches are taken from this many views, and so many from each
N_PARTNERS, N_AGREEING = 4, 2  # the views in which a patch is sought, and those that must show it
MAX_PARTNERS = 96  # the views that partners are chosen from
BEST_PARALLAX = math.radians(12)
THUMBNAIL_SIDE = 96
PATCH_RADIUS = 1.5  # in a thumbnail's pixels
N_DISTANCES = 96
LOG_RANGE = 3.5  # distances are tried up to e to this power times the guess, and as far below
RIVAL_GAP = 6  # distances that lie more steps than this from the best are its rivals
MAX_MISMATCH = 0.3  # of a patch's own variance
MAX_RIVAL_RATIO = 0.5
BRIGHTNESS_WEIGHT = 0.1  # A difference in the mean counts for little: exposures vary.
FEW_MATCHES = 0.15  # of the patches


def match(views: Views) -> Depths:
    """The patches that match at one distance alone. Warns if the poses seem to be misread."""
    thumbnail = functools.cache(functools.partial(_thumbnail, views))
    depths, share = _match(views.cameras, thumbnail)
    # With no baseline every distance matches alike. But an inverted orbit has none either.
    has_baseline = layout.span(views.cameras) > 0
    doubt = "" if has_baseline else "unless the camera stood on a tripod, "
    if share < FEW_MATCHES:
        for mistake, poses in _other_readings(views.cameras.poses).items():
            other = _match(dataclasses.replace(views.cameras, poses=poses), thumbnail)[1]
            if other > FEW_MATCHES + 2 * share:
                warnings.warn(
                    f"{doubt}the poses seem to be {mistake}: read so, {other:.0%} of the patches "
                    f"tried match between the pictures, and as they are {share:.0%}. A pose must "
                    "map the camera to the world, and the camera look along its -z, with y up",
                    stacklevel=1,
                )
                break
    return depths if has_baseline else Depths.join([])


def _other_readings(poses: Tensor) -> dict[str, Tensor]:
    turn = torch.tensor([1, -1, -1, 1])
    rotations = poses[..., :3].mT
    inverses = torch.cat([rotations, -rotations @ poses[..., 3:]], 2)
    return {
        "in OpenCV's convention (negate their second and third columns)": poses * turn,
        "from the world to the camera (invert them)": inverses,
        "from the world to an OpenCV camera (invert them, then negate their second and third "
        "columns)": inverses * turn,
    }


def spread_evenly(n: int, most: int) -> list[int]:
    """At most `most` of the indices below n."""
    return [i * n // min(n, most) for i in range(min(n, most))]


def _thumbnail(views: Views, i: int) -> Tensor:
    """[4, height, width]: the colours times alpha, and alpha. Masked parts are NaN."""
    factor = max(1, max(views.images[i].shape[:2]) / THUMBNAIL_SIDE)
    stride = max(1, int(factor) // 4)
    some = (slice(stride // 2, None, stride),) * 2
    colours, alpha = as_float(views.images[i][some]).permute(2, 0, 1).split(3)
    rgba = torch.cat([colours * alpha, alpha]).where(views.usable(i)[some], torch.nan)
    height, width = (math.ceil(side / factor) for side in views.images[i].shape[:2])
    return adaptive_avg_pool2d(rgba, (height, width))


def _look_up(thumbnail: Tensor, places: Tensor, size: Tensor) -> Tensor:
    """[4, ...] at places [..., 2] in the whole picture's pixels. NaN outside it."""
    grid = (places * (2 / size) - 1).nan_to_num(2).view(1, 1, -1, 2)
    values = grid_sample(thumbnail[None], grid, padding_mode="border", align_corners=False)[0, :, 0]
    is_outside = grid[0, 0].abs().amax(1) > 1
    return values.masked_fill_(is_outside, torch.nan).unflatten(1, places.shape[:-1])


def _patches(
    cameras: Cameras, i: int, thumbnail: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """The pixels [9, n] and values [4, 9, n] of patches with contrast. The fifth is the centre."""
    size = cameras.sizes[i]
    n = min(N_PATCHES, math.ceil(thumbnail[0].numel() / 32))
    steps = torch.cartesian_prod(*[torch.tensor([-1.0, 0, 1])] * 2)
    offsets = steps * PATCH_RADIUS * size[0] / thumbnail.shape[2]
    centres = torch.rand(8 * n, 2, generator=generator) * size
    places = (centres + offsets[:, None]).long().clamp(min=0).minimum(size - 1)
    values = _look_up(thumbnail, places + 0.5, size)
    contrast = (values.var(1).mean(0) ** 0.25 * (values[3, 4] > 0.5)).nan_to_num(0)
    best = (contrast * torch.rand(8 * n, generator=generator)).topk(n).indices
    return (places[..., 1] * size[0] + places[..., 0])[:, best], values[..., best]


def _partners(cameras: Cameras, chosen: list[int], points: Tensor) -> list[list[int]]:
    """For each chosen view, those that show its points [chosen, n, 3] from a useful angle."""
    others, places = spread_evenly(len(cameras), MAX_PARTNERS), layout.positions(cameras)
    scores = []
    for j in others:
        seen = cameras.project(j, points)
        cosines = cosine_similarity(points - places[chosen, None], points - places[j], dim=2)
        parallax = cosines.clamp(-1, 1).acos() / BEST_PARALLAX
        is_inside = ((seen >= 0) & (seen < cameras.sizes[j])).all(2)
        scores.append(((is_inside + 0.01) * parallax / (1 + parallax**2)).mean(1))
    order = torch.stack(scores, 1).argsort(1, descending=True).tolist()
    return [
        [others[k] for k in ranks if others[k] != i][:N_PARTNERS]
        for i, ranks in zip(chosen, order, strict=True)
    ]


def _match(cameras: Cameras, thumbnail: Callable[[int], Tensor]) -> tuple[Depths, float]:
    """Also gives the share of the patches that matched."""
    if len(cameras) < 2:
        return Depths.join([]), 0
    generator, chosen = torch.Generator().manual_seed(0), spread_evenly(len(cameras), N_VIEWS)
    guesses, half_views = layout.likely_distances(cameras), layout.half_views(cameras)
    partners = _partners(cameras, chosen, layout.likely_points(cameras, chosen))
    parts, n_tried = [], 0
    for i, others in zip(chosen, partners, strict=True):
        pixels, values = _patches(cameras, i, thumbnail(i), generator)
        # Through a long lens, a small change of distance already moves a patch far.
        reach = math.asinh(LOG_RANGE / half_views[i])
        steps = torch.linspace(-reach, reach, N_DISTANCES)
        distances = guesses[i] * (half_views[i] * steps.sinh()).exp()
        rays = cameras.rays(i, pixels.flatten()).view(*pixels.shape, 1, 6)
        points = rays[..., :3] + distances[:, None] * rays[..., 3:]
        costs = []
        for j in others:
            seen = _look_up(thumbnail(j), cameras.project(j, points), cameras.sizes[j])
            errors = seen - values[..., None]
            cost = errors.square().mean((0, 1))
            cost -= (1 - BRIGHTNESS_WEIGHT) * errors.mean(1).square().mean(0)
            costs.append(cost.nan_to_num(torch.inf))
        cost = torch.stack(costs).sort(0).values[:N_AGREEING].mean(0)
        least, best = cost.min(1)
        is_rival = (torch.arange(N_DISTANCES) - best[:, None]).abs() > RIVAL_GAP
        found = least < MAX_RIVAL_RATIO * cost.where(is_rival, torch.inf).amin(1)
        found &= least < MAX_MISMATCH * values.var(1).mean(0)
        centres = pixels[4, found]
        parts.append(Depths(torch.full_like(centres, i), centres, distances[best[found]]))
        n_tried += len(found)
    depths = Depths.join(parts)
    return depths, len(depths.pixels) / n_tried
