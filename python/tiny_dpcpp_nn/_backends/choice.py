"""Chooses and opens the back end for a device."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from .._model.config.reader import as_choice
from .._torch_internals import stream_getter
from .cuda import open_cuda
from .extension import native, require_native
from .sycl import open_sycl
from .tensors import DTYPE_CODES

VARIABLE = "TINY_DPCPP_NN_BACKEND"
_CHOICES = {name: name for name in ("auto", "reference", "cpu", "cuda", "sycl")}
_DEVICE_TYPES = {"cpu": ("cpu",), "cuda": ("cuda",), "sycl": ("xpu", "cpu")}
_AUTOMATIC = {"cpu": "cpu", "cuda": "cuda", "xpu": "sycl"}


@dataclass(frozen=True, eq=False)
class Backend:
    """A native back end, open on one device."""

    name: str
    device: torch.device
    settings: object  # the environment variables under which it was opened
    native: Any
    stream: Callable[[], int]  # torch's current one, as the kernels take it
    is_checked: bool = False  # whether kernels are compared with the reference before first use
    choices: tuple = ()  # where its plans differ from the rules

    def has_networks(self, dtype: torch.dtype) -> bool:
        """GPUs fuse none in float32, and older NVIDIA cards lack one or both 16-bit formats."""
        return bool(self.native.has_networks(DTYPE_CODES[dtype]))

    def matrix_unit(self, dtype: torch.dtype) -> str:
        """The CPU's instructions that multiply in `dtype`, such as "amx", or "" if it has none."""
        return str(self.native.matrix_unit(DTYPE_CODES[dtype]))


def requested() -> str:
    return as_choice(VARIABLE, os.environ.get(VARIABLE) or "auto", _CHOICES)


def default_device(choice: str) -> torch.device:
    """The current accelerator, else the CPU, as far as the chosen back end can use it."""
    device = torch.empty(0).device  # torch 2.8's get_default_device fails once that was unset.
    if device.type != "cpu":
        return device
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if accelerator and accelerator.type in _DEVICE_TYPES.get(choice, (accelerator.type,)):
        return accelerator
    return device


def _open_native(name: str, device: torch.device) -> Any:
    if device.type not in _DEVICE_TYPES[name]:
        wanted = _DEVICE_TYPES[name][0]
        is_present = getattr(torch, wanted).is_available()
        remedy = (
            f"Move it with .to({wanted!r})" if is_present else f"torch finds no {wanted} device"
        )
        raise RuntimeError(f"it needs a module on a {wanted} device. {remedy}")
    if name == "cuda" and torch.version.hip:
        raise RuntimeError("this torch is built for ROCm, for which there are no fused kernels")
    require_native()
    if name == "cpu":
        return native.make_cpu_backend()
    return open_cuda(device) if name == "cuda" else open_sycl(device)


def _is_checked(name: str, device: torch.device) -> bool:
    """On for Intel GPUs. The variable turns it off, or on for the SYCL CPU device."""
    is_on = os.environ.get("TINY_DPCPP_NN_CHECK") or str(int(device.type == "xpu"))
    return name == "sycl" and is_on != "0"


@functools.cache
def _open(name: str, device: torch.device, settings: object) -> Backend | str:
    """The back end, or why it cannot run."""
    try:
        opened = _open_native(name, device)
        return Backend(
            name, device, settings, opened, stream_getter(device), _is_checked(name, device)
        )
    except (RuntimeError, ImportError) as error:
        return str(error).rstrip(".")


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def select(choice: str, device: torch.device) -> Backend | None:
    """The back end that runs on `device`, or None for the reference."""
    if choice == "reference" or device.type == "meta":
        return None
    name = _AUTOMATIC.get(device.type) if choice == "auto" else choice
    result: Backend | str = f"there are no fused kernels for {device.type} devices"
    if name:
        keys = sorted(key for key in os.environ if key.startswith("TINY_DPCPP_NN_"))
        result = _open(name, device, tuple((k, os.environ[k]) for k in keys if k != VARIABLE))
    if isinstance(result, Backend):
        return result
    if choice != "auto":
        raise RuntimeError(
            f"{VARIABLE}={choice} cannot run on device {device}: {result}. "
            f"Unset {VARIABLE} to use the best back end present."
        )
    _warn_once(f"tiny_dpcpp_nn uses its slow reference on device {device}: {result}.")
    return None
