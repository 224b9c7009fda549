"""Keeps float64 off the Intel GPUs that have none, where any operation on it would fail.

Programs bring it there by accident, in arrays from numpy.
"""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor

from ..._backends.tensors import has_float64
from .patching import FACTORIES, Function, wrap, wrapping


@functools.cache
def _lacks_float64(device: torch.device) -> bool:
    if has_float64(device):
        return False
    warnings.warn(
        f"tiny-dpcpp-nn run: {torch.xpu.get_device_name(device)} has no float64, so the program's "
        "float64 tensors become float32 there, and its fused optimizers run unfused",
        stacklevel=1,
    )
    return True


def _is_wide(value: object) -> bool:
    return value is torch.float64 or value is float


def _destination(args: tuple[Any, ...], device: Any) -> torch.device:
    if device is None and args and isinstance(args[0], Tensor):
        return args[0].device
    return torch.empty(0, device=device).device


def _narrowed(made: Tensor) -> Tensor:
    """The device can hold and copy float64, but only the host can convert it."""
    if made.dtype is torch.float64 and _lacks_float64(made.device):
        narrow = made.cpu().float().to(made.device)
        return narrow.detach().requires_grad_(made.requires_grad) if made.is_leaf else narrow
    return made


def _narrowing(factory: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> Tensor:
        is_wide = _is_wide(kwargs.get("dtype"))
        if is_wide and _lacks_float64(_destination(args, kwargs.get("device"))):
            kwargs["dtype"] = torch.float32
        return _narrowed(factory(*args, **kwargs))

    return call


def _narrowing_to(to: Function) -> Function:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if any(map(_is_wide, args)) or _is_wide(kwargs.get("dtype")):
            device = args[0] if args and not _is_wide(args[0]) else kwargs.get("device")
            if _lacks_float64(_destination((self,), device)):
                args = tuple(torch.float32 if _is_wide(arg) else arg for arg in args)
                kwargs |= {"dtype": torch.float32} if "dtype" in kwargs else {}
        return _narrowed(to(self, *args, **kwargs))

    return call


def install() -> None:
    for owner, name in FACTORIES:
        wrap(owner, name, _narrowing)
    wrap(Tensor, "to", _narrowing_to)
    wrap(Tensor, "double", lambda _: lambda self, **options: self.to(torch.float64, **options))

    for optimizer in (torch.optim.Adam, torch.optim.SGD):  # AdamW is an Adam

        @wrapping(optimizer, "__init__")
        def _(init: Function, *args: Any, **kwargs: Any) -> None:
            if kwargs.get("fused") and _lacks_float64(_destination((), "xpu")):
                kwargs["fused"] = None
            init(*args, **kwargs)
