"""All that differs between Linux and Windows in Python. source/runtime/system.h is the C++ half."""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn


@dataclass(frozen=True)
class Names:
    """Of libraries and their folders. In a pattern, {} stands for a major version."""

    nvrtc_folders: tuple[str, ...]  # under sys.path: of CUDA 13's wheel, CUDA 12's and torch's
    nvrtc: str
    nvrtc_built_ins: str
    prefix_folder: str  # where pip and conda put libraries, under sys.prefix
    sycl: str
    tbb: str
    opencl_cpu: str
    launcher_suffix: str
    intel_driver_remedy: str
    launcher_remedy: str


LINUX = Names(
    nvrtc_folders=("nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", "torch/lib"),
    nvrtc="libnvrtc.so.{}",
    nvrtc_built_ins="libnvrtc-builtins.so.{}.*",
    prefix_folder="lib",
    sycl="libsycl.so.{}",
    tbb="libtbb.so.12",
    opencl_cpu="libintelocl.so",
    launcher_suffix=".so",
    intel_driver_remedy="Install Intel's GPU driver with Level Zero, and join the group that owns "
    "/dev/dri/renderD*",
    launcher_remedy="build tiny_dpcpp_nn again beside this torch: `make install-all` in its source "
    "folder",
)
WINDOWS = Names(
    nvrtc_folders=("nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "torch/lib"),
    nvrtc="nvrtc64_{}0_0.dll",
    nvrtc_built_ins="nvrtc-builtins64_{}?.dll",
    prefix_folder="Library/bin",
    sycl="sycl{}.dll",
    tbb="tbb12.dll",
    opencl_cpu="intelocl64.dll",
    launcher_suffix=".dll",
    intel_driver_remedy="Install Intel's graphics driver",
    launcher_remedy="build a launcher with MSVC, as source/sycl/launcher/CMakeLists.txt in the "
    "source folder says",
)
NAMES = WINDOWS if sys.platform == "win32" else LINUX

_FIRST_WINDOWS_FAULT = 0x80000000


def user_cache() -> Path:
    """The folder that holds the kernel cache too."""
    caches = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    usual = Path(caches or Path.home() / ".cache", "tiny_dpcpp_nn")
    return Path(os.environ.get("TINY_DPCPP_NN_CACHE_DIR") or usual)


def describe_crash(status: int) -> str | None:
    """What ended a child process with this status, or None if it exited by itself."""
    if status < 0:
        return f"signal {-status}, {signal.strsignal(-status)}"
    return f"exception {status:#x}" if status >= _FIRST_WINDOWS_FAULT else None


def interrupts() -> list[int]:
    """The signals by which a user or a scheduler asks a program to stop."""
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        numbers.append(signal.SIGBREAK)
    return numbers


def hang_up() -> int | None:
    """The signal of a closing terminal."""
    return None if sys.platform == "win32" else signal.SIGHUP


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Runs a program in this process's place: it gets the signals and gives the exit status."""
    if sys.platform != "win32":
        os.execvpe(command[0], list(command), environment)
    else:
        # Windows cannot replace a process. The console sends Ctrl-C to both, and this one waits.
        for number in interrupts():
            signal.signal(number, lambda *_: None)
        # Left to itself, Windows would look beside this interpreter before PATH.
        program = shutil.which(command[0]) or command[0]
        status = subprocess.call([program, *command[1:]], env=environment)
        sys.exit(ctypes.c_int32(status).value)
