"""Says which samples belong to which ray, from any of the ways in which a caller may give that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._autograd.operators import library
from .._backends.operation import Operation
from .._backends.route import Route, route
from .._torch_internals import is_capturing
from ._arguments import (
    FOR_NERFACC_03,
    broadcast,
    check_indices,
    floating,
    is_free_to_read,
    require_shape,
    tainted,
    widened,
)

WHERE_SCHEMA = "SymInt n_rays, Tensor? packed_info, Tensor? runs"


class Where(NamedTuple):
    """What the kernels take. With neither tensor, the rays are rows of equal length."""

    n_rays: int
    packed_info: Tensor | None = None
    runs: Tensor | None = None  # as FindRuns gives them, from ray_indices

    def are_rows(self) -> bool:
        """A method, since torch 2.10 cannot compile a named tuple's property."""
        return self.packed_info is None and self.runs is None


@dataclass
class RaySamples:
    """Points along rays: rows `[..., samples]`, or flat with `packed_info` or `ray_indices`."""

    vals: Tensor
    packed_info: Tensor | None = None
    ray_indices: Tensor | None = None
    is_valid: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.vals.device


@dataclass
class RayIntervals:
    """The edges of intervals along rays, laid out as `RaySamples` are.

    Where they are flat, `vals[is_left]` are the intervals' starts and `vals[is_right]` their ends.
    """

    vals: Tensor
    packed_info: Tensor | None = None
    ray_indices: Tensor | None = None
    is_left: Tensor | None = None
    is_right: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.vals.device


