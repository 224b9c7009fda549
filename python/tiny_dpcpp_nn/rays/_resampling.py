"""Searches sorted values along rays, and draws new samples from a distribution over old ones."""

import math
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._backends.operation import Operation
from ._arguments import floating, require_shape, tainted, widened
from ._packing import (
    Packing,
    RayIntervals,
    RaySamples,
    Where,
    check_packed_info,
    example_packed_info,
    example_values,
    pack_info,
    spans,
)
from ._philox import philox, uniforms

# The operations take a matrix with a row for each ray, or one row that a packed_info divides.


def _where(rows: Tensor, packed_info: Tensor | None) -> Where:
    return Where(len(rows if packed_info is None else packed_info), packed_info)


def _bisect(keys: Tensor, begins: Tensor, ends: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the keys on either side of each query, among those of its own span."""
    low, high, last = begins, ends, (ends - 1).maximum(begins)
    for _ in range(int((ends - begins).max()).bit_length() if queries.numel() else 0):
        middle = (low + high) // 2
        is_after = (keys[middle.clamp(max=len(keys) - 1)] <= queries) & (low < high)
        low, high = (middle + 1).where(is_after, low), high.where(is_after, middle)
    right = low.clamp(begins, last)
    return (right - 1).maximum(begins), right


def _search_sorted(
    keys: Tensor, key_info: Tensor | None, queries: Tensor, query_info: Tensor | None
) -> tuple[Tensor, Tensor]:
    if key_info is None and query_info is None:
        keys = keys[: len(queries)].contiguous()
        right = torch.searchsorted(keys, queries.contiguous(), right=True)
        right.clamp_(max=max(keys.shape[1] - 1, 0))
        return (right - 1).clamp_(min=0), right
    packing = Packing(queries.flatten(), _where(queries, query_info))
    of_keys = spans(_where(keys, key_info), keys.numel(), keys.device)
    begins, ends, is_wrong = (pad(x[: packing.n_rays], (0, 1))[packing.rays] for x in of_keys)
    is_wrong |= packing.is_wrong[packing.rays]
    left, right = (
        (x - begins * (key_info is None)).masked_fill(is_wrong, keys.numel()).view(queries.shape)
        for x in _bisect(keys.flatten(), begins, ends, queries.flatten())
    )
    return left, right


def _resample_packed(
    edges: Tensor,
    packed_info: Tensor | None,
    cdfs: Tensor,
    offsets: Tensor | None,
    seed: int,
    position: int,
    n_edges: int,
    edge_info: Tensor,
    n_samples: int,
    sample_info: Tensor,
) -> tuple[Tensor, Tensor]:
    begins, ends, is_wrong = spans(_where(edges, packed_info), edges.numel(), edges.device)
    # A ray with no edges reads one that is added at the end.
    is_empty = begins == ends
    begins, ends = begins.where(~is_empty, edges.numel()), ends.where(~is_empty, edges.numel() + 1)
    edges, cdfs = (pad(widened(values).flatten(), (0, 1)) for values in (edges, cdfs))

    if offsets is None and position >= 0:
        offsets = philox(seed, position, len(begins), edges.device)
    firsts, counts = sample_info.unbind(1)
    rays = torch.repeat_interleave(counts, output_size=n_samples)
    places = torch.arange(n_samples, device=edges.device) - firsts[rays]
    begins, ends, n = begins[rays], ends[rays], counts[rays]
    parts = (places.to(cdfs.dtype) + (0.5 if offsets is None else offsets[rays])) / n
    u = cdfs[begins] + parts * (cdfs[ends - 1] - cdfs[begins])
    left, right = _bisect(cdfs, begins, ends, u)
    rise = cdfs[right] - cdfs[left]
    t = edges[left] + (edges[right] - edges[left]) * ((u - cdfs[left]) / rise).where(rise > 0, 0.5)

    t = tainted(t, is_wrong[rays])
    near, far, is_last = edges[begins] + 0 * t, edges[ends - 1] + 0 * t, places == n - 1
    to_previous, to_next = (t - t.roll(1)) / 2, (t.roll(-1) - t) / 2
    lower = (t - to_previous).where(places > 0, (t - to_next).maximum(near)).where(n > 1, near)
    upper = (t + to_previous).minimum(far).where(n > 1, far)
    slots = edge_info[rays, 0] + places
    new_edges = t.new_zeros(n_edges + 1).scatter(0, (slots + 1).where(is_last, n_edges), upper)
    return new_edges.scatter(0, slots, lower)[:-1], t


def _layouts(counts: Tensor) -> tuple[int, Tensor, int, Tensor]:
    """The number and the packed_info of the edges and of the samples. This waits for the device."""
    both = torch.stack([counts + (counts > 0), counts])
    edge_info, sample_info = torch.stack([both.cumsum(1) - both, both], 2)
    n_edges, n_samples, n_negative = torch.cat([both, counts[None] < 0]).sum(1).tolist()
    if n_negative:
        raise ValueError("n_intervals_per_ray must not be negative")
    return n_edges, edge_info, n_samples, sample_info


def _resample(edges: Tensor, packed_info: Tensor | None, *rest: Any) -> tuple[Tensor, Tensor]:
    *rest_of_inputs, n = rest
    n_rays = _where(edges, packed_info).n_rays
    layouts = _layouts(torch.full((n_rays,), n, device=edges.device))
    arguments: list[Any] = [edges, packed_info, *rest_of_inputs, *layouts]
    new_edges, samples = _resample_packed(*arguments)
    return new_edges.view(n_rays, n + 1), samples.view(n_rays, n)


def _distributions(generator: Generator) -> tuple:
    edges, cdfs = (example_values(generator).cumsum(0)[None] for _ in range(2))
    packed_info = example_packed_info()
    offsets = torch.rand(len(packed_info), generator=generator)
    return (
        edges,
        packed_info,
        cdfs,
        None if generator.initial_seed() % 2 else offsets,
        -(3**39),
        2**35 + 8,
    )


def _to_search(generator: Generator) -> tuple:
    keys, packed_info, queries, *_ = _distributions(generator)
    return keys, packed_info, queries, packed_info


_search_sorted_op = Operation("SearchSorted", _search_sorted, _to_search)
_resample_op = Operation("Resample", _resample, lambda g: (*_distributions(g), 41))
_resample_packed_op = Operation(
    "ResamplePacked",
    _resample_packed,
    lambda g: (*_distributions(g), *_layouts(example_packed_info()[:, 1].flip(0))),
)


def _as_rows(values: Tensor) -> Tensor:
    if values.dim() == 2:
        return values
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1])


def _packed_info(values: RayIntervals | RaySamples) -> Tensor | None:
    """None for rows."""
    if values.vals.dim() != 1:
        return None
    if values.packed_info is not None:
        check_packed_info(values.packed_info, len(values.vals))
        return values.packed_info
    return None if values.ray_indices is None else pack_info(values.ray_indices)


def searchsorted(
    sorted_sequence: RayIntervals | RaySamples, values: RayIntervals | RaySamples
) -> tuple[Tensor, Tensor]:
    """For each value, the indices with `key[left] <= value < key[right]`, kept within its ray.

    They count along the row if the keys are rows, and through all keys if those are packed.
    """
    keys, queries = floating(sorted_sequence.vals), floating(values.vals)
    key_info, query_info = _packed_info(sorted_sequence), _packed_info(values)
    if key_info is None and query_info is None and keys.dim() > 1:
        require_shape("values", queries, (*keys.shape[:-1], queries.shape[-1]))
    is_one_ray = keys.dim() == 1 and key_info is None and query_info is None
    rows = queries.reshape(1, -1) if is_one_ray else _as_rows(queries)
    n_keyed, n_asked = _where(_as_rows(keys), key_info).n_rays, _where(rows, query_info).n_rays
    if n_asked > n_keyed:
        raise ValueError(f"there are values for {n_asked} rays, but keys for {n_keyed}")
    left, right = _search_sorted_op(_as_rows(keys), key_info, rows, query_info)
    return (
        (left, right) if rows is queries else (left.view(queries.shape), right.view(queries.shape))
    )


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
    offsets = uniforms(math.prod(rays), edges) if stratified else (None, 0, -1)
    arguments = (_as_rows(edges), packed_info, _as_rows(cdfs), *offsets)
    if isinstance(n_intervals_per_ray, Tensor) and n_intervals_per_ray.dim():
        require_shape("n_intervals_per_ray", n_intervals_per_ray, rays)
        return _draw_packed(arguments, n_intervals_per_ray.flatten().long())
    if (n := int(n_intervals_per_ray)) < 1:
        raise ValueError(f"n_intervals_per_ray must be at least 1, but is {n}")
    edges, samples = _resample_op(*arguments, n)
    if len(rays) != 1:
        edges, samples = edges.view(*rays, n + 1), samples.view(*rays, n)
    return RayIntervals(edges), RaySamples(samples)


def _draw_packed(arguments: tuple, counts: Tensor) -> tuple[RayIntervals, RaySamples]:
    n_edges, edge_info, n_samples, sample_info = layouts = _layouts(counts)
    edges, samples = _resample_packed_op(*arguments, *layouts)
    edge_rays = torch.repeat_interleave(edge_info[:, 1], output_size=n_edges)
    places = torch.arange(n_edges, device=edges.device) - edge_info[edge_rays, 0]
    return (
        RayIntervals(edges, edge_info, edge_rays, places < counts[edge_rays], places > 0),
        RaySamples(samples, sample_info, torch.repeat_interleave(counts, output_size=n_samples)),
    )
