"""Compositing, a loss and the distortion loss, with their gradients, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .losses import LOSSES
from .rays.packing import widened


def ray_loss(
    densities: Tensor,
    colours: Tensor,
    lengths: Tensor,
    fractions: Tensor,
    packed_info: Tensor,
    backgrounds: Tensor,
    targets: Tensor,
    kind: int,
    distortion_weight: float,
) -> tuple[Tensor, Tensor, Tensor]:
    starts, counts = packed_info.split(1, 1)
    slots = torch.arange(int(counts.max()) + 1, device=starts.device)
    rows = (starts + slots).where(slots < counts, -1)  # The last element is padding.

    def before(values: Tensor) -> Tensor:
        return pad(values, (1, -1)).cumsum(1)

    with torch.enable_grad():
        leaves = [widened(x.detach()).requires_grad_() for x in (densities, colours)]
        depths, places = (pad(x, (0, 1))[rows] for x in (leaves[0] * lengths, fractions))
        weights = (-before(depths)).exp() * (1 - (-depths).exp())
        contrasts = pad(leaves[1], (0, 0, 0, 1))[rows] - backgrounds[:, None]
        seen = backgrounds + (weights[..., None] * contrasts).sum(1)
        spreads = 2 * (weights * (places * before(weights) - before(weights * places))).sum(1)
        losses = torch.vmap(list(LOSSES.values())[kind])(seen, targets)
        shares = (losses + distortion_weight * spreads) / len(targets)
        d_densities, d_colours = torch.autograd.grad(shares.sum(), leaves)
    return shares.detach(), d_densities, d_colours
