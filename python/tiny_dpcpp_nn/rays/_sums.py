"""Weighted sums along rays."""

from typing import Any

import torch
from torch import Generator, Tensor

from .._autograd.operations import Differentiable
from .._backends.backward import Backward
from .._backends.operation import Operation
from ._arguments import check_indices, require_shape, tainted, widened
from ._packing import (
    WHERE_SCHEMA,
    Packing,
    Where,
    by_ray,
    count_rays,
    example_indices,
    example_values,
    example_where,
    flat_channels,
    locate,
    require_flat,
)


def _accumulate(weights: Tensor, values: Tensor | None, *where: Any) -> tuple[Tensor]:
    packing = Packing(weights, Where(*where))
    terms = packing.held(weights)[:, None]
    return (packing.total(terms if values is None else terms * values),)


def _accumulate_by_index(
    weights: Tensor, values: Tensor | None, ray_indices: Tensor, n_rays: int
) -> tuple[Tensor]:
    nearest = ray_indices.long().clamp(0, n_rays - 1)
    terms = tainted(widened(weights), nearest != ray_indices)[:, None]
    terms = terms if values is None else terms * values
    return (terms.new_zeros(n_rays, terms.shape[1]).index_add(0, nearest, terms),)


def _terms(generator: Generator, n_channels: int = 37) -> tuple[Tensor, Tensor]:
    return example_values(generator), example_values(generator, n_channels)


def _partly_shuffled(generator: Generator) -> tuple:
    indices, n_rays = example_indices()
    indices[-50:] = torch.randint(n_rays, (50,), generator=generator)
    return *_terms(generator, 7), indices, n_rays


def _shape(values: Tensor | None, n_rays: int) -> list[tuple[int, int]]:
    return [(n_rays, 1 if values is None else values.shape[1])]


accumulate = Differentiable(
    Backward(Operation("Accumulate", _accumulate, lambda g: (*_terms(g), *example_where())), 2, 1),
    f"Tensor weights, Tensor? values, {WHERE_SCHEMA}",
    lambda _, values, n_rays, *__: _shape(values, n_rays),
)
accumulate_by_index = Differentiable(
    Backward(Operation("AccumulateByIndex", _accumulate_by_index, _partly_shuffled), 2, 1),
    "Tensor weights, Tensor? values, Tensor ray_indices, SymInt n_rays",
    lambda _, values, __, n_rays: _shape(values, n_rays),
)


def accumulate_along_rays(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    *,
    packed_info: Tensor | None = None,
) -> Tensor:
    """Each ray's sum of `weights` times `values`, `[n_rays, channels]`. No values count as ones.

    `ray_indices` may have any order.
    """
    if ray_indices is None or packed_info is not None:
        where = locate(weights, packed_info, None, None)
        values = None if values is None else flat_channels("values", values, weights)
        return by_ray(accumulate(weights.flatten(), values, *where)[0], weights, where)
    require_flat(weights)
    require_shape("ray_indices", ray_indices, weights.shape)
    values = None if values is None else flat_channels("values", values, weights)
    n_rays = count_rays(ray_indices, n_rays)
    check_indices("ray_indices", ray_indices, n_rays, "the rays")
    if torch.are_deterministic_algorithms_enabled():  # The kernel adds a ray's runs in any order.
        ray_indices, order = ray_indices.sort(stable=True)
        weights, values = weights[order], None if values is None else values[order]
    return accumulate_by_index(weights, values, ray_indices, n_rays)[0]  # type: ignore[no-any-return]


def accumulate_along_rays_(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    outputs: Tensor | None = None,
) -> None:
    """Adds `accumulate_along_rays` to `outputs`, which has a row for each ray."""
    if outputs is None:
        raise ValueError("accumulate_along_rays_ needs the outputs that it adds to")
    sums = accumulate_along_rays(weights, values, ray_indices, outputs.shape[0])
    require_shape("outputs", outputs, sums.shape)
    outputs.add_(sums)
