"""Volume rendering, sums, scans and the distortion loss. All are differentiable."""

import torch
from torch import Tensor

from .packing import Packing, widened

MIN_OPACITY = torch.finfo(torch.float32).eps  # that divides an expected depth


def composite(
    sigmas: Tensor,
    t_starts: Tensor | None,
    t_ends: Tensor | None,
    rgbs: Tensor | None,
    background: Tensor | None,
    n_rays: int,
    packed_info: Tensor | None,
    ray_indices: Tensor | None,
    is_density: bool,
    expected_depths: bool,
) -> tuple[Tensor, ...]:
    packing = Packing(sigmas, n_rays, packed_info, ray_indices)
    alphas = packing.checked(sigmas)
    if t_starts is None or t_ends is None:
        t_starts = t_ends = torch.zeros_like(alphas)
    t_starts, t_ends = widened(t_starts), widened(t_ends)
    if is_density:
        exponents = -alphas * (t_ends - t_starts)
        alphas, passed = -exponents.expm1(), exponents.exp()
    else:
        passed = 1 - alphas
    trans = packing.scan(passed, is_product=True, is_inclusive=False)
    weights = trans * alphas
    colours = packing.total(weights[:, None] * (weights[:, None][:, :0] if rgbs is None else rgbs))
    opacities = packing.total(weights[:, None])
    depths = packing.total((weights * (t_starts + t_ends) / 2)[:, None])
    if background is not None:
        colours = colours + (1 - opacities) * background
    if expected_depths:
        depths = depths / opacities.clamp(min=MIN_OPACITY)
    return colours, opacities, depths, weights, trans, alphas.clone()


def accumulate(
    weights: Tensor,
    values: Tensor | None,
    n_rays: int,
    packed_info: Tensor | None,
    ray_indices: Tensor | None,
) -> tuple[Tensor]:
    packing = Packing(weights, n_rays, packed_info, ray_indices)
    terms = packing.checked(weights)[:, None]
    return (packing.total(terms if values is None else terms * values),)


def scan(
    inputs: Tensor,
    n_rays: int,
    packed_info: Tensor | None,
    ray_indices: Tensor | None,
    is_product: bool,
    is_inclusive: bool,
) -> tuple[Tensor]:
    packing = Packing(inputs, n_rays, packed_info, ray_indices)
    return (packing.scan(packing.checked(inputs), is_product, is_inclusive),)


def distortion(
    weights: Tensor,
    t_starts: Tensor,
    t_ends: Tensor,
    n_rays: int,
    packed_info: Tensor | None,
    ray_indices: Tensor | None,
) -> tuple[Tensor]:
    packing = Packing(weights, n_rays, packed_info, ray_indices)
    weights, t_starts, t_ends = packing.checked(weights), widened(t_starts), widened(t_ends)
    # Counted from each ray's first sample, midpoints keep the digits of their differences.
    firsts = torch.arange(len(weights), device=weights.device) - packing.places
    middles = t_starts - t_starts.detach()[firsts] + (t_ends - t_starts) / 2
    mass, moment = (packing.scan(x, False, False) for x in (weights, weights * middles))
    terms = 2 * weights * (middles * mass - moment) + weights**2 * (t_ends - t_starts) / 3
    return (packing.total(terms[:, None]),)
