"""Stands in for torch_efficient_distloss, whose packed form builds a CUDA extension.

Each function gives Mip-NeRF 360's distortion loss, averaged over the rays, from the samples'
weights `w`, midpoints `m` and lengths `interval`. Only the weights have a gradient.
"""

import torch
from torch import Tensor

from ... import rays


def _mean_loss(w: Tensor, m: Tensor, interval: Tensor | float, ray_id: Tensor | None) -> Tensor:
    with torch.no_grad():
        starts, ends = m - interval / 2, m + interval / 2
    losses = rays.distortion(w, starts, ends, ray_id)
    return losses.sum() / max(losses.numel(), 1)


def flatten_eff_distloss(w: Tensor, m: Tensor, interval: Tensor | float, ray_id: Tensor) -> Tensor:
    """Of packed samples. The last ray is that of the last sample."""
    return _mean_loss(w, m, interval, ray_id)


def eff_distloss(w: Tensor, m: Tensor, interval: Tensor | float) -> Tensor:
    """Of samples in rows."""
    return _mean_loss(w, m, interval, None)


eff_distloss_native = eff_distloss
