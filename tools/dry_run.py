"""Takes a model through a back end that launches nothing, so that it loads the model's kernels.

The back ends need the CMake option TDNN_DRY_RUNS, which `make install` sets.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tiny_dpcpp_nn import _native
from tiny_dpcpp_nn._backends.choice import Backend
from tiny_dpcpp_nn._backends.cuda import find_nvrtc
from tiny_dpcpp_nn._backends.executor import NativeExecutor
from tiny_dpcpp_nn._backends.jet_kernels import JetKernels
from tiny_dpcpp_nn._model.spec import ModelSpec, NetworkSpec
from tiny_dpcpp_nn._reference.jets import Jet


def open_dry_run(architecture: int, report: Callable[[Any], None]) -> Any:
    """Plans and compiles as for a card of cuda/cards.h, and reports each kernel it loads."""
    return _native.cuda_dry_run(find_nvrtc(), architecture, report)


def open_arc(variant: str, observer: Callable[[Any], None]) -> Any:
    """Plans as for an Intel GPU, and gives each launch to `observer`."""
    return _native.listing(_native.sycl_dry_run(variant), observer)


@contextlib.contextmanager
def determinism(is_on: bool) -> Iterator[None]:
    """Sets the flag that kernels read, without making `torch.empty` fill its memory."""
    was_on = torch.are_deterministic_algorithms_enabled()
    warns = torch.is_deterministic_algorithms_warn_only_enabled()
    fills = torch._C._get_deterministic_fill_uninitialized_memory()
    torch._C._set_deterministic_algorithms(is_on, warn_only=warns)
    torch._C._set_deterministic_fill_uninitialized_memory(False)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(was_on, warn_only=warns)
        torch._C._set_deterministic_fill_uninitialized_memory(fills)


def passes(
    native: Any, spec: ModelSpec, dtype: torch.dtype, n_rows: int, stream: int = 0
) -> Iterator[None]:
    """Runs inference, then each kind of backward, and yields after each. It touches no memory."""
    backend = Backend("dry run", torch.device("cpu"), None, native, lambda: stream)
    executor = NativeExecutor(spec, dtype, dtype, backend)
    x = torch.empty(n_rows, spec.n_inputs, dtype=executor.input_dtype)
    params = torch.empty(spec.n_params)
    y, _ = executor.forward(x, params, False)
    yield
    _, saved = executor.forward(x, params, True)
    for v in (None, x):
        for is_deterministic in (False, True):
            with determinism(is_deterministic):
                executor.backward(x, params, y, v, saved, (True, True, v is not None))
            yield


def derivative_passes(
    native: Any, spec: NetworkSpec, dtype: torch.dtype, n_rows: int, stream: int = 0
) -> None:
    """Runs `Module.derivatives` and its backward to the parameters."""
    kernels = JetKernels(
        spec, dtype, Backend("dry run", torch.device("cpu"), None, native, lambda: stream)
    )
    x, params = Jet(torch.empty(n_rows, spec.n_inputs)), torch.empty(spec.n_params)
    kernels.backward(x, params, 2, kernels.forward(x, params, 2), (False, False, False, True))
