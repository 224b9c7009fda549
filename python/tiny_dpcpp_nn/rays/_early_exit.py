"""Renders rays a few samples at a time, and ends each once it is opaque."""

import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from ._compaction import indices_of
from ._cube_steps import Arrays, Samples, example_marks, pack_marks, sample_arrays, unpack_marks

_MIN_EACH = 4  # samples of a ray in a pass


def _take_samples(
    rays: Tensor,
    offsets: Tensor | None,
    n_steps: int,
    space: int,
    marks: Tensor,
    alive: Tensor,
    n_each: int,
) -> Arrays:
    is_marked = unpack_marks(marks[:, alive])
    rank = is_marked.cumsum(1) - 1
    j, step = (is_marked & (rank < n_each)).nonzero().unbind(1)
    is_left = is_marked & (rank >= n_each)
    marks[:, alive] = pack_marks(is_left)[0]
    steps = (rays[alive], None if offsets is None else offsets[alive], n_steps, space)
    slots = rank[j, step] * len(alive) + j
    return *sample_arrays(steps, j, step, slots, alive.repeat(n_each)), is_left.any(1)


def _blend_samples(
    sums: Tensor,
    alive: Tensor,
    stays_alive: Tensor,
    lengths: Tensor,
    distances: Tensor,
    densities: Tensor,
    colours: Tensor,
    min_light: float,
    min_depth: float,
) -> None:
    colour, distance, opacity = sums[:3, alive], sums[3, alive], sums[4, alive]
    arrays = (lengths, distances, densities, colours)
    for length, t, density, rgb in zip(*(x.split(len(alive)) for x in arrays), strict=True):
        weight = (opacity - 1) * (-density * length).expm1()
        counts = (length != 0) & (density * length >= min_depth) & (1 - opacity >= min_light)
        weight = weight.where(counts, 0)
        colour += weight * rgb.T
        distance = t.where(counts & (opacity < 0.5), distance)
        opacity += weight
    is_opaque = 1 - opacity < min_light
    scale = torch.where(is_opaque, 1 / opacity, 1)
    sums[:, alive] = torch.vstack([colour * scale, distance, opacity * scale])
    stays_alive &= ~is_opaque


def _to_take(generator: Generator) -> tuple:
    arguments = example_marks(generator)[:5]
    return *arguments, torch.arange(0, len(arguments[0]), 2), 21


def _to_blend(generator: Generator) -> tuple:
    alive = torch.arange(0, 90, 3)
    sums = torch.rand(5, 90, generator=generator) / 2
    lengths, distances, densities = torch.rand(3, 6 * len(alive), generator=generator)
    colours = torch.rand(len(lengths), 3, generator=generator).half()
    return sums, alive, alive % 2 == 0, lengths, distances, densities, colours, 0.2, 0.05


_take_samples_op = Operation("TakeSamples", _take_samples, _to_take)
_blend_samples_op = Operation("BlendSamples", _blend_samples, _to_blend)


def render_marked(
    steps: tuple,
    marks: Tensor,
    field_fn: Callable[[Samples], tuple[Tensor, Tensor]],
    min_light: float,
    min_depth: float,
    samples_at_once: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """What `CubeSampler.render` gives. This clears the marks, and waits once for each pass."""
    rays, _, n_steps, _ = steps
    sums = rays.new_zeros(5, len(rays), dtype=torch.promote_types(rays.dtype, torch.float32))
    alive, n_taken = indices_of(marks.any(0)), 0
    while len(alive):
        # Short passes waste few samples behind a surface, but each costs a wait.
        n_each = max(_MIN_EACH, n_taken // 4, samples_at_once // 4 // len(alive))
        n_each = max(1, min(n_each, samples_at_once // len(alive), n_steps - n_taken))
        *arrays, stays_alive = _take_samples_op(*steps, marks, alive, n_each)
        samples = Samples(*arrays)
        densities, colours = field_fn(samples)
        along = (samples.lengths, samples.distances, densities.float(), colours)
        _blend_samples_op(sums, alive, stays_alive, *along, min_light, min_depth)
        alive, n_taken = indices_of(stays_alive, alive), n_taken + n_each
    return sums[:3].T, sums[4], sums[3].where(sums[4] >= 0.5, math.inf)
