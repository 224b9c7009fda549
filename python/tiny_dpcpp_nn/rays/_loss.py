"""From a field's values at samples to their gradients, in one kernel."""

from typing import Any

import torch
from torch import Generator, Tensor

from .._backends.operation import Operation
from .._model.config.reader import as_choice
from .._reference.losses import LOSSES
from ._arguments import widened
from ._compositing import composite_reference
from ._cube_steps import Samples
from ._distortion import distortion_reference
from ._packing import Packing, Where, check_packed_info, example_packed_info, example_values
from ._pixels import PixelBatch

_KINDS = {name: kind for kind, name in enumerate(LOSSES)}


def _reference(
    densities: Tensor,
    colours: Tensor,
    lengths: Tensor,
    fractions: Tensor,
    distances: Tensor | None,
    penalties: Tensor | None,
    packed_info: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    depths: Tensor | None,
    gains: Tensor | None,
    kind: int,
    *term_weights: Any,
) -> tuple[Tensor | None, ...]:
    where = Where(len(packed_info), packed_info)
    of_distortion, of_depth = (
        number if on_device is None else on_device
        for number, on_device in (term_weights[:2], term_weights[2:])
    )
    with torch.enable_grad():
        given = (densities, colours, torch.ones_like(targets) if gains is None else gains)
        densities, colours, scales = leaves = [widened(x.detach()).requires_grad_() for x in given]
        inputs = (densities, torch.zeros_like(lengths), lengths, colours, None)
        seen, opacities, _, weights, *_ = composite_reference(*inputs, True, False, *where)
        seen = scales * seen + (1 - opacities) * backgrounds
        if gains is not None:
            seen = seen.where((targets != 1) | (seen <= 1), 1)
        losses = torch.vmap(list(LOSSES.values())[kind])(seen, targets)
        spreads = distortion_reference(weights, fractions, fractions, *where)[0][:, 0]
        losses = losses + of_distortion * spreads
        packing = Packing(weights, where)
        if penalties is not None:
            losses = losses + packing.total((weights * penalties)[:, None])[:, 0]
        if depths is not None and distances is not None:
            is_known = (depths > 0) & depths.isfinite()
            known = depths.where(is_known, 1)[packing.rays.clamp(max=len(depths) - 1)]
            closeness = weights * distances.minimum(known) / distances.maximum(known)
            losses = losses + of_depth * is_known * (1 - packing.total(closeness[:, None])[:, 0])
        shares = losses / len(targets)
        d_densities, d_colours, d_gains = torch.autograd.grad(shares.sum(), leaves)
    return shares.detach(), d_densities, d_colours, None if gains is None else d_gains


def _example(generator: Generator) -> tuple:
    packed_info = example_packed_info()
    packed_info[:, 1] = (packed_info[:, 1] - 2).clamp(min=0)  # which leaves padding
    densities, lengths, steps = example_values(generator, 3).T / 3
    samples = (densities, example_values(generator, 3), lengths, steps.cumsum(0) / 99, 9 * steps)
    backgrounds, targets, gains = torch.rand(3, len(packed_info), 3, generator=generator)
    depths = torch.arange(len(packed_info)) % 3.0
    weights = (0.5, None, 0.0, torch.tensor(0.1))
    pixels = (backgrounds, targets, depths, gains)
    return *samples, example_values(generator) / 9, packed_info, *pixels, _KINDS["Huber"], *weights


_ray_loss = Operation("RayLoss", _reference, _example)


def _number_or_tensor(weight: float | Tensor, device: torch.device) -> tuple[float, Tensor | None]:
    if isinstance(weight, Tensor) and weight.device == device:
        return 0.0, weight.float().reshape(())
    return float(weight), None


def ray_loss(
    samples: Samples,
    densities: Tensor,
    colours: Tensor,
    batch: PixelBatch,
    loss: str = "L2",
    distortion_weight: float | Tensor = 0.0,
    depth_weight: float | Tensor = 0.0,
    gains: Tensor | None = None,
    penalties: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Each ray's share of the loss, and its gradients to `densities`, `colours` and any `gains`.

    The loss is the mean of `loss` between the composited and the batch's colours, plus the weighted
    means of the distortion and depth losses. `gains`, [n_rays, 3], multiply each ray's colours, as
    an exposure does. `penalties` add each sample's weight times its value to its ray's loss. Pass
    the gradients to `torch.autograd.backward`.
    """
    kind = _KINDS[loss] if loss in _KINDS else as_choice("loss", loss, _KINDS)
    if samples.packed_info is not None:
        check_packed_info(samples.packed_info, len(samples.lengths))
    distances = None if batch.depths is None else samples.distances
    results = _ray_loss(
        *(densities, colours, samples.lengths, samples.fractions, distances, penalties),
        *(samples.packed_info, batch.backgrounds, batch.colours, batch.depths, gains, kind),
        *_number_or_tensor(distortion_weight, densities.device),
        *_number_or_tensor(depth_weight, densities.device),
    )
    return results[:3] if gains is None else results  # type: ignore[no-any-return]
