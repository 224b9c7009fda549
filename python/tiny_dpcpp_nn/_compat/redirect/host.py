"""The CPU, with the interface that torch.cuda and torch.xpu share.

Its work is finished when a call returns, so streams have nothing to order and nothing waits. Its
memory in use is that of the process.
"""

import contextlib
import platform
import time
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

import psutil
import torch
from torch import Tensor

default_generators = (torch.default_generator,)
_peak = SimpleNamespace(n_bytes=0)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


init = synchronize = set_device = set_stream = empty_cache = _nothing
reset_accumulated_memory_stats = set_per_process_memory_fraction = _nothing


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def is_initialized() -> bool:
    return True


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def is_current_stream_capturing() -> bool:
    return False


def get_device_name(device: Any = None) -> str:
    return f"{platform.machine()} CPU"


def get_device_properties(device: Any = None) -> SimpleNamespace:
    return SimpleNamespace(name=get_device_name(), total_memory=mem_get_info()[1])


class device(contextlib.nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()


class StreamContext(contextlib.nullcontext[None]):
    def __init__(self, stream: Any) -> None:
        super().__init__()


device_of, stream = device, StreamContext


class Event:
    def __init__(self, enable_timing: bool = False) -> None:
        self._seconds: float | None = None

    wait = synchronize = _nothing

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: "Event") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("both events must be recorded before the time between them is asked")
        return (end_event._seconds - self._seconds) * 1000


class Stream:
    device = torch.device("cpu")
    __init__ = wait_event = wait_stream = synchronize = __exit__ = _nothing

    def __enter__(self) -> "Stream":
        return self

    def query(self) -> bool:
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event


_only_stream = Stream()


def current_stream(device: Any = None) -> Stream:
    return _only_stream


# ---- Random numbers, from the CPU's one generator


def manual_seed(seed: int) -> None:
    torch.default_generator.manual_seed(int(seed))


def seed() -> None:
    torch.default_generator.seed()


manual_seed_all, seed_all, initial_seed = manual_seed, seed, torch.initial_seed


def get_rng_state(device: Any = None) -> Tensor:
    return torch.get_rng_state()


def get_rng_state_all() -> list[Tensor]:
    return [get_rng_state()]


def set_rng_state(new_state: Tensor, device: Any = None) -> None:
    if new_state.numel() == 16:  # a GPU's seed and offset, from a checkpoint
        manual_seed(sum(new_state.view(torch.int64).tolist()) % 2**64)
    else:
        torch.set_rng_state(new_state)


def set_rng_state_all(new_states: list[Tensor]) -> None:
    for state in new_states:
        set_rng_state(state)


# ---- Memory


def mem_get_info(device: Any = None) -> tuple[int, int]:
    memory = psutil.virtual_memory()
    return memory.available, memory.total


def memory_allocated(device: Any = None) -> int:
    n_bytes: int = psutil.Process().memory_info().rss
    _peak.n_bytes = max(_peak.n_bytes, n_bytes)
    return n_bytes


def max_memory_allocated(device: Any = None) -> int:
    """The most that any of these calls has found."""
    return max(memory_allocated(), _peak.n_bytes)


memory_reserved, max_memory_reserved = memory_allocated, max_memory_allocated


def reset_peak_memory_stats(device: Any = None) -> None:
    _peak.n_bytes = 0


def memory_stats(device: Any = None) -> dict[str, int]:
    """The allocator's other counts are 0."""
    counts = {"current": memory_allocated(), "peak": _peak.n_bytes}
    kinds = ("allocated", "active", "reserved", "requested")
    return defaultdict(int, {f"{k}_bytes.all.{n}": v for k in kinds for n, v in counts.items()})
