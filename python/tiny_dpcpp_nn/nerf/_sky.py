"""Tells the sky from surfaces.

Pictures say nothing of a plain colour's distance, so a field is free to paint the sky onto walls.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d

from .._files.extras import import_extra
from ..rays import Cameras
from ._stereo import spread_evenly

MIN_BLUE, MAX_WARMTH = 0.6, 0.02  # of a sky: its blue, and by how much its red exceeds that
# The contrast among adjacent rays that ends a plain region: at least, and times the rays a side.
MIN_EDGE, EDGE_SLOPE = 0.03, 8
MIN_SHARE = 0.1  # of a plain region that must be known as sky, for all of it to count as such
MIN_LIKELIHOOD = 0.5
MAX_VIEWS = 32  # whose skies are looked for in the others


def likelihood(directions: Tensor, colours: Tensor, up: Tensor) -> Tensor:
    """From 0 to 1. A sky lies above the horizon, is white or blue, and outshines most walls."""
    red, _, blue = colours.unbind(-1)
    may_be = ((directions * up).sum(-1) > 0) & (red - blue <= MAX_WARMTH)
    return ((blue - MIN_BLUE) / (1 - MIN_BLUE)).clamp_(0, 1).pow_(3).mul_(may_be)


class Picture(NamedTuple):
    """What a lattice of rays over a camera's view meets, each as [height, width, ...]."""

    points: Tensor
    directions: Tensor
    colours: Tensor


def find_skies(pictures: list[Picture], cameras: Cameras, up: Tensor, reach: float) -> list[Tensor]:
    """Masks of the plain regions that leave a view as a sky would, or run on beyond `reach`.

    What is sky in one view is so in the others too.
    """
    regions = [_plain_regions(picture, up) for picture in pictures]
    are_far = [~(picture.points.abs().amax(2) < reach) for picture in pictures]
    skies = [
        _spread(is_far, own) | _open_and_bright(picture, own, up)
        for picture, own, is_far in zip(pictures, regions, are_far, strict=True)
    ]
    having = [i for i, sky in enumerate(skies) if sky.any()]
    known = {having[k]: skies[having[k]] for k in spread_evenly(len(having), MAX_VIEWS)}
    for i, (picture, own) in enumerate(zip(pictures, regions, strict=True)):
        is_sky, is_open = skies[i].clone(), (own > 0) & ~skies[i]
        is_sky[is_open] = _in_any(known, cameras, picture.points[is_open])
        with_edges = max_pool2d(_spread(is_sky, own)[None].float(), 5, 1, 2)
        skies[i] = with_edges[0] > 0
    return skies


def _plain_regions(picture: Picture, up: Tensor) -> Tensor:
    """Those above the horizon, numbered from 1."""
    label = import_extra("skimage.measure", "mesh", "a mesh").label
    planes = picture.colours.clamp(0, 1).permute(2, 0, 1)
    contrast = (max_pool2d(planes, 3, 1, 1) + max_pool2d(-planes, 3, 1, 1)).amax(0)
    is_plain = contrast < max(MIN_EDGE, EDGE_SLOPE / max(contrast.shape))
    is_above = picture.directions @ up > 0
    return torch.from_numpy(label((is_plain & is_above).numpy(), connectivity=1)).long()


def _open_and_bright(picture: Picture, regions: Tensor, up: Tensor) -> Tensor:
    """The regions that have a sky's colour along a good part of the picture's edge."""
    is_bright = likelihood(picture.directions, picture.colours, up) > MIN_LIKELIHOOD
    is_bright[1:-1, 1:-1] = False
    counts = regions.flatten().bincount(is_bright.flatten().float())
    return (regions > 0) & (counts > MIN_SHARE * max(regions.shape))[regions]


def _spread(is_sky: Tensor, regions: Tensor) -> Tensor:
    sizes, counts = (regions.flatten().bincount(x) for x in (None, is_sky.flatten().float()))
    return (regions > 0) & (counts > MIN_SHARE * sizes)[regions]


def _in_any(masks: dict[int, Tensor], cameras: Cameras, points: Tensor) -> Tensor:
    """Whether each point lies in the mask of some camera, which spans its picture."""
    is_in = torch.zeros(len(points), dtype=torch.bool)
    for i, mask in masks.items():
        places = (2 * cameras.project(i, points) / cameras.sizes[i] - 1).nan_to_num(2, 2, 2)
        values = grid_sample(mask[None, None].float(), places[None, None], align_corners=False)
        is_in |= values.flatten() > 0.5
    return is_in
