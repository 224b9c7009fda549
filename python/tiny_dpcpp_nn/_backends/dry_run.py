"""Takes a model through a back end that launches nothing, so that it loads the model's kernels."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from .._model.spec import ModelSpec, NetworkSpec
from .._reference.jets import Jet
from .choice import Backend
from .executor import NativeExecutor
from .jet_kernels import JetKernels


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
) -> Iterator[float]:
    """Runs inference, then each kind of backward. No tensor's memory is touched.

    After each it yields the bytes a row of its tensors, and of its scratch memory twice over.
    """
    scratch: list[Tensor] = []

    class WatchedExecutor(NativeExecutor):
        def new_workspace(self, n_bytes: int) -> Tensor:
            scratch.append(super().new_workspace(n_bytes))
            return scratch[-1]

    def traffic(*tensors: Tensor | None) -> float:
        n_bytes = sum(t.nbytes for t in (*tensors, *scratch, *scratch) if t is not None)
        scratch.clear()
        return n_bytes / n_rows

    backend = Backend("dry run", torch.device("cpu"), None, native, lambda: stream)
    executor = WatchedExecutor(spec, dtype, dtype, backend)
    x = torch.empty(n_rows, spec.n_inputs, dtype=executor.input_dtype)
    params = torch.empty(spec.n_params)
    y, _ = executor.forward(x, params, False)
    yield traffic(x, y)
    _, saved = executor.forward(x, params, True)
    scratch.clear()
    for v in (None, x):
        for is_deterministic in (False, True):
            with determinism(is_deterministic):
                dx, _, ddy = executor.backward(x, params, y, v, saved, (True, True, v is not None))
            yield traffic(x, y, v, saved.features, dx, ddy)


def derivative_passes(
    native: Any, spec: NetworkSpec, dtype: torch.dtype, n_rows: int, stream: int = 0
) -> None:
    """Runs `Module.derivatives` and its backward to the parameters."""
    kernels = JetKernels(
        spec, dtype, Backend("dry run", torch.device("cpu"), None, native, lambda: stream)
    )
    x, params = Jet(torch.empty(n_rows, spec.n_inputs)), torch.empty(spec.n_params)
    kernels.backward(x, params, 2, kernels.forward(x, params, 2), (False, False, False, True))
