"""One task of the doctor, as a process: `survey BACKEND` or `check BACKEND DEVICE CASE`.

It reports in JSON lines on standard error, between the lines that name each kernel as it is loaded.
"""

import importlib.metadata
import itertools
import json
import platform
import sys
from typing import Any, NamedTuple

import torch

from ... import _backends
from ..._backends import choice, launchers, tuning
from ..._backends.extension import require_native
from ..._backends.first_use import cache_folder, forget_failures
from ..._backends.operation import OPERATIONS
from ..._backends.probe import N_ROWS, Layout, Pass, Probe, repeats_for
from ..._backends.torch_probe import NEEDED, USED_BY_PROGRAMS, find_torch_fault
from ..._model.spec import ModelSpec
from ...modules import Encoding, NetworkWithInputEncoding
from ...optim._step import adam_step

PREFIX = "doctor: "
_PACKAGES = (
    "tiny-dpcpp-nn intel-extension-for-pytorch intel-sycl-rt intel-opencl-rt nvidia-cuda-nvrtc "
    "nvidia-cuda-nvrtc-cu12"
)


class Case(NamedTuple):
    n_input_dims: int
    n_output_dims: int = 0
    encoding: Any = None
    network: Any = None
    dtype: torch.dtype = torch.float16  # on a GPU
    order: int = 1  # the highest derivative

    def spec(self) -> ModelSpec:
        encoding = self.encoding or {"otype": "Identity"}
        if not self.network:
            return Encoding(self.n_input_dims, encoding, device="meta")._spec
        return NetworkWithInputEncoding(*self[:2], encoding, self.network, device="meta")._spec


def _mlp(width: int, depth: int, activation: str = "ReLU") -> dict[str, Any]:
    return {"n_neurons": width, "n_hidden_layers": depth, "activation": activation}


_GRID = {"otype": "HashGrid", "n_levels": 8, "n_features_per_level": 2, "log2_hashmap_size": 10}
_LARGE_GRID = _GRID | {"n_levels": 16, "log2_hashmap_size": 19, "per_level_scale": 1.45}
CASES: dict[str, Case | None] = {  # from simple to complex
    "torch": None,
    "adam": None,
    "frequency": Case(3, encoding={"otype": "Frequency", "n_frequencies": 6}),
    "harmonics": Case(3, encoding={"otype": "SphericalHarmonics", "degree": 4}),
    "hash-grid": Case(3, encoding=_GRID, order=2),
    "mlp-16x1": Case(16, 16, network=_mlp(16, 1, "None")),
    "mlp-32x2-bfloat16": Case(5, 7, network=_mlp(32, 2, "Tanh"), dtype=torch.bfloat16),
    "mlp-64x4": Case(64, 64, network=_mlp(64, 4)),
    "mlp-128x5": Case(39, 17, network=_mlp(128, 5, "SiLU")),
    "grid-mlp-64x2": Case(3, 1, _GRID, _mlp(64, 2, "Softplus"), order=2),
    "operations": None,
    "plans": Case(3, 16, _LARGE_GRID, _mlp(64, 2)),
}


def say(**message: Any) -> None:
    print(f"\n{PREFIX}{json.dumps(message)}", file=sys.stderr, flush=True)


def _versions() -> dict[str, str]:
    versions = {"system": platform.platform(), "python": platform.python_version()}
    runtimes = {f"torch.version.{x}": getattr(torch.version, x) for x in ("xpu", "cuda", "hip")}
    versions |= {key: str(x) for key, x in {"torch": torch.__version__, **runtimes}.items() if x}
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
    names = ", ".join(x.path.stem for x in launchers.installed()) or "none"
    parts = {"SYCL launchers": names, "kernel cache": str(folder)}
    if forget_failures():
        parts["failed checks"] = "forgotten: programs will compile and check their kernels again"
    return parts


def survey(name: str) -> None:
    """With no GPU, SYCL tries its CPU device, and a missing GPU is listed with the reason."""
    say(versions=_versions() | _native_parts())
    kind = "xpu" if name == "sycl" else name
    count = getattr(torch, kind).device_count()
    devices = ["cpu"] if name == "cpu" else [f"{kind}:{i}" for i in range(max(count, 1))]
    for device in devices + ["cpu"] * (name == "sycl" and not count):
        found = choice._open(name, torch.device(device), None)
        if isinstance(found, str):
            state = {"unavailable": found}
        else:
            state = {"description": found.native.description()}
        say(device={"backend": name, "device": device, **state})


def check(name: str, device: str, case_name: str) -> None:
    backend, case = _backends.select(name, torch.device(device)), CASES[case_name]
    assert backend
    if case_name == "torch":
        return say(fault=find_torch_fault(backend.device, NEEDED | USED_BY_PROGRAMS))
    if not case:
        others = [x for x in OPERATIONS.values() if x is not adam_step]
        for operation in [adam_step] if case_name == "adam" else others:
            say(step="optimizer step" if operation is adam_step else f"the {operation.name} kernel")
            if fault := operation.find_fault(backend):
                return say(fault=fault)
        return say(fault=None)
    dtype = torch.float32 if name == "cpu" and not backend.matrix_unit(case.dtype) else case.dtype
    if case.network and not backend.has_networks(dtype):
        return say(skipped=f"this card runs networks in {dtype} as matrix products")
    if case_name == "plans":
        if not tuning.is_wanted(backend):
            return say(skipped="this device takes the fixed rules")
        return say(plans=tuning.Tuner(case.spec(), dtype, dtype, backend).run(), fault=None)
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
