"""Volume rendering: each sample's weight, and each ray's colour, opacity and depth."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from .._autograd.operations import Differentiable
from .._backends.backward import Backward
from .._backends.operation import Operation
from ._arguments import broadcast, floating, require_shape, widened
from ._capacity import without_spares
from ._packing import (
    WHERE_SCHEMA,
    Packing,
    Where,
    by_ray,
    example_intervals,
    example_values,
    example_where,
    flat,
    flat_channels,
    locate,
)
from ._sums import accumulate

Field = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]

_MAX_FUSED_CHANNELS = 4
_MIN_OPACITY = torch.finfo(torch.float32).eps  # that divides an expected depth


def composite_reference(
    sigmas: Tensor,
    t_starts: Tensor | None,
    t_ends: Tensor | None,
    rgbs: Tensor | None,
    background: Tensor | None,
    is_density: bool,
    expected_depths: bool,
    *where: Any,
) -> tuple[Tensor, ...]:
    packing = Packing(sigmas, Where(*where))
    alphas = packing.held(sigmas)
    if t_starts is None or t_ends is None:
        t_starts = t_ends = torch.zeros_like(alphas)
    t_starts, t_ends = widened(t_starts), widened(t_ends)
    if is_density:
        lengths = t_ends - t_starts
        exponents = -alphas.masked_fill((lengths == 0) & (alphas == torch.inf), 0) * lengths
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
        depths = depths / opacities.clamp(min=_MIN_OPACITY)
    return colours, opacities, depths, weights, trans, alphas.clone()


def _example(generator: Generator) -> tuple:
    sigmas, rgbs = 12 * example_values(generator), example_values(generator, 3).half()
    where = example_where()
    background = torch.rand(where.n_rays, 3, generator=generator)
    return sigmas, *example_intervals(generator), rgbs, background, True, True, *where


def _shapes(sigmas: Tensor, *arguments: Any) -> list[Sequence[int]]:
    _, _, rgbs, *_, n_rays, _, _ = arguments
    n_channels = 0 if rgbs is None else rgbs.shape[1]
    return [(n_rays, n_channels), (n_rays, 1), (n_rays, 1), *[sigmas.shape] * 3]


_composite_op = Operation("Composite", composite_reference, _example)
_composite = Differentiable(
    Backward(_composite_op, 5, 6, kept=lambda _, results: (results[4],)),  # which is `trans`
    "Tensor sigmas, Tensor? t_starts, Tensor? t_ends, Tensor? rgbs, Tensor? background, "
    f"bool is_density, bool expected_depths, {WHERE_SCHEMA}",
    _shapes,
)


class Rendered(NamedTuple):
    """The first three have a row for each ray. The others have a value for each sample."""

    colours: Tensor
    opacities: Tensor
    depths: Tensor
    weights: Tensor
    trans: Tensor
    alphas: Tensor


def _flattened(samples: Tensor, t_starts: Tensor | None, t_ends: Tensor | None) -> tuple:
    if t_starts is not None and t_ends is not None:
        t_starts, t_ends = flat("t_starts", t_starts, samples), flat("t_ends", t_ends, samples)
    return samples.flatten(), t_starts, t_ends


def weigh(
    t_starts: Tensor | None, t_ends: Tensor | None, samples: Tensor, where: Where
) -> Sequence[Tensor]:
    """The `weights`, `trans` and `alphas` of densities or, with no `t_starts`, of alphas."""
    inputs = _flattened(samples, t_starts, t_ends)
    results: Sequence[Tensor] = _composite(*inputs, None, None, t_starts is not None, True, *where)
    return [x.view_as(samples) for x in results[3:]] if where.are_rows() else results[3:]


def _render(
    t_starts: Tensor,
    t_ends: Tensor,
    samples: Tensor,
    is_density: bool,
    where: Where,
    rgbs: Tensor | None,
    background: Tensor | None,
    expected_depths: bool,
) -> Rendered:
    """`samples` are densities or alphas."""
    inputs, flags = _flattened(samples, t_starts, t_ends), (is_density, bool(expected_depths))
    if rgbs is not None:
        rgbs = flat_channels("rgbs", rgbs, samples)
        if background is not None:
            background = floating(torch.as_tensor(background, device=rgbs.device))
            rays = samples.shape[:-1] if where.are_rows() else (where.n_rays,)
            background = broadcast("the background", background, (*rays, rgbs.shape[1]))
            background = background.reshape(where.n_rays, rgbs.shape[1])
    results: Sequence[Tensor]
    if rgbs is None or rgbs.shape[1] <= _MAX_FUSED_CHANNELS:
        results = _composite(*inputs, rgbs, background, *flags, *where)
    else:
        _, opacities, depths, weights, *rest = _composite(*inputs, None, None, *flags, *where)
        (colours,) = accumulate(weights, rgbs, *where)
        colours = colours if background is None else colours + (1 - opacities) * background
        results = colours, opacities, depths, weights, *rest
    if not where.are_rows():
        return Rendered(*results)
    pictures = [by_ray(result, samples, where) for result in results[:3]]
    return Rendered(*pictures, *[result.view_as(samples) for result in results[3:]])


def composite(
    t_starts: Tensor,
    t_ends: Tensor,
    sigmas: Tensor,
    rgbs: Tensor,
    packed_info: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    background: Tensor | None = None,
    expected_depths: bool = True,
) -> Rendered:
    """Renders densities and colours, in one kernel each way and with no wait for the device.

    `background` is one colour, or one for each ray. A sample that `packed_info` gives to no ray has
    a weight and a gradient of 0, so that a batch can be padded to a fixed size.
    """
    where = locate(sigmas, packed_info, ray_indices, n_rays)
    return _render(t_starts, t_ends, sigmas, True, where, rgbs, background, expected_depths)


def rendering(
    t_starts: Tensor,
    t_ends: Tensor,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    rgb_sigma_fn: Field | None = None,
    rgb_alpha_fn: Field | None = None,
    render_bkgd: Tensor | None = None,
    expected_depths: bool = True,
) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
    """The colours, opacities and depths of a field, and its values at the samples by name.

    The field is a function of `(t_starts, t_ends, ray_indices)` that gives colours, and densities
    or alphas.
    """
    is_density = rgb_sigma_fn is not None
    field = rgb_sigma_fn if is_density else rgb_alpha_fn
    if field is None:
        raise ValueError("rendering needs rgb_sigma_fn or rgb_alpha_fn")
    where = locate(t_starts, None, ray_indices, n_rays)
    rgbs, samples = field(t_starts, t_ends, ray_indices)
    require_shape(
        "the field's sigmas" if is_density else "the field's alphas", samples, t_starts.shape
    )
    if not is_density:
        samples = without_spares(samples, ray_indices)
    found = _render(
        t_starts, t_ends, samples, is_density, where, rgbs, render_bkgd, expected_depths
    )
    extras = {"weights": found.weights, "alphas": found.alphas, "trans": found.trans, "rgbs": rgbs}
    if is_density:
        extras["sigmas"] = samples
    return found.colours, found.opacities, found.depths, extras
