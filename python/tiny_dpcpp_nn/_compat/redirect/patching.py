"""Replaces functions and classes of torch, so that the rest of torch still knows them."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch.jit._builtins import _find_builtin, _register_builtin
from torch.nn.parameter import UninitializedTensorMixin  # type: ignore[attr-defined]
from torch.utils._device import _device_constructors

Function = Callable[..., Any]

_FACTORY_NAMES = """
    arange as_tensor asarray bartlett_window blackman_window empty empty_like empty_permuted
    empty_strided eye from_dlpack full full_like hamming_window hann_window kaiser_window linspace
    logspace normal ones ones_like rand rand_like randint randint_like randn randn_like randperm
    range scalar_tensor sparse_bsc_tensor sparse_bsr_tensor sparse_compressed_tensor
    sparse_coo_tensor sparse_csc_tensor sparse_csr_tensor tensor tril_indices triu_indices zeros
    zeros_like
"""
_METHOD_NAMES = "new new_empty new_empty_strided new_full new_ones new_tensor new_zeros"

# The native functions that make a tensor on the device of their `device` keyword.
FACTORIES: list[tuple[object, str]] = [
    *((torch, name) for name in _FACTORY_NAMES.split()),
    *((torch.Tensor, name) for name in _METHOD_NAMES.split()),
    (torch.fft, "fftfreq"),
    (torch.fft, "rfftfreq"),
    (torch.nested, "as_nested_tensor"),
    (torch.nested, "nested_tensor"),
]


def wrap(owner: object, name: str, make: Callable[[Function], Function]) -> None:
    """Replaces a function with `make(function)`."""
    # TorchScript, the default device and lazy modules each know their functions by identity.
    original = getattr(owner, name)
    builtin, constructors = _find_builtin(original), _device_constructors()
    wrapper = functools.wraps(original)(make(original))
    if isinstance(owner, type(torch)):  # so that it can be pickled
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    setattr(owner, name, wrapper)
    if builtin:
        _register_builtin(wrapper, builtin)
    if original in constructors:
        constructors.add(wrapper)
    if original in UninitializedTensorMixin._allowed_methods:
        UninitializedTensorMixin._allowed_methods.append(wrapper)


def wrapping(owner: object, name: str) -> Callable[[Function], None]:
    """Decorates a replacement, whose first argument is the function that it replaces."""

    def decorate(replacement: Function) -> None:
        wrap(owner, name, lambda old: lambda *args, **kwargs: replacement(old, *args, **kwargs))

    return decorate


def look_alike(
    name: str, make: Function, base: type = object, condition: Function = lambda _: True
) -> Any:
    """A class whose call gives `make(...)`. Its instances are those of `base` that qualify."""
    methods = {
        "__call__": lambda _, *args, **kwargs: make(*args, **kwargs),
        "__instancecheck__": lambda _, value: isinstance(value, base) and condition(value),
    }
    module, _, short_name = name.rpartition(".")
    return type("LookAlike", (type(base),), methods)(short_name, (base,), {"__module__": module})


def set_in_cuda(name: str, value: object) -> None:
    """Sets a name of torch.cuda, also in the submodule that defines it."""
    cuda = torch.cuda
    for module in (cuda, cuda.graphs, cuda.memory, cuda.random, cuda.streams):
        if hasattr(module, name):
            setattr(module, name, value)


def names_cuda(device: object) -> bool:
    if isinstance(device, str):
        return device == "cuda" or device.startswith("cuda:")
    return isinstance(device, torch.device) and device.type == "cuda"


def is_program_asking(agents: tuple[str, ...] = ()) -> bool:
    """Whether the caller's caller is the program, or one of these modules, which act for it.

    torch and this package are told that there is no CUDA, or they would go on to call its driver.
    """
    module = sys._getframe(2).f_globals.get("__name__") or ""
    return module.partition(".")[0] not in ("torch", "tiny_dpcpp_nn") or module in agents
