"""Fully-fused MLPs and input encodings for PyTorch, on Intel Arc, NVIDIA and any CPU."""

from .modules import (
    Encoding,
    Module,
    Network,
    NetworkWithInputEncoding,
    free_temporary_memory,
    supports_jit_fusion,
)

__version__ = "0.1.0"

__all__ = [
    "Encoding",
    "Module",
    "Network",
    "NetworkWithInputEncoding",
    "free_temporary_memory",
    "supports_jit_fusion",
]
