"""Draws new samples along rays from a distribution over old ones."""

import math

import torch
from torch import Tensor

from .._operations.rays import compositing as operations
from .._reference.rays.packing import Packing, bisect, spans
from .._reference.rays.resampling import resample_by_ray
from ._packing import RayIntervals, RaySamples, check_packed_info, pack_info, require_shape


def _packed_info(values: RayIntervals | RaySamples) -> Tensor | None:
    """None for rows."""
    if values.vals.dim() != 1:
        return None
    if values.packed_info is not None:
        check_packed_info(values.packed_info, len(values.vals))
        return values.packed_info
    return None if values.ray_indices is None else pack_info(values.ray_indices)


def _spans_of_rows(rows: Tensor) -> Tensor:
    starts = torch.arange(math.prod(rows.shape[:-1]), device=rows.device) * rows.shape[-1]
    return torch.stack([starts, torch.full_like(starts, rows.shape[-1])], 1)


@torch.no_grad()
def searchsorted(
    sorted_sequence: RayIntervals | RaySamples, values: RayIntervals | RaySamples
) -> tuple[Tensor, Tensor]:
    """For each value, the indices with `key[left] <= value < key[right]`, kept within its ray.

    They count along the row if the keys are rows, and through all keys if those are packed.
    """
    keys, queries = sorted_sequence.vals, values.vals
    key_info, query_info = _packed_info(sorted_sequence), _packed_info(values)
    if key_info is None and query_info is None:
        right = torch.searchsorted(keys.contiguous(), queries.contiguous(), right=True)
        right.clamp_(max=keys.shape[-1] - 1)
        return (right - 1).clamp_(min=0), right

    are_rows = key_info is None
    key_info = _spans_of_rows(keys) if key_info is None else key_info
    query_info = _spans_of_rows(queries) if query_info is None else query_info
    if len(query_info) > len(key_info):
        raise ValueError(
            f"there are values for {len(query_info)} rays, but keys for {len(key_info)}"
        )
    rays = Packing(queries.flatten(), len(query_info), query_info, None).rays
    begins, ends = (x[rays.clamp(max=len(key_info) - 1)] for x in spans(key_info, keys.numel()))
    left, right = bisect(keys.flatten(), begins, ends, queries.flatten())
    if are_rows:
        left, right = left - begins, right - begins
    return left.view(queries.shape), right.view(queries.shape)


def importance_sampling(
    intervals: RayIntervals,
    cdfs: Tensor,
    n_intervals_per_ray: int | Tensor,
    stratified: bool = False,
) -> tuple[RayIntervals, RaySamples]:
    """Evenly spaced quantiles of each ray's CDF, which `cdfs` gives at the edges of `intervals`.

    The new intervals meet midway between the samples. `stratified` shifts each ray's quantiles by
    one random part of their spacing. With a tensor of counts the results are packed, else rows.
    """
    edges, packed_info = intervals.vals, _packed_info(intervals)
    require_shape("cdfs", cdfs, edges.shape)
    rays = edges.shape[:-1] if packed_info is None else packed_info.shape[:1]
    if edges.dim() != 2:
        shape = (math.prod(edges.shape[:-1]), edges.shape[-1])
        edges, cdfs = edges.reshape(shape), cdfs.reshape(shape)
    offsets = None
    if stratified:
        offsets = torch.rand(math.prod(rays), dtype=torch.float32, device=edges.device)
    arguments = (edges, cdfs, packed_info, offsets)
    if isinstance(n_intervals_per_ray, Tensor) and n_intervals_per_ray.dim():
        require_shape("n_intervals_per_ray", n_intervals_per_ray, rays)
        counts = n_intervals_per_ray.flatten().long()
        with torch.no_grad():
            return _packed(*resample_by_ray(*arguments, counts), counts)
    if (n := int(n_intervals_per_ray)) < 1:
        raise ValueError(f"n_intervals_per_ray must be at least 1, but is {n}")
    edges, samples = operations.resample(*arguments, n)
    if len(rays) != 1:
        edges, samples = edges.view(*rays, n + 1), samples.view(*rays, n)
    return RayIntervals(edges), RaySamples(samples)


def _packed(edges: Tensor, samples: Tensor, counts: Tensor) -> tuple[RayIntervals, RaySamples]:
    sample_rays, edge_rays = (torch.repeat_interleave(n) for n in (counts, counts + (counts > 0)))
    edge_info = pack_info(edge_rays, len(counts))
    places = torch.arange(len(edges), device=edges.device) - edge_info[edge_rays, 0]
    return (
        RayIntervals(edges, edge_info, edge_rays, places < counts[edge_rays], places > 0),
        RaySamples(samples, pack_info(sample_rays, len(counts)), sample_rays),
    )
