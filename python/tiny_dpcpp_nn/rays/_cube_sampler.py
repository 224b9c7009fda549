"""Samples rays through the unit cube: for training with no wait, and for pictures."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._backends.operation import Operation
from ._arguments import uncompiled, widened
from ._capacity import checked_capacity, watch_capacity
from ._cube_steps import (
    Arrays,
    Samples,
    Space,
    example_marks,
    in_cube,
    mark_samples,
    pack_marks,
    sample_arrays,
    unpack_marks,
)
from ._early_exit import render_marked
from ._ray_gradients import attached


def _pack_marked(
    rays: Tensor,
    offsets: Tensor | None,
    n_steps: int,
    space: int,
    marks: Tensor,
    _ends: Tensor,
    capacity: int,
) -> Arrays:
    is_marked = unpack_marks(marks)
    counts = is_marked.sum(1)
    ends = counts.cumsum(0)
    packed_info = torch.stack([(ends - counts).clamp(max=capacity), counts * (ends <= capacity)], 1)
    ray, step = is_marked.nonzero()[:capacity].unbind(1)
    ray_indices = pad(ray, (0, capacity - len(ray)), value=max(len(rays) - 1, 0))
    slots = torch.arange(len(ray), device=ray.device)
    steps = (rays, offsets, n_steps, space)
    fractions = (step + (0.5 if offsets is None else widened(offsets)[ray])) / n_steps
    fractions = pad(
        fractions.to(torch.promote_types(rays.dtype, torch.float32)), (0, capacity - len(ray))
    )
    return *sample_arrays(steps, ray, step, slots, ray_indices), packed_info, fractions


def _keep_visible(
    marks: Tensor,
    packed_info: Tensor,
    lengths: Tensor,
    densities: Tensor,
    max_depth: float,
    min_depth: float,
) -> Arrays:
    is_marked = unpack_marks(marks)
    starts, counts = packed_info.split(1, 1)
    rank = is_marked.cumsum(1) - 1
    is_marked &= rank < counts
    own = pad(densities * lengths, (0, 1))[(starts + rank).where(is_marked, -1)]
    is_marked &= own >= min_depth
    before = pad(own.where(is_marked, 0), (1, -1)).cumsum(1)
    return pack_marks(is_marked & (before < max_depth))


def _to_place(generator: Generator) -> tuple:
    *arguments, counts = example_marks(generator)
    return *arguments, counts.flatten().cumsum(0), 900


def _to_keep(generator: Generator) -> tuple:
    arguments = _to_place(generator)
    packed_info = _pack_marked(*arguments)[4]
    lengths, densities = torch.randint(4, (2, arguments[-1]), generator=generator) / 4
    return arguments[4], packed_info, lengths, densities, 2.1, 0.1


_pack_marked_op = Operation("PackMarked", _pack_marked, _to_place)
_keep_visible_op = Operation("KeepVisible", _keep_visible, _to_keep)


@dataclasses.dataclass(frozen=True)
class CubeSampler:
    """Divides each ray into `n_steps`, and samples the steps that lie in a grid's set cells.

    Rays are [n, 6] origins and unit directions. The unit cube, which the grid covers, stands for
    [-1, 1]^3 or, if `contracted`, for all of space. Then a ray's last step is an opaque `sky`.
    """

    n_steps: int
    contracted: bool = False
    sky: bool = True

    @property
    def _space(self) -> Space:
        if not self.contracted:
            return Space.BOUNDED
        return Space.WITH_SKY if self.sky else Space.CONTRACTED

    def to_cube(self, points: Tensor) -> Tensor:
        """The positions in the unit cube of [..., 3] points in the rays' space."""
        return in_cube(points, self._space)

    @uncompiled
    def sample(
        self,
        rays: Tensor,
        binaries: Tensor,
        offsets: Tensor | None = None,
        *,
        capacity: int | None = None,
        density_fn: Callable[[Tensor], Tensor] | None = None,
        density_capacity: int | None = None,
        early_stop_eps: float = 1e-3,
        alpha_thre: float = 0.0,
        may_drop: bool = False,
    ) -> Samples:
        """Samples sorted by ray. `density_fn` maps positions to densities, to drop hidden ones.

        With capacities, for the result and for the function, nothing waits for the device. The
        arrays are padded to that size, and the rays that do not fit get no samples. A warning says
        so, unless they `may_drop`. The positions have gradients to the rays.
        """
        _check_thresholds(early_stop_eps, alpha_thre)
        steps = (rays, offsets, self.n_steps, self._space)
        marks, counts = mark_samples(*steps, binaries)
        if density_fn is not None:
            found = _place(steps, marks, counts, density_capacity, may_drop)
            with torch.no_grad():
                densities = density_fn(found.positions).float()
            limits = -math.log(early_stop_eps or 1e-45), -math.log1p(-alpha_thre)
            marks, counts = _keep_visible_op(
                marks, found.packed_info, found.lengths, densities, *limits
            )
        samples = _place(steps, marks, counts, capacity, may_drop)
        if torch.is_grad_enabled() and rays.requires_grad:
            return attached(samples, rays, self._space)
        return samples

    @torch.no_grad()
    def render(
        self,
        rays: Tensor,
        binaries: Tensor,
        field_fn: Callable[[Samples], tuple[Tensor, Tensor]],
        *,
        early_stop_eps: float = 0.01,
        alpha_thre: float = 0.0,
        samples_at_once: int = 2**23,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Colours [n, 3] on black, opacities and distances, with no gradient.

        `field_fn` gives densities and colours. A ray ends once less than `early_stop_eps` of its
        light is left. Its distance is that at which half is gone, or else infinite.
        """
        _check_thresholds(early_stop_eps, alpha_thre)
        steps = (rays, None, self.n_steps, self._space)
        marks, _ = mark_samples(*steps, binaries)
        limits = early_stop_eps, -math.log1p(-alpha_thre)
        return render_marked(steps, marks, field_fn, *limits, samples_at_once)


def _check_thresholds(early_stop_eps: float, alpha_thre: float) -> None:
    for name, value in (("early_stop_eps", early_stop_eps), ("alpha_thre", alpha_thre)):
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be from 0 to below 1, but is {value}")


def _place(
    steps: tuple, marks: Tensor, counts: Tensor, capacity: int | None, may_drop: bool
) -> Samples:
    ends = counts.view(-1).cumsum(0)
    if capacity is None:
        capacity = int(ends[-1]) if len(ends) else 0
    elif not may_drop:
        watch_capacity(ends, checked_capacity("a capacity", capacity))
    return Samples(*_pack_marked_op(*steps, marks, ends, capacity))
