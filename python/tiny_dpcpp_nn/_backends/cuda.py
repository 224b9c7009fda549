"""Finds NVRTC, and opens the CUDA back end."""

import ctypes
import sys
from pathlib import Path

import torch

from .._system import NAMES
from .extension import native


def find_nvrtc() -> str:
    """The NVRTC of torch's CUDA version: a path, or else a name for the system's loader.

    The driver is known to load what that version makes. With a CPU build of torch, any will do.
    """
    major = torch.version.cuda.split(".")[0] if torch.version.cuda else "1?"
    folders = [Path(root, folder) for root in sys.path for folder in NAMES.nvrtc_folders]
    for folder in [*folders, Path(sys.prefix, NAMES.prefix_folder)]:
        for library in sorted(folder.glob(NAMES.nvrtc.format(major))):
            # NVRTC opens its built-ins by name, and does not always look beside itself.
            for built_ins in folder.glob(NAMES.nvrtc_built_ins.format(major)):
                _preload(built_ins)
            return str(library)
    return NAMES.nvrtc.format(major) if torch.version.cuda else ""


def _preload(library: Path) -> None:
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        raise native.Unavailable(f"NVRTC is damaged: {error}. Install torch again.") from error


def open_cuda(device: torch.device) -> "native.Backend":
    """Raises `native.Unavailable`, with the reason and the remedy, if the kernels cannot run."""
    if torch.version.hip:
        raise native.Unavailable(
            f"this is a ROCm build of torch (HIP {torch.version.hip}), and there are no fused "
            "kernels for AMD GPUs. Set TINY_DPCPP_NN_BACKEND=reference."
        )
    if not torch.version.cuda:
        raise native.Unavailable(
            f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch."
        )
    if not torch.cuda.is_available():
        raise native.Unavailable(
            "torch finds no NVIDIA GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        )
    index = torch.cuda.current_device() if device.index is None else device.index
    return native.cuda_backend(index, find_nvrtc())
