"""Samples rays through the unit cube: for training with no wait, and for pictures in rounds."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .._operations.courses import (
    blend_samples,
    keep_visible,
    mark_samples,
    pack_marked,
    take_samples,
)

_MIN_EACH = 4  # samples of a ray in a round


class Samples(NamedTuple):
    """Points along rays. Those that only pad the arrays have no length."""

    positions: Tensor  # [n, 3], in [0, 1]
    lengths: Tensor  # of their steps, in the unit cube
    distances: Tensor  # from their rays' origins, in the rays' own space
    ray_indices: Tensor
    # Only from `sample`:
    packed_info: Tensor | None = None
    fractions: Tensor | None = None  # of their rays' steps that lie before them


@dataclasses.dataclass(frozen=True)
class CubeSampler:
    """Divides each ray into `n_steps`, and samples the steps that lie in a grid's set cells.

    Rays are [n, 6] origins and unit directions. The unit cube, which the grid covers, stands for
    [-1, 1]^3 or, if `contracted`, for all of space.
    """

    n_steps: int
    contracted: bool = False

    @torch.no_grad()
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
    ) -> Samples:
        """Samples sorted by ray. `density_fn` maps positions to densities, to drop hidden ones.

        With capacities, for the result and for the function, nothing waits for the device. The
        arrays are padded to that size, and the rays that do not fit get no samples.
        """
        _check_thresholds(early_stop_eps, alpha_thre)
        courses = (rays, offsets, self.n_steps, self.contracted)
        marks, counts = mark_samples(*courses, binaries)
        if density_fn is not None:
            all_marked = _place(courses, marks, counts, density_capacity)
            densities = density_fn(all_marked.positions).float()
            limits = -math.log(early_stop_eps or 1e-45), -math.log1p(-alpha_thre)
            marks, counts = keep_visible(
                marks, all_marked.packed_info, all_marked.lengths, densities, *limits
            )
        return _place(courses, marks, counts, capacity)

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
        courses = (rays, None, self.n_steps, self.contracted)
        marks, _ = mark_samples(*courses, binaries)
        sums = rays.new_zeros(5, len(rays), dtype=torch.promote_types(rays.dtype, torch.float32))
        alive, n_taken = marks.any(0).nonzero()[:, 0], 0
        while len(alive):
            # Short rounds waste few samples behind a surface, but each costs a wait.
            n_each = max(_MIN_EACH, n_taken // 4, samples_at_once // 4 // len(alive))
            n_each = max(1, min(n_each, samples_at_once // len(alive), self.n_steps - n_taken))
            *arrays, stays_alive = take_samples(*courses, marks, alive, n_each)
            samples = Samples(*arrays)
            densities, colours = field_fn(samples)
            along = (samples.lengths, samples.distances, densities.float(), colours)
            blend_samples(
                sums, alive, stays_alive, *along, early_stop_eps, -math.log1p(-alpha_thre)
            )
            alive, n_taken = alive[stays_alive], n_taken + n_each
        return sums[:3].T, sums[4], sums[3].where(sums[4] >= 0.5, math.inf)


def _check_thresholds(early_stop_eps: float, alpha_thre: float) -> None:
    for name, value in (("early_stop_eps", early_stop_eps), ("alpha_thre", alpha_thre)):
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be from 0 to below 1, but is {value}")


def _place(courses: tuple, marks: Tensor, counts: Tensor, capacity: int | None) -> Samples:
    ends = counts.view(-1).cumsum(0, dtype=torch.int32)
    if capacity is None:
        capacity = int(ends[-1]) if len(ends) else 0
    return Samples(*pack_marked(*courses, marks, ends, capacity))
