"""Draws new samples along rays, where the old ones weigh most."""

import torch
from torch import Tensor

from ... import rays
from ...rays._compaction import indices_of
from .packing import flat, from_counts, unpack_info

_LEAST_TOTAL = 1e-5


@torch.no_grad()
def ray_resampling(
    packed_info: Tensor, t_starts: Tensor, t_ends: Tensor, weights: Tensor, n_samples: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`packed_info`, `t_starts` and `t_ends` of `n_samples` touching samples on each ray with any.

    Their edges are evenly spaced quantiles of the weights.
    """
    edges = torch.stack([flat("t_starts", t_starts), flat("t_ends", t_ends)], 1).flatten()
    info = packed_info[indices_of(packed_info[:, 1] > 0)].long()
    owners, weights = unpack_info(info, len(t_starts)), weights.flatten().float()
    totals = rays.accumulate_along_rays(weights, packed_info=info).squeeze(1)
    shortfalls = (_LEAST_TOTAL - totals).clamp(min=0)
    shares = (weights + (shortfalls / info[:, 1])[owners]) / (totals + shortfalls)[owners]
    # The CDF rises across each sample, and is level in the gap before it.
    rises = torch.stack([torch.zeros_like(shares), shares], 1).flatten()
    intervals, cdfs = rays.RayIntervals(edges, 2 * info), rays.inclusive_sum(rises, 2 * info)
    quantiles = rays.importance_sampling(intervals, cdfs, n_samples + 1)[1].vals
    new_info = from_counts((packed_info[:, 1] > 0) * n_samples)
    # Copies, since the two overlap.
    return new_info, *(x.reshape(-1, 1).clone() for x in (quantiles[:, :-1], quantiles[:, 1:]))  # type: ignore[return-value]
