"""The operations that find where rays meet boxes and set cells."""

import torch
from torch import Generator, Tensor

from ..._backends.operation import Operation
from ..._reference.rays import marching


def _rays(generator: Generator) -> tuple[Tensor, Tensor]:
    origins, targets = 2 * torch.rand(2, 37, 3, generator=generator) - 1
    return 3 * origins, targets - 3 * origins


def _grid(generator: Generator) -> tuple[Tensor, Tensor]:
    binaries = torch.rand(2, 9, 14, 12, generator=generator) < 0.3
    binaries[:, :, 4:12] = False
    return binaries, torch.tensor([[-1.0] * 3 + [1.0] * 3, [-2.0] * 3 + [2.0] * 3])


def _count(generator: Generator) -> tuple:
    binaries, boxes = _grid(generator)
    grid = (binaries, *marching.pack_grid(binaries, boxes))
    jitters = torch.rand(37, generator=generator)
    return *_rays(generator), *grid, None, None, jitters, 0.1, 1.5, 0.004, 0.005, None, 40, 1000


def _place(generator: Generator) -> tuple:
    arguments = _count(generator)
    firsts, _, counts = marching.count_samples(*arguments)
    return *arguments[:-3], firsts, counts.cumsum(0), int(counts.sum())


intersect_boxes = Operation(
    "IntersectBoxes", marching.intersect_boxes, lambda g: (*_rays(g), _grid(g)[1], 0.2, 1.2, -1.0)
)
pack_grid = Operation("PackGrid", marching.pack_grid, _grid)
count_samples = Operation("CountSamples", marching.count_samples, _count)
place_samples = Operation("PlaceSamples", marching.place_samples, _place)
