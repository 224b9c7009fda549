"""Opens the SYCL back end, on torch's xpu queue or on the OpenCL CPU device."""

import ctypes
import os
import sys
from pathlib import Path

import torch

from .._system import NAMES
from . import launchers
from .extension import native


def open_sycl(device: torch.device) -> "native.Backend":
    """Raises `native.Unavailable`, with the reason and the remedy, if the kernels cannot run."""
    if device.type == "cpu":
        return open_cpu_queue().backend()
    if not torch.version.xpu:
        raise native.Unavailable(
            f"torch {torch.__version__} was built without xpu support. Install its xpu build: "
            "pip install torch --index-url https://download.pytorch.org/whl/xpu"
        )
    launcher = launchers.for_torch(str(torch.version.xpu))
    if not torch.xpu.is_available():
        raise native.Unavailable(f"torch finds no Intel GPU. {NAMES.intel_driver_remedy}.")
    queue = torch.xpu.current_stream(device).sycl_queue
    return native.SyclQueue(str(launcher.path), queue).backend()


def open_cpu_queue(max_launch_work: float = 0) -> "native.SyclQueue":
    """A new queue on the CPU device."""
    return native.SyclQueue(str(cpu_launcher().path), max_launch_work=max_launch_work)


def cpu_launcher() -> launchers.Launcher:
    """Loads a runtime that has the CPU device, and gives its launcher.

    The runtime is the one in TINY_DPCPP_NN_SYCL_RUNTIME, else the one in the Python environment,
    else that of the compiler which built the package.
    """
    installed = launchers.require_installed()
    chosen = os.environ.get("TINY_DPCPP_NN_SYCL_RUNTIME")
    folder = Path(chosen or sys.prefix, NAMES.prefix_folder)
    matching = [x for x in installed if (folder / x.runtime).exists()]
    if torch.version.xpu:
        launcher = launchers.for_torch(str(torch.version.xpu))
    elif matching:
        launcher = matching[0]
        _preload(folder / launcher.runtime)
    elif chosen:
        wanted = " or ".join(sorted({f"{NAMES.prefix_folder}/{x.runtime}" for x in installed}))
        raise native.Unavailable(
            f"TINY_DPCPP_NN_SYCL_RUNTIME is {chosen}, which has no {wanted}. Unset it."
        )
    else:
        launcher = installed[0]

    # conda-forge's TBB needs a newer libstdc++ than many systems have, and PyPI's does not.
    if (folder / NAMES.tbb).exists():
        _preload(folder / NAMES.tbb)
    # PyPI's intel-opencl-rt does not register its driver.
    if (folder / NAMES.opencl_cpu).exists():
        os.environ.setdefault("OCL_ICD_FILENAMES", str(folder / NAMES.opencl_cpu))
    # Otherwise the device's compiler gives some loops a second entry, and cannot vectorise them.
    os.environ.setdefault("CL_CONFIG_LLVM_OPTIONS", "-jump-thread-loop-header=false")
    return launcher


def _preload(library: Path) -> None:
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise native.Unavailable(
            f"the SYCL runtime did not load: {error}. Run `pip install intel-sycl-rt "
            "intel-opencl-rt`."
        ) from error
