"""Sampling rays in a fixed number of steps: into a budget, or round by round."""

import torch
from torch import Generator
from torch.nn.functional import normalize

from .._backends.operation import Operation
from .._reference import courses as reference
from .._reference.losses import LOSSES
from .._reference.ray_loss import ray_loss as reference_ray_loss

_N_STEPS, _N_CELLS = 70, 5


def _to_mark(generator: Generator) -> tuple:
    origins, directions = torch.randn(2, 60, 3, generator=generator)
    rays = torch.cat([origins, normalize(directions, dim=1)], 1)
    offsets = torch.rand(len(rays), generator=generator)
    contracted = generator.initial_seed() % 2 == 0
    # Rounding must not decide which cell a step is in.
    cells = reference.course(rays, offsets, _N_STEPS, contracted)[0] * _N_CELLS
    is_clear = ((cells - cells.round().clamp(1, _N_CELLS - 1)).abs() > 1e-4).flatten(1).all(1)
    binaries = torch.rand(_N_CELLS, _N_CELLS, _N_CELLS, generator=generator) < 0.4
    return rays[is_clear], offsets[is_clear], _N_STEPS, contracted, binaries


def _to_place(generator: Generator) -> tuple:
    *courses, binaries = _to_mark(generator)
    marks, counts = mark_samples.reference(*courses, binaries)
    return *courses, marks, counts.flatten().cumsum(0, dtype=torch.int32), 900


def _to_keep(generator: Generator) -> tuple:
    arguments = _to_place(generator)
    packed_info = pack_marked.reference(*arguments)[4]
    lengths, densities = torch.randint(4, (2, arguments[-1]), generator=generator) / 4
    return arguments[4], packed_info, lengths, densities, 2.1, 0.1


def _to_take(generator: Generator) -> tuple:
    arguments = _to_place(generator)[:5]
    return *arguments, torch.arange(0, len(arguments[0]), 2), 21


def _to_blend(generator: Generator) -> tuple:
    alive = torch.arange(0, 90, 3)
    sums = torch.rand(5, 90, generator=generator) / 2
    lengths, distances, densities = torch.rand(3, 6 * len(alive), generator=generator)
    colours = torch.rand(len(lengths), 3, generator=generator).half()
    return sums, alive, alive % 2 == 0, lengths, distances, densities, colours, 0.2, 0.05


def _to_score(generator: Generator) -> tuple:
    counts = torch.randint(70, (20,), generator=generator)
    packed_info = torch.stack([(counts + 2).cumsum(0) - counts, counts], 1)
    n = int(counts.sum()) + 50
    densities, lengths, fractions = torch.rand(3, n, generator=generator) / 3
    colours = torch.rand(n, 3, generator=generator)
    pixels = torch.rand(2, len(counts), 3, generator=generator)
    kind = list(LOSSES).index("Huber")
    return densities, colours, lengths, fractions.cumsum(0) / 99, packed_info, *pixels, kind, 0.5


mark_samples = Operation("MarkSamples", reference.mark_samples, _to_mark)
pack_marked = Operation("PackMarked", reference.pack_marked, _to_place)
keep_visible = Operation("KeepVisible", reference.keep_visible, _to_keep)
take_samples = Operation("TakeSamples", reference.take_samples, _to_take)
blend_samples = Operation("BlendSamples", reference.blend_samples, _to_blend)
ray_loss = Operation("RayLoss", reference_ray_loss, _to_score)
