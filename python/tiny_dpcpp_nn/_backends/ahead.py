"""Compiles kernels side by side in the background, before a call waits for them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Hashable, Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from .._model.spec import ModelSpec
from .choice import Backend
from .extension import native
from .tensors import DTYPE_CODES

_MAX_THREADS = 14
_ADDRESS = 1 << 12  # of every tensor in a call that is only listed

_lock = threading.Lock()
_waiting: dict[Hashable, Any] = {}  # the latest comes first
_started: set[Hashable] = set()
_threads: set[threading.Thread] = set()


class Step(NamedTuple):
    """The kind of a training step."""

    n_rows: int = 2**18
    x_dtype: torch.dtype = torch.float32
    wants_dx: bool = False
    order: int = 1


def launches(
    backend: Backend, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype, step: Step
) -> list[Any]:
    """What inference and such a step would launch, in order. Nothing is compiled or run."""
    found: list[Any] = []
    listing = native.listing(backend.native, found.append)
    model = native.Model(listing, spec.encoding, spec.network, DTYPE_CODES[dtype])

    def matrix(n_columns: int, dtype: torch.dtype, stride: int = 0) -> Any:
        return _ADDRESS, step.n_rows, n_columns, stride or n_columns, DTYPE_CODES[dtype]

    x, y = matrix(spec.n_inputs, step.x_dtype), matrix(spec.n_outputs, output_dtype)
    params, features = (_ADDRESS, spec.n_params), None
    if step.wants_dx and model.n_slopes():
        features = matrix(model.feature_stride() + model.n_slopes(), dtype)
    elif spec.network and model.keeps_features():
        features = matrix(spec.network.n_inputs, dtype, model.feature_stride())
    context = (0, 1, lambda _: SimpleNamespace(data_ptr=lambda: _ADDRESS))
    model.forward(params, x, y, None, *context)
    model.forward(params, x, y, features, *context)
    dx = x if step.wants_dx else None
    model.backward(params, x, features, y, None, None, dx, params, None, False, *context)
    if step.order == 2:
        model.backward(params, x, features, y, x, y, dx, params, y, False, *context)
    return found


def is_wanted(backend: Backend) -> bool:
    """On every GPU. The variable turns it off, or on for the SYCL CPU device."""
    setting = os.environ.get("TINY_DPCPP_NN_AHEAD")
    return backend.name != "cpu" and (setting != "0" if setting else native.is_gpu(backend.native))


def start(backend: Backend, needed: Iterable[Any]) -> None:
    """Compiles the kernels of these launches, in their order and before any older ones."""
    device = backend.native.description()
    jobs = reversed([*needed, *_operations(backend)])
    with _lock, contextlib.suppress(RuntimeError):  # Python starts no thread while it shuts down.
        for launch in jobs:
            if (key := (backend.device, device, launch.type, *launch.constants)) not in _started:
                _waiting.pop(key, None)
                _waiting[key] = launch
        n_wanted = min(len(_waiting), _MAX_THREADS, max(1, (os.cpu_count() or 1) - 1))
        for _ in range(n_wanted - len(_threads)):
            thread = threading.Thread(target=_work, name="tiny_dpcpp_nn compiler", daemon=True)
            thread.start()
            _threads.add(thread)


@functools.cache
def _operations(backend: Backend) -> Iterable[Any]:
    """Empty after the first time."""
    return iter(native.operation_launches(backend.native))


def _work() -> None:
    while True:
        with _lock:
            if not _waiting:
                return _threads.remove(threading.current_thread())
            key, launch = _waiting.popitem()
            _started.add(key)
        with contextlib.suppress(RuntimeError):  # A call that needs the kernel meets this again.
            launch.compile()


def stop() -> None:
    """Drops what has not begun, and awaits the rest: a compiler survives no exit or fork."""
    with _lock:
        _waiting.clear()
        running = list(_threads)
    for thread in running:
        thread.join()


atexit.register(stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=stop)
