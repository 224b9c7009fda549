"""Sends a program's CUDA calls to device xpu or cpu.

The calls that can name a device are replaced, and nothing else. A torch function mode would slow
every operation, and reaches neither other threads nor a custom backward.
"""

from . import (
    distributed,
    extensions,
    float64,
    graphs,
    indexing,
    libraries,
    mixed_precision,
    runtime,
    tensors,
    typed_tensors,
)
from .target import Target


def install(kind: str) -> None:
    """For good, and before the program or torch's compiler has looked at what is replaced."""
    target = Target(kind)
    if kind == "xpu":
        float64.install()
    else:
        indexing.install()
    of_torch = (tensors, typed_tensors, runtime, graphs, mixed_precision, distributed)
    for part in (*of_torch, extensions, libraries):
        part.install(target)
