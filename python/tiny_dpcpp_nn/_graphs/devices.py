"""torch's graphs, for CUDA and Intel GPUs."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from .._torch_internals import abandon_pool

_GRAPH_TYPES = {"cuda": "CUDAGraph", "xpu": "XPUGraph"}
_failed_graphs: list[object] = []  # torch's allocators keep pointers to them


class DeviceGraph(Protocol):
    def replay(self) -> None: ...


class Memory(NamedTuple):
    """Where graphs keep their tensors. torch reuses a block only on the stream that freed it."""

    pool: Any
    stream: Any


@functools.cache
def accelerator() -> torch.device | None:
    """The kind of GPU that this process can use."""
    return torch.accelerator.current_accelerator(check_available=True)


def has_graphs(device: torch.device) -> bool:
    if device.type == "cuda" and os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
        return False  # Only the caching allocator can allocate during a capture.
    name = _GRAPH_TYPES.get(device.type)
    return name is not None and hasattr(torch.get_device_module(device), name)


def is_trusted(device: torch.device) -> bool:
    """Whether graphs need no check there. They have never run on an Intel GPU of ours."""
    return device.type == "cuda"


def random_state(device: torch.device) -> Callable[[], None]:
    """A function that sets the device's generator back to its present state."""
    gpu = torch.get_device_module(device)
    return functools.partial(gpu.set_rng_state, gpu.get_rng_state(device), device)


def _is_only_thread() -> bool:
    return threading.active_count() == 1


@contextlib.contextmanager
def _refusing_waits() -> Iterator[None]:
    """torch then raises before any thread waits, which leaves the capture sound."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """The collector could free another graph, which a capture does not survive."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def new_memory(device: torch.device) -> Memory:
    gpu: Any = torch.get_device_module(device)
    gpu.empty_cache()  # a graph cannot use what the eager calls have freed
    return Memory(gpu.graph_pool_handle(), gpu.Stream(device))


def capture(
    device: torch.device,
    memory: Memory,
    work: Callable[[], object],
    generators: Sequence[torch.Generator],
) -> DeviceGraph:
    """Records `work` and runs none of it. If that fails, the device stays usable."""
    gpu: Any = torch.get_device_module(device)
    is_cuda = device.type == "cuda"
    options = {"capture_error_mode": "thread_local"} if is_cuda else {}

    def begin(pool: Any) -> Any:
        graph = getattr(gpu, _GRAPH_TYPES[device.type])()
        for generator in generators:
            graph.register_generator_state(generator)
        with torch.inference_mode(False):  # later captures write to what this one allocates
            graph.capture_begin(pool, **options)
        return graph

    def end(graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            _failed_graphs.append(graph)
            abandon_pool(device, memory.pool)
            # This takes the generators out of capture mode.
            begin(gpu.graph_pool_handle()).capture_end()
            raise

    memory.stream.wait_stream(gpu.current_stream(device))
    with (
        gpu.device(device),
        gpu.stream(memory.stream),
        _without_collection(),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".* Graph is empty")
        graph = begin(memory.pool)
        try:
            with _refusing_waits() if is_cuda and _is_only_thread() else contextlib.nullcontext():
                work()
        except BaseException:
            with contextlib.suppress(RuntimeError):
                end(graph)
            raise
        end(graph)
    gpu.current_stream(device).wait_stream(memory.stream)
    return graph  # type: ignore[no-any-return]
