"""Mip-NeRF 360's distortion loss."""

from typing import Any

import torch
from torch import Generator, Tensor

from .._autograd.operations import Differentiable
from .._backends.backward import Backward
from .._backends.operation import Operation
from ._arguments import widened
from ._packing import (
    WHERE_SCHEMA,
    Packing,
    Where,
    by_ray,
    example_intervals,
    example_values,
    example_where,
    flat,
    locate,
)


def distortion_reference(
    weights: Tensor, t_starts: Tensor, t_ends: Tensor, *where: Any
) -> tuple[Tensor]:
    packing = Packing(weights, Where(*where))
    weights, t_starts, t_ends = packing.held(weights), widened(t_starts), widened(t_ends)
    # Counted from each ray's first sample, midpoints keep the digits of their differences.
    firsts = torch.arange(len(weights), device=weights.device) - packing.places
    middles = t_starts - t_starts.detach()[firsts] + (t_ends - t_starts) / 2
    mass, moment = (packing.scan(x, False, False) for x in (weights, weights * middles))
    terms = 2 * weights * (middles * mass - moment) + weights**2 * (t_ends - t_starts) / 3
    return (packing.total(terms[:, None]),)


def _example(generator: Generator) -> tuple:
    return example_values(generator), *example_intervals(generator), *example_where()


_distortion = Differentiable(
    Backward(Operation("Distortion", distortion_reference, _example), 3, 1),
    f"Tensor weights, Tensor t_starts, Tensor t_ends, {WHERE_SCHEMA}",
    lambda *arguments: [(arguments[3], 1)],
)


def distortion(
    weights: Tensor,
    t_starts: Tensor,
    t_ends: Tensor,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    *,
    packed_info: Tensor | None = None,
) -> Tensor:
    """Mip-NeRF 360's loss for each ray, `[n_rays, 1]`, which draws its weights together."""
    where = locate(weights, packed_info, ray_indices, n_rays)
    bounds = flat("t_starts", t_starts, weights), flat("t_ends", t_ends, weights)
    return by_ray(_distortion(weights.flatten(), *bounds, *where)[0], weights, where)
