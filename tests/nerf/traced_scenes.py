"""Small ray-traced scenes of painted balls, with their true distances."""

import dataclasses
import math

import torch
from torch.nn.functional import normalize

from tiny_dpcpp_nn._files.images import to_bytes
from tiny_dpcpp_nn.nerf import Scene, Views
from tiny_dpcpp_nn.nerf._layout import look_at_origin
from tiny_dpcpp_nn.rays import Cameras

BALLS = [((0, 0, 0), 0.5), ((0.55, 0.3, 0.1), 0.25), ((-0.4, -0.45, 0.3), 0.22)]
PEBBLES = [((0.3, 0.2, 0.1), 0.25), ((-0.4, -0.1, 0.1), 0.2), ((0.0, -0.5, 0.05), 0.15)]
FIGURE = BALLS + [((0, 0, z), 0.3) for z in (0.6, 1, 1.4, -0.6, -1, -1.4)]
SIDE = 48


def trace(rays, balls, ground=False, sky=None):
    """RGBA and distances. With no `sky`, what meets nothing is clear."""
    origins, directions = rays.split(3, -1)
    t = torch.full(rays.shape[:-1], math.inf)
    if ground:
        t = (-origins[..., 2] / directions[..., 2].clamp(max=-1e-3)).where(
            directions[..., 2] < 0, t
        )
    for centre, radius in balls:
        offsets = origins - torch.tensor(centre)
        along = (directions * offsets).sum(-1)
        gap = radius**2 - (offsets - along[..., None] * directions).square().sum(-1)
        t = t.minimum(-along - gap.sqrt()).where(gap > 0, t)
    is_hit = t.isfinite()[..., None]
    points = origins + directions * t.nan_to_num(posinf=0)[..., None]
    phases = 5 * points / (1 + points.norm(dim=-1, keepdim=True) / 2)  # Far things are coarser.
    colours = 0.5 + 0.45 * (phases + phases.roll(-1, -1).sin()).sin()
    colours = colours.where(is_hit, torch.tensor(1.0 if sky is None else sky))
    return torch.cat([colours, is_hit | (sky is not None)], -1), t


def shoot(places, aims, focal, **world):
    """Every eighth view is held out. The training views have their true depths."""
    poses = look_at_origin(places - aims, torch.tensor([0.0, 0, 1]))
    poses[:, :, 3] = places
    sizes = torch.full((len(poses), 2), SIDE)
    cameras = Cameras(poses, sizes, sizes * float(focal), sizes / 2)

    def views(indices):
        traced = [trace(cameras.view_rays(i), **world) for i in indices]
        images, depths = (
            [to_bytes(x) for x, _ in traced],
            [t.nan_to_num(posinf=0) for _, t in traced],
        )
        return Views(cameras[indices], images, [None] * len(indices), depths=depths)

    everything = list(range(len(poses)))
    return Scene(views([i for i in everything if i % 8]), views(everything[::8]))


def with_train(scene, **changes):
    return dataclasses.replace(scene, train=dataclasses.replace(scene.train, **changes))


def ring(distance, lowest, highest, n=32):
    """Places round the origin, between two elevations in degrees."""
    turns, rises = (
        2.4 * torch.arange(n),
        lowest + (highest - lowest) * (torch.arange(n) * 0.618 % 1),
    )
    level = torch.stack([turns.cos(), turns.sin(), rises.deg2rad().tan()], 1)
    return distance * normalize(level)


def balls(**world):
    return shoot(ring(2.5, -15, 45), 0, 1.37, balls=BALLS, **world)


def long_lens(focal=7.3):
    return shoot(ring(2 * focal, 45, 70), 0, focal, balls=PEBBLES, ground=True)


def horizon(sky=None):
    return shoot(
        ring(2.5, 14, 20), torch.tensor([0, 0, 0.5]), 1, balls=PEBBLES, ground=True, sky=sky
    )


def parallel_cameras(distance=2.5, sky=None):
    shifts = torch.rand(24, 3, generator=torch.Generator().manual_seed(0)) * 0.6 - 0.3
    aims = shifts * torch.tensor([1, 0, 1])
    return shoot(aims - torch.tensor([0, distance, 0]), aims, distance / 1.8, balls=BALLS, sky=sky)


def close_views():
    """A long figure, of which each view shows a part."""
    aims = (torch.arange(40) * 0.618 % 1 * 2.6 - 1.3)[:, None] * torch.tensor([0, 0, 1])
    return shoot(aims + ring(2, 0, 0, 40), aims, 1.37, balls=FIGURE)