def spans(where: Where, n_samples: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Each ray's first sample, the one after its last, and whether its indices are wrong."""
    n_rays, packed_info, runs = where
    rays, length = torch.arange(n_rays, device=device), n_samples // max(n_rays, 1)
    if runs is not None:
        starts, counts, is_lost = runs[:-1, 0], runs[:-1, 1] - runs[:-1, 0], runs[-1, 0] != 0
    elif packed_info is not None:
        starts, counts = packed_info.long().unbind(1)
        is_lost = counts < 0
    else:
        return rays * length, (rays + 1) * length, rays < 0
    # Rays whose samples are unknown share them all out, so that every sample is tainted.
    begins = starts.where(~is_lost, rays * (length + 1)).clamp(0, n_samples)
    ends = (begins + counts.where(~is_lost, length + 1).clamp(0, n_samples)).clamp(max=n_samples)
    return begins, ends, is_lost | ((counts > 0) & ((begins != starts) | (ends - begins != counts)))


class Packing:
    """Sums and scans along rays in plain torch, for the references. All are differentiable."""

    def __init__(self, samples: Tensor, where: Where) -> None:
        n_samples, self.n_rays = len(samples), where.n_rays
        self.are_rows = where.are_rows() and n_samples > 0
        begins, ends, is_wrong = spans(where, n_samples, samples.device)
        # One more ray takes the samples that belong to none.
        begins, ends, self.is_wrong = (pad(x, (0, 1)) for x in (begins, ends, is_wrong))
        numbers = torch.arange(n_samples, device=samples.device)
        starts, order = begins.where(begins < ends, n_samples).sort()
        rays = order[(torch.searchsorted(starts, numbers, right=True) - 1).clamp(min=0)]
        is_held = (begins[rays] <= numbers) & (numbers < ends[rays])
        self.rays = rays.where(is_held, self.n_rays)
        self.places = (numbers - begins[rays]).where(is_held, 0)  # within their rays

    def held(self, values: Tensor) -> Tensor:
        """0 for a sample of no ray, and NaN for one of a ray with wrong indices."""
        if self.are_rows:
            return widened(values)
        return tainted(widened(values).where(self.rays < self.n_rays, 0), self.is_wrong[self.rays])

    def total(self, values: Tensor) -> Tensor:
        """[samples, channels] to [rays, channels]."""
        if self.are_rows:
            return values.unflatten(0, (self.n_rays, -1)).sum(1)
        sums = values.new_zeros(self.n_rays + 1, values.shape[1]).index_add(0, self.rays, values)
        return tainted(sums, self.is_wrong[:, None])[:-1]

    def scan(self, values: Tensor, is_product: bool, is_inclusive: bool) -> Tensor:
        """By doubling strides. With no division, every derivative is right at a factor of 0."""

        def earlier(values: Tensor, distance: int) -> Tensor:
            return values.roll(distance).where(self.places >= distance, float(is_product))

        if not is_inclusive:
            values = earlier(values, 1)
        if self.are_rows:
            rows = values.unflatten(0, (self.n_rays, -1))
            return (rows.cumprod(1) if is_product else rows.cumsum(1)).flatten()
        for level in range(int(self.places.max()).bit_length() if len(values) else 0):
            before = earlier(values, 1 << level)
            values = values * before if is_product else values + before
        return self.held(values)


# The operations' examples have rays on either side of each sub-group size.
_EXAMPLE_COUNTS = (0, 1, 15, 16, 17, 0, 0, 31, 32, 33, 64, 100, 0)


def example_indices() -> tuple[Tensor, int]:
    return torch.repeat_interleave(torch.tensor(_EXAMPLE_COUNTS)), len(_EXAMPLE_COUNTS)


def example_where() -> Where:
    return Where(len(_EXAMPLE_COUNTS), runs=_find_runs(*example_indices()))


def example_packed_info() -> Tensor:
    return _pack_info(example_indices()[0], *example_where())


def example_values(generator: Generator, *n_channels: int) -> Tensor:
    return torch.rand(sum(_EXAMPLE_COUNTS), *n_channels, generator=generator)


def example_intervals(generator: Generator) -> tuple[Tensor, Tensor]:
    starts = 0.02 * torch.arange(sum(_EXAMPLE_COUNTS))
    return starts, starts + 0.02 * example_values(generator)


def _find_runs(ray_indices: Tensor, n_rays: int) -> Tensor:
    numbers = torch.arange(len(ray_indices), device=ray_indices.device)
    rays = ray_indices.long().where((ray_indices >= 0) & (ray_indices < n_rays), n_rays)
    zeros = numbers.new_zeros(n_rays + 1)
    begins = zeros.scatter_reduce(0, rays, numbers, "amin", include_self=False)
    ends = zeros.scatter_reduce(0, rays, numbers + 1, "amax")
    is_wrong = (ends[-1] > 0) | ((ends - begins).sum() != len(numbers))
    return torch.cat([torch.stack([begins, ends], 1)[:-1], pad(is_wrong.long().view(1, 1), (0, 1))])


def _pack_info(ray_indices: Tensor, *where: Any) -> Tensor:
    begins, ends, is_wrong = spans(Where(*where), len(ray_indices), ray_indices.device)
    rays = torch.arange(len(begins), device=begins.device)
    starts = begins.where(begins < ends, torch.searchsorted(ray_indices.long().contiguous(), rays))
    return torch.stack([starts, (ends - begins).masked_fill(is_wrong, -1)], 1)


find_runs_op = Operation("FindRuns", _find_runs, lambda _: example_indices())
pack_info_op = Operation("PackInfo", _pack_info, lambda _: (example_indices()[0], *example_where()))


def _checked_runs(ray_indices: Tensor, n_rays: int) -> Tensor:
    runs: Tensor = find_runs_op(ray_indices, n_rays)
    if (runs.is_cpu or not n_rays) and runs[-1, 0]:
        check_indices("ray_indices", ray_indices.cpu(), n_rays, f"the {n_rays} rays")
        raise ValueError("ray_indices must be sorted, so that each ray's samples are together")
    return runs


def _checked_pack_info(ray_indices: Tensor, n_rays: int) -> Tensor:
    return pack_info_op(ray_indices, n_rays, None, _checked_runs(ray_indices, n_rays))  # type: ignore[no-any-return]


def _traceable(
    name: str, function: Callable[[Tensor, int], Tensor], n_more_rows: int
) -> Callable[[Tensor, int], Tensor]:
    """Tracers see `function` as one operator, which gives two integers for each ray."""
    library.define(f"{name}(Tensor ray_indices, SymInt n_rays) -> Tensor")
    library.impl(name, function, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.tiny_dpcpp_nn, name).default
    torch.library.register_fake(
        operator,
        lambda indices, n_rays: indices.new_empty((n_rays + n_more_rows, 2), dtype=torch.int64),
        lib=library,
    )

    def call(ray_indices: Tensor, n_rays: int) -> Tensor:
        is_traced = route(ray_indices) is not Route.KERNEL
        return (operator if is_traced else function)(ray_indices, n_rays)  # type: ignore[no-any-return]

    return call


_runs_of = _traceable("find_runs", _checked_runs, 1)
_packed_info_of = _traceable("pack_info", _checked_pack_info, 0)


def count_rays(ray_indices: Tensor, n_rays: int | None) -> int:
    """With no `n_rays`, the largest index is the last ray's, and a GPU is waited for."""
    if n_rays is not None:
        return n_rays
    return max(int(ray_indices.max()) + 1, 0) if len(ray_indices) else 0


def pack_info(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    """Each ray's first sample and count, `[n_rays, 2]`, from sorted `ray_indices`."""
    if ray_indices.dim() != 1:
        raise ValueError(f"ray_indices must be flat, but has shape {list(ray_indices.shape)}")
    return _packed_info_of(ray_indices, count_rays(ray_indices, n_rays))


def check_packed_info(packed_info: Tensor, n_samples: int) -> None:
    require_shape("packed_info", packed_info, (len(packed_info), 2))
    if is_free_to_read(packed_info):
        starts, counts = packed_info.unbind(1)
        is_outside = (counts < 0) | ((counts > 0) & ((starts < 0) | (counts > n_samples - starts)))
        if is_outside.any():
            ray = int(is_outside.byte().argmax())
            raise ValueError(
                f"packed_info gives ray {ray} {int(counts[ray])} samples from {int(starts[ray])} "
                f"on, but there are {n_samples} in all"
            )


def require_flat(samples: Tensor) -> None:
    if samples.dim() != 1:
        shape, hint = list(samples.shape), FOR_NERFACC_03 if samples.shape[1:] == (1,) else ""
        raise ValueError(f"packed samples must be flat, but have shape {shape}{hint}")


def locate(
    samples: Tensor, packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None
) -> Where:
    """`samples` has one value for each sample."""
    if packed_info is not None:
        require_flat(samples)
        check_packed_info(packed_info, samples.shape[0])
        return Where(packed_info.shape[0], packed_info)
    if ray_indices is not None:
        require_flat(samples)
        require_shape("ray_indices", ray_indices, samples.shape)
        n_rays = count_rays(ray_indices, n_rays)
        return Where(n_rays, None, _runs_of(ray_indices, n_rays))
    if samples.dim() == 0:
        raise ValueError("samples in rows need at least one dimension")
    return Where(math.prod(samples.shape[:-1]))


def separate(
    samples: Tensor, packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None
) -> Where:
    """As `locate`, for a call with no result by ray, which need not know the rays' number."""
    if (
        ray_indices is not None
        and n_rays is None
        and (torch.compiler.is_compiling() or is_capturing(ray_indices.device))
    ):
        # A graph cannot read the largest index. Numbered afresh, the rays are at most the samples.
        # An index that is negative or falls keeps a number out of range.
        changes = ray_indices.diff(prepend=ray_indices[:1])
        ray_indices = (changes != 0).cumsum(0).where((changes >= 0) & (ray_indices >= 0), -1)
        n_rays = ray_indices.shape[0]
    return locate(samples, packed_info, ray_indices, n_rays)


def flat(name: str, values: Tensor, samples: Tensor) -> Tensor:
    """One value for each of `samples`. Rows may share theirs."""
    if samples.dim() == 1:
        require_shape(name, values, samples.shape)
        return values
    if values.shape[-1:] != samples.shape[-1:]:
        require_shape(name, values, samples.shape)
    return broadcast(name, values, samples.shape).flatten()


def flat_channels(name: str, values: Tensor, samples: Tensor) -> Tensor:
    if values.shape[:-1] != samples.shape:
        raise ValueError(
            f"{name} must have the samples' shape, {list(samples.shape)}, and then a dimension of "
            f"channels, but has {list(values.shape)}"
        )
    return floating(values if values.dim() == 2 else values.flatten(0, -2))


def by_ray(values: Tensor, samples: Tensor, where: Where) -> Tensor:
    """Gives a result with a row for each ray the rays' own shape."""
    return values.view(*samples.shape[:-1], values.shape[1]) if where.are_rows() else values
