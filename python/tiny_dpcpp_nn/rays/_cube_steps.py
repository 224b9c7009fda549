"""The steps of rays through the unit cube, and the marks of those that lie in set cells.

The operations start with four arguments, called `steps` here: rays, offsets, n_steps and space.
`marks` is int32 [words, rays], and bit b of word w stands for step 32 w + b.
"""

import enum
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import normalize, pad

from .._backends.operation import Operation
from ._arguments import widened
from ._contraction import squeeze_outside

NEAR, FAR = 0.05, 1000.0
OPAQUE = 1e12  # a length

Arrays = tuple[Tensor, ...]


class Space(enum.IntEnum):
    """What the cube stands for: [-1, 1]^3, or all of space with or without a sky behind it."""

    BOUNDED = 0
    WITH_SKY = 1
    CONTRACTED = 2


class Samples(NamedTuple):
    """Points along rays. Those that only pad the arrays have no length."""

    positions: Tensor  # [n, 3], in [0, 1]
    lengths: Tensor  # of their steps, in the unit cube
    distances: Tensor  # from their rays' origins, in the rays' own space
    ray_indices: Tensor
    # Only from `sample`:
    packed_info: Tensor | None = None
    fractions: Tensor | None = None  # of their rays' steps that lie before them


def in_cube(points: Tensor, space: int) -> Tensor:
    if space != Space.BOUNDED:
        return squeeze_outside(points, points.abs().amax(-1, keepdim=True))
    return (points + 1) / 2


def step_points(rays: Tensor, offsets: Tensor | None, n_steps: int, space: int) -> Arrays:
    """Positions [rays, steps + 1, 3], their distances, and which rays have any."""
    rays = widened(rays)
    origins, directions = rays.split(3, 1)
    numbers = torch.arange(n_steps + 1, device=rays.device).expand(len(rays), -1)
    parts = (numbers + (0.5 if offsets is None else widened(offsets)[:, None])) / n_steps
    is_real = (rays.abs().sum(1) < 1e20) & directions.any(1)
    if space != Space.BOUNDED:
        t = NEAR + torch.where(3 * parts < 2, 3 * parts, 2 / (3 - 3 * parts).clamp(min=2 / FAR))
    else:
        inverse = (1 / directions).clamp(-1e9, 1e9)
        near = (-origins * inverse - inverse.abs()).amax(1, keepdim=True).clamp(min=0)
        far = (-origins * inverse + inverse.abs()).amin(1, keepdim=True)
        t = near + (far - near) * parts
        is_real &= (near < far)[:, 0]
    points = origins[:, None] + t[..., None] * directions[:, None]
    return in_cube(points, space), t, is_real


def pack_marks(is_marked: Tensor) -> Arrays:
    """The marks of [rays, steps], and the count of each word."""
    words = pad(is_marked.long(), (0, -is_marked.shape[1] % 32)).unflatten(1, (-1, 32))
    marks = (words << torch.arange(32, device=words.device)).sum(2)
    return marks.int().T.contiguous(), words.sum(2)


def unpack_marks(marks: Tensor) -> Tensor:
    return (marks.T[..., None] >> torch.arange(32, device=marks.device) & 1).flatten(1).bool()


def _mark_samples(
    rays: Tensor, offsets: Tensor | None, n_steps: int, space: int, binaries: Tensor
) -> Arrays:
    positions, _, is_real = step_points(rays, offsets, n_steps, space)
    sizes = positions.new_tensor(binaries.shape)
    cells = (positions[:, :-1] * sizes).nan_to_num().clamp(min=0).minimum(sizes - 1).long()
    is_marked = binaries[cells.unbind(2)]
    is_marked[:, -1] |= space == Space.WITH_SKY
    return pack_marks(is_marked & is_real[:, None])


def sample_arrays(
    steps: tuple, ray: Tensor, step: Tensor, slots: Tensor, ray_indices: Tensor
) -> Arrays:
    """Arrays as long as `ray_indices`, with these samples in their slots and padding elsewhere."""
    points, t, _ = step_points(*steps)
    n_steps, space = steps[2:]
    own_lengths = (points[ray, step + 1] - points[ray, step]).norm(dim=1)
    n = len(ray_indices)
    positions, lengths, distances = t.new_full((n, 3), 0.5), t.new_zeros(n), t.new_zeros(n)
    positions[slots], distances[slots] = points[ray, step], t[ray, step]
    lengths[slots] = own_lengths.masked_fill(
        (step == n_steps - 1) & (space == Space.WITH_SKY), OPAQUE
    )
    return positions, lengths, distances, ray_indices


def _to_mark(generator: Generator) -> tuple:
    n_steps, n_cells = 70, 5
    origins, directions = torch.randn(2, 60, 3, generator=generator)
    rays = torch.cat([origins, normalize(directions, dim=1)], 1)
    offsets = torch.rand(len(rays), generator=generator)
    space = Space.BOUNDED if generator.initial_seed() % 2 else Space.WITH_SKY
    # Rounding must not decide which cell a step is in.
    cells = step_points(rays, offsets, n_steps, space)[0] * n_cells
    is_clear = ((cells - cells.round().clamp(1, n_cells - 1)).abs() > 1e-4).flatten(1).all(1)
    binaries = torch.rand(n_cells, n_cells, n_cells, generator=generator) < 0.4
    return rays[is_clear], offsets[is_clear], n_steps, space, binaries


mark_samples = Operation("MarkSamples", _mark_samples, _to_mark)


def example_marks(generator: Generator) -> tuple:
    """The steps, their marks, and the count of each word."""
    arguments = _to_mark(generator)
    return *arguments[:4], *_mark_samples(*arguments)
