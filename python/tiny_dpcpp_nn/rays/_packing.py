"""Says which samples belong to which ray, from any of the ways in which a caller may give that."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .._autograd.operators import library
from .._backends.tensors import check_storage
from .._operations.rays import compositing as operations
from .._torch_internals import is_eager

# What the operations take: n_rays, packed_info, and the ray_indices that it was made from.
Where = tuple[int, Tensor | None, Tensor | None]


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


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, but has {list(tensor.shape)}")


def broadcast(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.dim() > len(shape) or any(size != wanted and size != 1 for size, wanted in pairs):
        raise ValueError(
            f"{name} must have shape {list(shape)}, or one that broadcasts to it, but has "
            f"{list(tensor.shape)}"
        )
    return tensor.expand(shape)


def _is_free_to_read(tensor: Tensor) -> bool:
    """Elsewhere a look at the values would wait for the device, or end a trace."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and is_eager(tensor)


def check_indices(name: str, indices: Tensor, limit: int | Tensor, meaning: str) -> None:
    """Where that is free. A kernel would read some other row for an index out of range."""
    if isinstance(indices, Tensor) and _is_free_to_read(indices):
        check_storage(name, indices)
        if ((indices < 0) | (indices >= limit)).any():
            raise ValueError(
                f"{name} must count {meaning} from 0, but they run from {int(indices.min())} to "
                f"{int(indices.max())}, which is out of range"
            )


def _pack(ray_indices: Tensor, n_rays: int) -> Tensor:
    packed_info: Tensor = operations.pack_info(ray_indices, n_rays)
    if ray_indices.is_cpu and len(ray_indices):
        if (ray_indices[1:] < ray_indices[:-1]).any():
            raise ValueError("ray_indices must be sorted, so that each ray's samples are together")
        first, last = int(ray_indices[0]), int(ray_indices[-1])
        if first < 0 or last >= n_rays:
            raise ValueError(
                f"ray_indices must be from 0 to below n_rays, which is {n_rays}, but they run from "
                f"{first} to {last}"
            )
    return packed_info


library.define("pack_info(Tensor ray_indices, SymInt n_rays) -> Tensor")
library.impl("pack_info", _pack, "CompositeExplicitAutograd")
torch.library.register_fake(
    "tiny_dpcpp_nn::pack_info",
    lambda ray_indices, n_rays: ray_indices.new_empty((n_rays, 2), dtype=torch.int64),
    lib=library,
)


def pack_info(ray_indices: Tensor, n_rays: int | None = None) -> Tensor:
    """Each ray's first sample and count, `[n_rays, 2]`, from sorted `ray_indices`.

    With no `n_rays`, the last ray is that of the last sample, and a GPU is waited for.
    """
    if ray_indices.dim() != 1:
        raise ValueError(f"ray_indices must be flat, but has shape {list(ray_indices.shape)}")
    if n_rays is None:
        n_rays = max(int(ray_indices[-1]) + 1, 0) if len(ray_indices) else 0
    if torch.compiler.is_compiling() or not is_eager(ray_indices):
        return torch.ops.tiny_dpcpp_nn.pack_info(ray_indices, n_rays)  # type: ignore[no-any-return]
    return _pack(ray_indices, n_rays)


def check_packed_info(packed_info: Tensor, n_samples: int) -> None:
    require_shape("packed_info", packed_info, (len(packed_info), 2))
    if _is_free_to_read(packed_info):
        starts, counts = packed_info.unbind(1)
        is_outside = (counts < 0) | ((counts > 0) & ((starts < 0) | (counts > n_samples - starts)))
        if is_outside.any():
            ray = int(is_outside.nonzero()[0])
            raise ValueError(
                f"packed_info gives ray {ray} {int(counts[ray])} samples from {int(starts[ray])} "
                f"on, but there are {n_samples} in all"
            )


def locate(
    samples: Tensor, packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None
) -> Where:
    """`samples` has one value for each sample."""
    if packed_info is None and ray_indices is None:
        if samples.dim() == 0:
            raise ValueError("samples in rows need at least one dimension")
        return math.prod(samples.shape[:-1]), None, None
    if samples.dim() != 1:
        raise ValueError(f"packed samples must be flat, but have shape {list(samples.shape)}")
    if packed_info is not None:
        check_packed_info(packed_info, samples.shape[0])
        return packed_info.shape[0], packed_info, None
    assert ray_indices is not None
    require_shape("ray_indices", ray_indices, samples.shape)
    packed_info = pack_info(ray_indices, n_rays)
    return packed_info.shape[0], packed_info, ray_indices


def separate(
    samples: Tensor, packed_info: Tensor | None, ray_indices: Tensor | None, n_rays: int | None
) -> Where:
    """As `locate`, for a call with no result by ray, which need not know the rays' number."""
    if torch.compiler.is_compiling() and ray_indices is not None and n_rays is None:
        # A graph cannot read the last index. Numbered afresh, the rays are at most the samples.
        ray_indices = (ray_indices.diff(prepend=ray_indices[:1]) != 0).cumsum(0)
        n_rays = ray_indices.shape[0]
    return locate(samples, packed_info, ray_indices, n_rays)
