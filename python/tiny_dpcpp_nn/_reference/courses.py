"""Sampling rays in a fixed number of steps, in plain torch. kernels/scene/ has the same natively.

`marks` is int32 [words, rays]: bit b of word w stands for step 32 w + b.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .rays.packing import widened

NEAR, FAR = 0.05, 1000.0
OPAQUE = 1e12  # a length

Arrays = tuple[Tensor, ...]


def contract(points: Tensor) -> Tensor:
    """All of space into [0, 1]^3, as in mip-NeRF 360. [-1, 1]^3 keeps its shape in the middle."""
    norm = points.abs().amax(-1, keepdim=True).clamp(min=1)
    return points * ((2 - 1 / norm) / (4 * norm)) + 0.5


def course(rays: Tensor, offsets: Tensor | None, n_steps: int, contracted: bool) -> Arrays:
    """Positions [rays, steps + 1, 3], their distances, and which rays have any."""
    rays = widened(rays)
    origins, directions = rays.split(3, 1)
    steps = torch.arange(n_steps + 1, device=rays.device).expand(len(rays), -1)
    parts = (steps + (0.5 if offsets is None else widened(offsets)[:, None])) / n_steps
    is_real = (rays.abs().sum(1) < 1e20) & directions.any(1)
    if contracted:
        t = NEAR + torch.where(3 * parts < 2, 3 * parts, 2 / (3 - 3 * parts).clamp(min=2 / FAR))
    else:
        inverse = (1 / directions).clamp(-1e9, 1e9)
        near = (-origins * inverse - inverse.abs()).amax(1, keepdim=True).clamp(min=0)
        far = (-origins * inverse + inverse.abs()).amin(1, keepdim=True)
        t = near + (far - near) * parts
        is_real &= (near < far)[:, 0]
    points = origins[:, None] + t[..., None] * directions[:, None]
    return contract(points) if contracted else (points + 1) / 2, t, is_real


def _pack(is_marked: Tensor) -> Arrays:
    """The marks of [rays, steps], and the count of each word."""
    words = pad(is_marked.long(), (0, -is_marked.shape[1] % 32)).unflatten(1, (-1, 32))
    marks = (words << torch.arange(32, device=words.device)).sum(2)
    return marks.int().T.contiguous(), words.sum(2).int()


def _unpack(marks: Tensor) -> Tensor:
    return (marks.T[..., None] >> torch.arange(32, device=marks.device) & 1).flatten(1).bool()


def mark_samples(
    rays: Tensor, offsets: Tensor | None, n_steps: int, contracted: bool, binaries: Tensor
) -> Arrays:
    positions, _, is_real = course(rays, offsets, n_steps, contracted)
    sizes = positions.new_tensor(binaries.shape)
    cells = (positions[:, :-1] * sizes).nan_to_num().clamp(min=0).minimum(sizes - 1).long()
    is_marked = binaries[cells.unbind(2)]
    is_marked[:, -1] |= contracted
    return _pack(is_marked & is_real[:, None])


def _samples(
    courses: tuple, ray: Tensor, step: Tensor, slots: Tensor, ray_indices: Tensor
) -> Arrays:
    """Arrays as long as `ray_indices`, with these samples in their slots and padding elsewhere."""
    points, t, _ = course(*courses)
    n_steps, contracted = courses[2:]
    own_lengths = (points[ray, step + 1] - points[ray, step]).norm(dim=1)
    n = len(ray_indices)
    positions, lengths, distances = t.new_full((n, 3), 0.5), t.new_zeros(n), t.new_zeros(n)
    positions[slots], distances[slots] = points[ray, step], t[ray, step]
    lengths[slots] = own_lengths.masked_fill((step == n_steps - 1) & contracted, OPAQUE)
    return positions, lengths, distances, ray_indices


def pack_marked(
    rays: Tensor,
    offsets: Tensor | None,
    n_steps: int,
    contracted: bool,
    marks: Tensor,
    _ends: Tensor,
    capacity: int,
) -> Arrays:
    is_marked = _unpack(marks)
    counts = is_marked.sum(1)
    ends = counts.cumsum(0)
    packed_info = torch.stack([(ends - counts).clamp(max=capacity), counts * (ends <= capacity)], 1)
    ray, step = is_marked.nonzero()[:capacity].unbind(1)
    ray_indices = pad(ray, (0, capacity - len(ray)), value=max(len(rays) - 1, 0))
    slots = torch.arange(len(ray), device=ray.device)
    courses = (rays, offsets, n_steps, contracted)
    fractions = (step + (0.5 if offsets is None else widened(offsets)[ray])) / n_steps
    fractions = pad(
        fractions.to(torch.promote_types(rays.dtype, torch.float32)), (0, capacity - len(ray))
    )
    return *_samples(courses, ray, step, slots, ray_indices), packed_info, fractions


def keep_visible(
    marks: Tensor,
    packed_info: Tensor,
    lengths: Tensor,
    densities: Tensor,
    max_depth: float,
    min_depth: float,
) -> Arrays:
    is_marked = _unpack(marks)
    starts, counts = packed_info.split(1, 1)
    rank = is_marked.cumsum(1) - 1
    is_marked &= rank < counts
    own = pad(densities * lengths, (0, 1))[(starts + rank).where(is_marked, -1)]
    is_marked &= own >= min_depth
    before = pad(own.where(is_marked, 0), (1, -1)).cumsum(1)
    return _pack(is_marked & (before < max_depth))


def take_samples(
    rays: Tensor,
    offsets: Tensor | None,
    n_steps: int,
    contracted: bool,
    marks: Tensor,
    alive: Tensor,
    n_each: int,
) -> Arrays:
    is_marked = _unpack(marks[:, alive])
    rank = is_marked.cumsum(1) - 1
    j, step = (is_marked & (rank < n_each)).nonzero().unbind(1)
    is_left = is_marked & (rank >= n_each)
    marks[:, alive] = _pack(is_left)[0]
    courses = (rays[alive], None if offsets is None else offsets[alive], n_steps, contracted)
    slots = rank[j, step] * len(alive) + j
    return *_samples(courses, j, step, slots, alive.repeat(n_each)), is_left.any(1)


def blend_samples(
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
