"""Where each ray's samples lie, and scans and sums along rays. All are differentiable."""

from collections.abc import Callable

import torch
from torch import Tensor


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def pack_info(ray_indices: Tensor, n_rays: int) -> Tensor:
    rays = torch.arange(n_rays + 1, device=ray_indices.device)
    bounds = torch.searchsorted(ray_indices.long().contiguous(), rays)
    bounds = bounds.masked_fill(rays == 0, 0).masked_fill(rays == n_rays, len(ray_indices))
    return torch.stack([bounds[:-1], bounds.diff()], 1)


def spans(packed_info: Tensor, n_samples: int) -> tuple[Tensor, Tensor]:
    """Each ray's first sample and the one after its last, cut to the samples that there are."""
    begins = packed_info[:, 0].long().clamp(0, n_samples)
    return begins, (begins + packed_info[:, 1].clamp(0, n_samples)).clamp(max=n_samples)


def bisect(keys: Tensor, begins: Tensor, ends: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
    """The indices of the keys on either side of each query, among those of its own span."""
    low, high, last = begins, ends, (ends - 1).maximum(begins)
    for _ in range(int((ends - begins).max()).bit_length() if queries.numel() else 0):
        middle = (low + high) // 2
        is_after = (keys[middle.clamp(max=len(keys) - 1)] <= queries) & (low < high)
        low, high = (middle + 1).where(is_after, low), high.where(is_after, middle)
    right = low.clamp(begins, last)
    return (right - 1).maximum(begins), right


class Packing:
    """With no `packed_info`, the rays are rows of equal length."""

    def __init__(
        self, samples: Tensor, n_rays: int, packed_info: Tensor | None, ray_indices: Tensor | None
    ) -> None:
        n_samples, device = len(samples), samples.device
        self.n_rays, self.are_rows = n_rays, packed_info is None and n_samples > 0
        self.is_misplaced = None
        numbers = torch.arange(n_samples, device=device)
        if packed_info is None or not n_rays:
            length = max(n_samples // n_rays if n_rays else 0, 1)
            self.rays, self.places = (numbers // length).clamp(max=n_rays), numbers % length
            return
        begins, ends = spans(packed_info, n_samples)
        starts, order = begins.where(begins < ends, n_samples).sort()
        rays = order[(torch.searchsorted(starts, numbers, right=True) - 1).clamp(min=0)]
        is_held = (begins[rays] <= numbers) & (numbers < ends[rays])
        self.rays = rays.where(is_held, n_rays)  # n_rays for a sample of no ray
        self.places = (numbers - begins[rays]).where(is_held, 0)
        if ray_indices is not None:
            self.is_misplaced = ray_indices != rays

    def checked(self, values: Tensor) -> Tensor:
        """NaN where bad indices have put a sample in the wrong ray, and 0 where it is in none."""
        values = self.held(widened(values))
        if self.is_misplaced is None:
            return values
        return values.masked_fill(self.is_misplaced, torch.nan)

    def held(self, values: Tensor) -> Tensor:
        return values if self.are_rows else values.where(self.rays < self.n_rays, 0)

    def total(self, values: Tensor) -> Tensor:
        """[samples, channels] to [rays, channels]."""
        if self.are_rows:
            return values.unflatten(0, (self.n_rays, -1)).sum(1)
        sums = values.new_zeros(self.n_rays + 1, values.shape[1])
        return sums.index_add(0, self.rays, values)[:-1]

    def scan(self, values: Tensor, is_product: bool, is_inclusive: bool) -> Tensor:
        """By doubling strides. With no division, every derivative is right at a factor of 0."""
        combine: Callable[[Tensor, Tensor], Tensor] = torch.mul if is_product else torch.add

        def earlier(values: Tensor, distance: int) -> Tensor:
            return values.roll(distance).where(self.places >= distance, float(is_product))

        if not is_inclusive:
            values = earlier(values, 1)
        if self.are_rows:
            rows = values.unflatten(0, (self.n_rays, -1))
            return (rows.cumprod(1) if is_product else rows.cumsum(1)).flatten()
        for level in range(int(self.places.max()).bit_length() if len(values) else 0):
            values = combine(values, earlier(values, 1 << level))
        return self.held(values)
