"""Volume rendering, and the sums and scans that it is made of. All of it is differentiable."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._autograd.operations import Differentiable
from .._operations.rays import compositing as operations
from ._packing import Where, broadcast, locate, require_shape, separate

Field = Callable[[Tensor, Tensor, Tensor | None], tuple[Tensor, Tensor]]

_WHERE = "SymInt n_rays, Tensor? packed_info, Tensor? ray_indices"
_MAX_FUSED_CHANNELS = 4

_composite = Differentiable(
    operations.composite_backward,
    "Tensor sigmas, Tensor? t_starts, Tensor? t_ends, Tensor? rgbs, Tensor? background, "
    f"{_WHERE}, bool is_density, bool expected_depths",
    lambda sigmas, _, __, rgbs, ___, n_rays, *____: [
        *[(n_rays, width) for width in (0 if rgbs is None else rgbs.shape[1], 1, 1)],
        *[sigmas.shape] * 3,
    ],
)
_accumulate = Differentiable(
    operations.accumulate_backward,
    f"Tensor weights, Tensor? values, {_WHERE}",
    lambda _, values, n_rays, *__: [(n_rays, 1 if values is None else values.shape[1])],
)
_distortion = Differentiable(
    operations.distortion_backward,
    f"Tensor weights, Tensor t_starts, Tensor t_ends, {_WHERE}",
    lambda *arguments: [(arguments[3], 1)],
)
_scan = Differentiable(
    operations.scan_backward,
    f"Tensor inputs, {_WHERE}, bool is_product, bool is_inclusive",
    lambda inputs, *_: [inputs.shape],
)


class Rendered(NamedTuple):
    """The first three have a row for each ray. The others have a value for each sample."""

    colours: Tensor
    opacities: Tensor
    depths: Tensor
    weights: Tensor
    trans: Tensor
    alphas: Tensor


def _flat(name: str, values: Tensor, samples: Tensor) -> Tensor:
    """One value for each of `samples`. Rows may share theirs."""
    if samples.dim() == 1:
        require_shape(name, values, samples.shape)
        return values
    if values.shape[-1:] != samples.shape[-1:]:
        require_shape(name, values, samples.shape)
    return broadcast(name, values, samples.shape).flatten()


def _floating(values: Tensor) -> Tensor:
    """Weights may also multiply masks and labels."""
    return values if values.is_floating_point() else values.float()


def _flat_channels(name: str, values: Tensor, samples: Tensor) -> Tensor:
    if values.shape[:-1] != samples.shape:
        raise ValueError(
            f"{name} must have the samples' shape, {list(samples.shape)}, and then a dimension of "
            f"channels, but has {list(values.shape)}"
        )
    return _floating(values if values.dim() == 2 else values.flatten(0, -2))


def _by_ray(values: Tensor, samples: Tensor, where: Where) -> Tensor:
    return values if where[1] is not None else values.view(*samples.shape[:-1], values.shape[1])


def render(
    t_starts: Tensor | None,
    t_ends: Tensor | None,
    samples: Tensor,
    is_density: bool,
    where: Where,
    rgbs: Tensor | None = None,
    background: Tensor | None = None,
    expected_depths: bool = True,
) -> Rendered:
    """`samples` are densities or alphas."""
    if t_starts is not None and t_ends is not None:
        t_starts, t_ends = _flat("t_starts", t_starts, samples), _flat("t_ends", t_ends, samples)
    if rgbs is not None:
        rgbs = _flat_channels("rgbs", rgbs, samples)
        if background is not None:
            background = _floating(torch.as_tensor(background, device=rgbs.device))
            rays = samples.shape[:-1] if where[1] is None else (where[0],)
            background = broadcast("the background", background, (*rays, rgbs.shape[1]))
            background = background.reshape(where[0], rgbs.shape[1])
    inputs, flags = (samples.flatten(), t_starts, t_ends), (is_density, bool(expected_depths))
    results: Sequence[Tensor]
    if rgbs is None or rgbs.shape[1] <= _MAX_FUSED_CHANNELS:
        results = _composite(*inputs, rgbs, background, *where, *flags)
    else:
        _, opacities, depths, weights, *rest = _composite(*inputs, None, None, *where, *flags)
        (colours,) = _accumulate(weights, rgbs, *where)
        colours = colours if background is None else colours + (1 - opacities) * background
        results = colours, opacities, depths, weights, *rest
    if where[1] is not None:
        return Rendered(*results)
    pictures = [_by_ray(result, samples, where) for result in results[:3]]
    return Rendered(*pictures, *[result.view(samples.shape) for result in results[3:]])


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
    return render(t_starts, t_ends, sigmas, True, where, rgbs, background, expected_depths)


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
    found = render(t_starts, t_ends, samples, is_density, where, rgbs, render_bkgd, expected_depths)
    extras = {"weights": found.weights, "alphas": found.alphas, "trans": found.trans, "rgbs": rgbs}
    if is_density:
        extras["sigmas"] = samples
    return found.colours, found.opacities, found.depths, extras


def accumulate_along_rays(
    weights: Tensor,
    values: Tensor | None = None,
    ray_indices: Tensor | None = None,
    n_rays: int | None = None,
    *,
    packed_info: Tensor | None = None,
) -> Tensor:
    """Each ray's sum of `weights` times `values`, `[n_rays, channels]`. No values count as ones."""
    where = locate(weights, packed_info, ray_indices, n_rays)
    values = None if values is None else _flat_channels("values", values, weights)
    return _by_ray(_accumulate(weights.flatten(), values, *where)[0], weights, where)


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
    bounds = _flat("t_starts", t_starts, weights), _flat("t_ends", t_ends, weights)
    return _by_ray(_distortion(weights.flatten(), *bounds, *where)[0], weights, where)


def _scanned(
    inputs: Tensor,
    packed_info: Tensor | None,
    indices: Tensor | None,
    is_product: bool,
    is_inclusive: bool,
) -> Tensor:
    where = separate(inputs, packed_info, indices, None)
    (results,) = _scan(inputs.flatten(), *where, is_product, is_inclusive)
    return results if inputs.dim() == 1 else results.view(inputs.shape)


def inclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The sum along each ray, up to and including each sample."""
    return _scanned(inputs, packed_info, indices, is_product=False, is_inclusive=True)


def exclusive_sum(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The sum over the earlier samples of each sample's ray."""
    return _scanned(inputs, packed_info, indices, is_product=False, is_inclusive=False)


def inclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The product along each ray, up to and including each sample."""
    return _scanned(inputs, packed_info, indices, is_product=True, is_inclusive=True)


def exclusive_prod(
    inputs: Tensor, packed_info: Tensor | None = None, indices: Tensor | None = None
) -> Tensor:
    """The product over the earlier samples of each sample's ray."""
    return _scanned(inputs, packed_info, indices, is_product=True, is_inclusive=False)
