"""Inverts piecewise linear CDFs along rays."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .packing import bisect, spans, widened


def resample_by_ray(
    edges: Tensor, cdfs: Tensor, packed_info: Tensor | None, offsets: Tensor | None, counts: Tensor
) -> tuple[Tensor, Tensor]:
    """The flat edges and samples, with a count for each ray. A ray of no samples has no edges."""
    device = edges.device
    if packed_info is None:
        begins = torch.arange(len(edges), device=device) * edges.shape[1]
        ends = begins + edges.shape[1]
    else:
        begins, ends = spans(packed_info, edges.numel())
    # A ray with no edges reads one that is added at the end.
    is_empty = begins == ends
    begins, ends = (
        begins.masked_fill(is_empty, edges.numel()),
        ends.where(~is_empty, edges.numel() + 1),
    )
    edges, cdfs = (pad(widened(values).flatten(), (0, 1)) for values in (edges, cdfs))

    rays = torch.repeat_interleave(counts)
    places = torch.arange(len(rays), device=device) - (counts.cumsum(0) - counts)[rays]
    begins, ends, n = begins[rays], ends[rays], counts[rays]
    parts = (places.to(cdfs.dtype) + (0.5 if offsets is None else offsets[rays])) / n
    u = cdfs[begins] + parts * (cdfs[ends - 1] - cdfs[begins])
    left, right = bisect(cdfs, begins, ends, u)
    rise = cdfs[right] - cdfs[left]
    t = edges[left] + (edges[right] - edges[left]) * ((u - cdfs[left]) / rise).where(rise > 0, 0.5)

    near, far, is_last = edges[begins], edges[ends - 1], places == n - 1
    to_previous, to_next = (t - t.roll(1)) / 2, (t.roll(-1) - t) / 2
    lower = (t - to_previous).where(places > 0, (t - to_next).maximum(near)).where(n > 1, near)
    upper = (t + to_previous).minimum(far).where(n > 1, far)
    return torch.stack([lower, upper], 1)[torch.stack([places >= 0, is_last], 1)], t


def resample(
    edges: Tensor, cdfs: Tensor, packed_info: Tensor | None, offsets: Tensor | None, n: int
) -> tuple[Tensor, Tensor]:
    n_rays = len(edges if packed_info is None else packed_info)
    counts = torch.full((n_rays,), n, device=edges.device)
    new_edges, samples = resample_by_ray(edges, cdfs, packed_info, offsets, counts)
    return new_edges.view(n_rays, n + 1), samples.view(n_rays, n)
