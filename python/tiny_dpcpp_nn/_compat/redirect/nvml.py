"""Stands in for pynvml, NVIDIA's monitor, and describes the device that takes CUDA's place.

What it cannot measure is "not supported", as some things are on every NVIDIA card.
"""

import functools
import os
import re
from types import SimpleNamespace
from typing import Any

import psutil
import torch

_WORD_BITS = 64


class NVMLError(Exception):
    @property
    def value(self) -> str:
        """The constant for this error, such as NVML_ERROR_NOT_SUPPORTED."""
        kind = type(self).__name__.removeprefix("NVMLError_")
        return "NVML_ERROR" + re.sub("(?=[A-Z])", "_", kind).upper()


@functools.cache
def _error(name: str) -> type[NVMLError]:
    return type(name, (NVMLError,), {})


def __getattr__(name: str) -> Any:
    def unsupported(*args: Any, **kwargs: Any) -> None:
        raise _error("NVMLError_NotSupported")(f"tiny-dpcpp-nn run: {name} needs an NVIDIA GPU")

    if name.startswith("NVMLError_"):
        return _error(name)
    if name.startswith("NVML_"):  # a constant, which only such a function takes
        return name
    if name.startswith("nvml"):
        return unsupported
    raise AttributeError(f"pynvml.{name} is not in the pynvml that tiny_dpcpp_nn supplies")


def nvmlInit() -> None:
    pass


nvmlShutdown = nvmlInit


def nvmlDeviceGetCount() -> int:
    return int(torch.get_device_module(os.environ["TINY_DPCPP_NN_REDIRECT"]).device_count())


def nvmlDeviceGetHandleByIndex(index: int) -> int:
    if not 0 <= int(index) < nvmlDeviceGetCount():
        raise _error("NVMLError_InvalidArgument")(f"there is no device {index}")
    return int(index)


def nvmlDeviceGetName(handle: int) -> str:
    return torch.cuda.get_device_name(handle)


def nvmlDeviceGetMemoryInfo(handle: int, version: object = None) -> SimpleNamespace:
    free, total = torch.cuda.mem_get_info(handle)
    return SimpleNamespace(total=total, free=free, used=total - free)


def nvmlDeviceGetCpuAffinity(handle: int, cpuSetSize: int) -> list[int]:
    """As bits, the cores that are near the device: all that this process has."""
    cores = psutil.Process().cpu_affinity()
    bits = sum(1 << core for core in cores)
    return [(bits >> _WORD_BITS * i) % 2**_WORD_BITS for i in range(cpuSetSize)]


# `import *` also brings the usual queries that cannot be answered, so that they raise NVMLError.
_UNANSWERED = (
    "nvmlDeviceGetUtilizationRates nvmlDeviceGetTemperature nvmlDeviceGetPowerUsage "
    "nvmlDeviceGetComputeRunningProcesses nvmlSystemGetDriverVersion NVML_TEMPERATURE_GPU "
    "NVML_ERROR_NOT_SUPPORTED NVMLError_NotSupported"
)
__all__ = [name for name in dir() if name.lower().startswith("nvml")] + _UNANSWERED.split()
