"""Rays through pixels, and batches of random pixels."""

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from .._reference import cameras as reference

_N_PIXELS = 48  # of each camera in the examples


def _cameras(generator: Generator) -> tuple[Tensor, Tensor]:
    """One with each lens, of 8 x 6 pixels. The fisheye's corners show nothing."""
    lenses = [
        [7, 8, 4.5, 2.5, -0.2, 0.1, 0.01, 0.004, -0.003, 0, 0, 1000, 8],
        [3, 3, 4, 3, -0.1, 0, 0, 0, 0, 0.001, 1, 1.9, 8],
        [8 / torch.pi / 2, 6 / torch.pi, 4, 3, 0, 0, 0, 0, 0, 0, 2, 1000, 8],
    ]
    table = torch.cat([torch.randn(3, 12, generator=generator), torch.tensor(lenses)], 1)
    return table, torch.arange(3) * _N_PIXELS


def _pool(generator: Generator) -> tuple:
    rgba = torch.randint(256, (3 * _N_PIXELS, 4), dtype=torch.uint8, generator=generator)
    runs = torch.tensor([0, 20, 30]), torch.tensor([3, 40, 70]), 100
    return *_cameras(generator), rgba, *runs, None, 300, 2**40 + 7


camera_rays = Operation(
    "CameraRays",
    reference.camera_rays,
    lambda generator: (*_cameras(generator), torch.arange(3 * _N_PIXELS)),
)
draw_pixels = Operation("DrawPixels", reference.draw_pixels, _pool)
