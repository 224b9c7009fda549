"""The calls that put a tensor or a generator on a device."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._device import DeviceContext

from ..._backends.extension import native
from . import transfers
from .patching import FACTORIES, Function, is_program_asking, look_alike, names_cuda, wrap, wrapping
from .target import Target


def install(target: Target) -> None:
    _redirect_devices(target)
    _redirect_cuda_methods(target)
    _redirect_loading(target)
    if target.is_host:
        _number_the_host(target)
    else:
        wrapping(Tensor, "pin_memory")(lambda pin, tensor, device=None: pin(tensor))


def _redirect_devices(target: Target) -> None:
    def by_keyword(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if "device" in kwargs:
                kwargs["device"] = target.device(kwargs["device"])
            return function(*args, **kwargs)

        return call

    def by_position(index: int, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            if "device" in kwargs:
                kwargs["device"] = target.device(kwargs["device"])
            elif len(args) > index:
                args = (*args[:index], target.device(args[index]), *args[index + 1 :])
            return function(*args, **kwargs)

        return call

    if target.is_host:
        transfers.install()
    else:
        for owner, name in FACTORIES:
            wrap(owner, name, by_keyword)
        wrap(Tensor, "to", lambda to: by_position(1, to))
        wrap(torch.UntypedStorage, "to", by_keyword)
        wrap(torch._C._nn, "_parse_to", lambda parse: by_position(0, parse))  # for Module.to
    wrap(DeviceContext, "__init__", lambda init: by_position(1, init))  # for the default device
    if native:
        native.redirect_device_type(torch.device, target.rename, target.is_host)
    real = torch.Generator
    generator = look_alike("torch.Generator", by_position(0, real), real)
    torch.Generator = generator  # type: ignore[misc]


def _redirect_cuda_methods(target: Target) -> None:
    def cuda(self: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
        device = "cuda" if device is None or target.is_host else device
        return self.to(device=device, non_blocking=non_blocking, **options)

    for owner in (Tensor, torch.UntypedStorage, torch.TypedStorage):
        wrap(owner, "cuda", lambda _: lambda *args, **kwargs: cuda(*args, **kwargs))
    Tensor.is_cuda = property(lambda self: is_program_asking() and target.holds(self))  # type: ignore[assignment]


def _redirect_loading(target: Target) -> None:
    """Serves both a `map_location` that names CUDA, and a file that was saved there."""

    def restore(storage: Any, location: str) -> Any:
        if not names_cuda(location):
            return None
        if target.is_host:
            return transfers.noted_storage(storage, transfers.DEVICE)
        return torch.serialization.default_restore_location(storage, str(target.rename(location)))

    torch.serialization.register_package(1, lambda _: None, restore)  # before torch's own

    @wrapping(torch.jit, "load")
    def _(load: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return load(f, target.rename(map_location), *args, **kwargs)


def _number_the_host(target: Target) -> None:
    """It is device 0 for the program, which writes such names as f"cuda:{x.get_device()}"."""

    def numbering(get_device: Function) -> Function:
        return lambda input: 0 if is_program_asking() and target.holds(input) else get_device(input)

    for owner in (Tensor, torch):
        wrap(owner, "get_device", numbering)
