"""One task of the doctor, as a process: `survey BACKEND` or `check BACKEND DEVICE CASE`.

It reports in JSON lines on standard error, between the lines that name each kernel as it is loaded.
"""

import importlib.metadata
import itertools
import json
import platform
import sys
from collections.abc import Iterator
from typing import Any

import torch

from ... import _backends
from ..._backends import choice, launchers
from ..._backends.extension import require_native
from ..._backends.first_use import cache_folder, forget_failures
from ..._backends.operation import OPERATIONS
from ..._backends.probe import N_ROWS, Layout, Pass, Probe, repeats_for
from ...optim._step import adam_step
from .cases import CASES

PREFIX = "doctor: "
_PACKAGES = (
    "tiny-dpcpp-nn intel-extension-for-pytorch intel-sycl-rt intel-opencl-rt nvidia-cuda-nvrtc "
    "nvidia-cuda-nvrtc-cu12"
)


def say(**message: Any) -> None:
    print(f"\n{PREFIX}{json.dumps(message)}", file=sys.stderr, flush=True)


def _versions() -> dict[str, str]:
    versions = {"system": platform.platform(), "python": platform.python_version()}
    versions["torch"] = str(torch.__version__)
    for runtime in ("xpu", "cuda", "hip"):
        if version := getattr(torch.version, runtime):
            versions[f"torch.version.{runtime}"] = str(version)
    for package in _PACKAGES.split():
        for found in importlib.metadata.distributions(name=package):
            versions.setdefault(package, found.version)
    return versions


def _native_parts() -> dict[str, str]:
    try:
        require_native()
    except RuntimeError as error:
        return {"extension": str(error)}
    folder = cache_folder() or "off: its folder cannot be made, or others can write to it"
    parts = {
        "SYCL launchers": ", ".join(x.path.stem for x in launchers.installed()) or "none",
        "kernel cache": str(folder),
    }
    if forget_failures():
        parts["failed checks"] = "forgotten: programs will compile and check their kernels again"
    return parts


def _devices(name: str) -> Iterator[torch.device]:
    """With no GPU, SYCL tries its CPU device, and a missing GPU is listed with the reason."""
    if name != "cpu":
        kind = "xpu" if name == "sycl" else name
        count = getattr(torch, kind).device_count()
        yield from (torch.device(kind, index) for index in range(max(count, 1)))
        if count or name != "sycl":
            return
    yield torch.device("cpu")


def survey(name: str) -> None:
    say(versions=_versions() | _native_parts())
    for device in _devices(name):
        found = choice._open(name, device, None)
        entry = {"backend": name, "device": str(device)}
        if isinstance(found, str):
            say(device={**entry, "unavailable": found})
        else:
            say(device={**entry, "description": found.native.description()})


def _check_operations(backend: _backends.Backend, only_adam: bool) -> None:
    for operation in OPERATIONS.values():
        if (operation is adam_step) == only_adam:
            say(step="optimizer step" if only_adam else f"the {operation.name} kernel")
            if fault := operation.find_fault(backend):
                return say(fault=fault)
    say(fault=None)


def check(name: str, device: str, case_name: str) -> None:
    backend = _backends.select(name, torch.device(device))
    assert backend
    case = CASES[case_name]
    if not case:
        return _check_operations(backend, only_adam=case_name == "adam")
    dtype = torch.float32 if name == "cpu" and not backend.matrix_unit(case.dtype) else case.dtype
    if case.network and not backend.has_networks(dtype):
        return say(skipped=f"this card runs networks in {dtype} as matrix products")
    probe = Probe(backend, case.spec(), dtype, dtype)
    layouts = tuple(Layout(each, 0, 0) for each in (torch.float32, dtype, torch.float32))
    repeats = repeats_for(2**12 if device == "cpu" else 2**17)
    for n_repeats, order in itertools.product(repeats, range(case.order + 1)):
        call = Pass(layouts[: order + 1], (True, True, order == 2), n_repeats)
        say(step=f"{call.name} in {dtype}" + f" on {n_repeats * N_ROWS} rows" * (n_repeats > 1))
        if fault := probe.find_fault(call):
            break
    say(fault=fault)


if __name__ == "__main__":
    task: Any = {"survey": survey, "check": check}[sys.argv[1]]
    task(*sys.argv[2:])
