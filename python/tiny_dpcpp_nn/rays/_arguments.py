"""Checks and conversions of the calls' arguments."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch import Tensor

from .._backends.tensors import check_storage
from .._torch_internals import is_eager

FOR_NERFACC_03 = ". A program for nerfacc 0.3 needs `tiny-dpcpp-nn run --nerfacc 0.3`"

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def uncompiled(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Runs as one piece between compiled graphs. torch's own decorator imports the compiler."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **kwargs)  # type: ignore[no-any-return]
        return function(*args, **kwargs)

    return call


def widened(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))


def floating(values: Tensor) -> Tensor:
    """Masks and labels count as numbers."""
    return values if values.is_floating_point() else values.float()


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, but is a {type(tensor).__name__}")
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, but has {list(tensor.shape)}")


def broadcast(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    if tensor.shape == shape:
        return tensor
    pairs = zip(reversed(tensor.shape), reversed(shape), strict=False)
    if tensor.dim() > len(shape) or any(size != wanted and size != 1 for size, wanted in pairs):
        raise ValueError(
            f"{name} must have shape {list(shape)}, or one that broadcasts to it, but has "
            f"{list(tensor.shape)}"
        )
    return tensor.expand(shape)


def is_free_to_read(tensor: Tensor) -> bool:
    """Elsewhere a look at the values would wait for the device, or end a trace."""
    return tensor.is_cpu and not torch.compiler.is_compiling() and is_eager(tensor)


def check_indices(name: str, indices: Tensor, limit: int | Tensor, meaning: str) -> None:
    """Refuses an index out of range where that is free. Elsewhere the kernels give NaN for it."""
    if not (isinstance(indices, Tensor) and is_free_to_read(indices) and indices.numel()):
        return
    check_storage(name, indices)
    low, high = map(int, indices.aminmax())
    if low < 0 or ((indices >= limit).any() if isinstance(limit, Tensor) else high >= limit):
        raise ValueError(
            f"{name} must count {meaning} from 0, but they run from {low} to {high}, which is out "
            "of range"
        )


def tainted(values: Tensor, is_wrong: Tensor) -> Tensor:
    """The references' NaN for a wrong index. A product spoils the gradients too."""
    return values * torch.where(is_wrong, torch.nan, 1.0).to(values.dtype)
