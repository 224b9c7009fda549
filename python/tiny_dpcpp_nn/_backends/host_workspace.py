"""Scratch memory for the CPU back end, which each thread keeps from one call to the next.

torch caches none on a CPU, and malloc returns a large block to the system. Faulting it in again
can take longer than the call.
"""

import threading

import torch
from torch import Tensor

MAX_KEPT_BYTES = 2**28

_kept = threading.local()


def take(n_bytes: int) -> Tensor:
    """At least that many bytes, until this thread asks again."""
    memory: Tensor | None = getattr(_kept, "memory", None)
    if memory is None or memory.numel() < n_bytes:
        memory = torch.empty(n_bytes, dtype=torch.uint8, device="cpu")
        if n_bytes <= MAX_KEPT_BYTES:
            _kept.memory = memory
    return memory


def free() -> None:
    """That of all threads. A call in progress keeps its own until it ends."""
    global _kept
    _kept = threading.local()
