"""Fits cameras' poses and gains to a model that is held still.

It needs only rendered colours and distances. Three rays beside each pixel's own give the slope of
the picture there, and from those slopes Gauss-Newton finds the motion of each camera.
"""

import dataclasses
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._files.images import over
from ..rays import Cameras
from ._depths import colours_at
from ._model import Model
from ._scene import Views

# What is expected of a pose's error, in radians and in the model's unit.
TURN_SPREAD, SHIFT_SPREAD = 0.01, 0.005
OUTLIER_SCALE = 3  # in root-mean-square errors
CLIPPED = 0.98


class Pixels(NamedTuple):
    """Some of each picture, on the model's device."""

    indices: Tensor  # [cameras, n]
    rgba: Tensor  # [cameras, n, 4]
    weights: Tensor  # [cameras, n, 1]: 0 where masked


class Corrections(NamedTuple):
    """On the host. Each is shrunk towards none, as far as noise could have caused it."""

    motions: Tensor  # [cameras, 6]: a rotation vector and a shift, in the model's axes
    log_gains: Tensor  # [cameras, 3]
    # The shares of the squared error that these would remove, beyond those that chance gives.
    motions_share: float
    gains_share: float  # apart from a change of all views alike
    shift: float  # the typical one that the motions give, in pixels
    spread: float  # the typical change that the gains give, as a fraction


def draw_pixels(views: Views, n: int, seed: int, device: torch.device) -> Pixels:
    generator, rows = torch.Generator().manual_seed(seed), []
    for image, mask in zip(views.images, views.masks, strict=True):
        pixels = torch.randint(image.shape[0] * image.shape[1], (n,), generator=generator)
        usable = torch.ones(n) if mask is None else mask.flatten()[pixels].float()
        rows.append((pixels, colours_at(image, pixels), usable[:, None]))
    return Pixels(*(torch.stack(column).to(device) for column in zip(*rows, strict=True)))


def rays_through(cameras: Cameras, pixels: Pixels) -> Tensor:
    device, (n_cameras, n) = pixels.indices.device, pixels.indices.shape
    indices = torch.arange(n_cameras, device=device)[:, None].expand(-1, n).flatten()
    return cameras.to(device).rays(indices, pixels.indices.flatten())


def measure(
    model: Model, cameras: Cameras, gains: Tensor, pixels: Pixels, reach: float | None
) -> Corrections:
    """Slopes are taken over `reach` of a picture's side, or over a pixel. None leaves the poses."""
    shape, rays = pixels.indices.shape, rays_through(cameras, pixels)
    ray_gains = gains.to(rays)[:, None].expand(*shape, 3).flatten(0, 1)
    colours, opacities, distances = model.trace(rays, gains=ray_gains)
    background = model.background.to(rays)
    lit = (colours - (1 - opacities[:, None]) * background).view(*shape, 3)
    colours, targets = colours.view(*shape, 3), over(pixels.rgba, background)
    # Where both are beyond white, a picture that was clipped there says nothing.
    weights = pixels.weights * ~((targets > CLIPPED) & (targets <= 1) & (colours > CLIPPED))
    errors = targets - colours
    variances = (weights * errors**2).sum((1, 2), True) / weights.sum((1, 2), True).clamp(min=1)
    weights = weights / (1 + errors**2 / (OUTLIER_SCALE**2 * variances + 1e-12))
    total = float((weights * errors**2).sum()) + 1e-12

    # Gains are a ratio of sums, which a blurred model does not bias as it would a least square.
    scores, sums = (weights * errors * opacities.view(*shape, 1)), (weights * lit).sum(1) + 1e-3
    ratios = scores.sum(1) / sums
    noise = scores.square().sum(1) / sums**2
    energies = (weights * lit**2).sum(1) + 1e-12
    own = ratios - (ratios * energies).sum(0) / energies.sum(0)
    explained = max(0.0, float(((own**2 - noise) * energies).sum()))
    gains_share, spread = explained / total, math.sqrt(explained / float(energies.sum()))
    ratios *= (1 - noise.sum(1, True) / (ratios.square().sum(1, True) + 1e-12)).clamp(min=0)
    log_gains = ratios.nan_to_num().clamp(-0.5, 1).log1p().cpu()
    if reach is None:
        return Corrections(torch.zeros(len(cameras), 6), log_gains, 0, gains_share, 0, spread)

    focals = cameras.focals.abs().amax(1)
    angles = (reach * cameras.sizes.amax(1)).clamp(min=1) / focals
    slopes = _slopes(model, rays, ray_gains, angles.to(rays)[:, None].expand(shape).reshape(-1, 1))
    by_turn = torch.linalg.cross(rays[:, None, 3:], slopes) * TURN_SPREAD
    by_shift = slopes * (SHIFT_SPREAD / distances[:, None, None])
    jacobians = torch.cat([by_turn, by_shift], 2).view(*shape, 3, 6)
    errors = errors - ratios[:, None] * lit
    weighted = jacobians * weights[..., None]
    scores = (weighted * errors[..., None]).sum(2)
    moments = weighted.flatten(1, 2).mT @ jacobians.flatten(1, 2), scores.mT @ scores, scores.sum(1)
    curvature, noise, slope, variances = (x.cpu().double() for x in (*moments, variances))
    inverse = torch.linalg.inv_ex(curvature + (3 * variances + 1e-12) * torch.eye(6)).inverse
    motions = (inverse @ slope[..., None])[..., 0]
    removed, by_chance = (motions * slope).sum(1), (inverse * noise).sum((1, 2))
    motions *= (1 - by_chance / (removed + 1e-30)).clamp(min=0)[:, None]
    spreads = torch.tensor([TURN_SPREAD, SHIFT_SPREAD]).repeat_interleave(3)
    # A turn about the two axes across the view shifts the picture by the focal length.
    by_pixel = curvature[:, :3, :3].diagonal(0, 1, 2).sum(1) / 2 / (TURN_SPREAD * focals) ** 2
    excess = max(0.0, float((removed - by_chance).sum()))
    shift = math.sqrt(excess / (float(by_pixel.sum()) + 1e-12))
    motions = motions.nan_to_num().float() * spreads
    return Corrections(motions, log_gains, excess / total, gains_share, shift, spread)


def _slopes(model: Model, rays: Tensor, gains: Tensor, angles: Tensor) -> Tensor:
    """[rays, channels, 3]: the gradient of each colour by the ray's direction."""
    origins, directions = rays.split(3, 1)
    first = normalize(torch.linalg.cross(directions, rays.new_tensor([[0.48, 0.6, 0.64]])))
    second = torch.linalg.cross(directions, first)
    turns = (k * 2 * math.pi / 3 for k in range(3))
    sides = torch.stack([math.cos(turn) * first + math.sin(turn) * second for turn in turns])
    beside = torch.cat([origins.expand_as(sides), normalize(directions + angles * sides, dim=2)], 2)
    colours = model.trace(beside.flatten(0, 1), gains=gains.repeat(3, 1)).colours.view(3, -1, 3)
    return (colours[..., None] * sides[:, :, None]).sum(0) * (2 / 3 / angles[..., None])


def move(cameras: Cameras, motions: Tensor) -> Cameras:
    turns, shifts = motions.split(3, 1)
    generators = torch.linalg.cross(torch.eye(3)[None], turns[:, None])
    rotations, places = cameras.poses.split(3, 2)
    poses = torch.cat([generators.matrix_exp() @ rotations, places + shifts[..., None]], 2)
    return dataclasses.replace(cameras, poses=poses)
