"""Calls a kernel that is not part of a model. The architecture page says how to add one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._reference.products import without_autocast
from .._torch_internals import is_transforming
from .choice import Backend, default_device, requested, select
from .comparison import find_difference, usual_defaults
from .extension import native
from .first_use import FirstUse
from .tensors import array_view, check_storage, new_array

OPERATIONS: dict[str, "Operation"] = {}
_TOLERANCE = 1e-3  # in the L2 norm, beside the rounding of a 16-bit result


@functools.lru_cache(maxsize=64)
def _backend_under(settings: bytes, device: torch.device) -> Backend | None:
    choice = requested()
    # A GPU's program keeps cameras and pictures on the host, whichever back end is forced.
    is_for_gpu = choice in ("cuda", "sycl") and default_device(choice).type != "cpu"
    return select("cpu" if is_for_gpu and device.type == "cpu" else choice, device)


def backend_for(device: torch.device) -> Backend | None:
    """The back end that runs operations on `device`, or None for the reference."""
    return _backend_under(native.settings(), device) if native else select(requested(), device)


class Operation:
    """The struct `name` of source/operations/CMakeLists.txt, as a function.

    It takes its arguments by position, as the struct's `describe` lists them, and the first tensor
    among them decides the device. It returns its one result, a tuple of several, or None.

    `reference` is the same function in plain torch. It runs where there is no kernel, on float64
    tensors and under torch.func. `example` draws arguments on the CPU, on which the two are
    compared: in the tests, and before the first use on an Intel GPU.
    """

    def __init__(
        self, name: str, reference: Callable[..., Any], example: Callable[[torch.Generator], tuple]
    ) -> None:
        self.name, self.reference, self.draw = name, reference, example
        self._first_uses: dict[Backend, FirstUse] = {}
        OPERATIONS[name] = self

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__, reason="a native kernel")(*arguments)
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if is_transforming():  # whose tensors have no memory, and whose tangents pass no_grad
            arguments = tuple(x.detach() if isinstance(x, Tensor) else x for x in arguments)
        elif backend := self.backend(tensors):
            return self.launch(backend, arguments)
        elif not torch.compiler.is_compiling():
            for tensor in tensors:
                check_storage(f"an argument of {self.name}", tensor)
        with torch.no_grad(), without_autocast(tensors[0]):
            results = self.reference(*arguments)
        return results[0] if isinstance(results, tuple) and len(results) == 1 else results

    def backend(self, tensors: list[Tensor]) -> Backend | None:
        """The one that runs a call on these tensors, or None for the reference."""
        is_double = torch.float64 in [tensor.dtype for tensor in tensors]
        if is_double or (backend := backend_for(tensors[0].device)) is None:
            return None
        return None if backend.is_checked and not self.is_trusted(backend) else backend

    def launch(self, backend: Backend, arguments: tuple) -> Any:
        """Runs the kernel, checked or not."""
        results = native.run_operation(
            backend.native,
            self.name,
            arguments,
            backend.device,
            array_view,
            new_array,
            backend.stream(),
            torch.get_num_threads(),
        )
        return results[0] if len(results) == 1 else results or None

    def is_trusted(self, backend: Backend) -> bool:
        if backend not in self._first_uses:
            self._first_uses[backend] = FirstUse(backend, self.name)
        name = f"the {self.name} kernel"
        return self._first_uses[backend].allows(name, (), lambda: self.find_fault(backend))

    def example(self, device: torch.device | str = "cpu", seed: int = 0) -> tuple:
        with usual_defaults():
            drawn = self.draw(torch.Generator().manual_seed(seed))
        return tuple(x.to(device, copy=True) if isinstance(x, Tensor) else x for x in drawn)

    def find_fault(self, backend: Backend, seed: int = 0) -> str | None:
        """Which result is wrong and by how much, or None. This waits for the device."""
        with usual_defaults():
            ours, theirs = self.example(backend.device, seed), self.example("cpu", seed)
            got = _by_name(self.launch(backend, ours), ours)
            expected = _by_name(self.reference(*theirs), theirs)
            return find_difference(got, expected, lambda name: _tolerance_for(got[name]))


def _tolerance_for(result: Tensor) -> float:
    return _TOLERANCE + (torch.finfo(result.dtype).eps if result.is_floating_point() else 0)


def _by_name(results: Any, arguments: tuple) -> dict[str, Tensor]:
    """Every tensor that a call may have written."""
    groups = {"result": results if isinstance(results, tuple) else [results], "argument": arguments}
    return {
        f"{kind} {i}": value
        for kind, values in groups.items()
        for i, value in enumerate(values)
        if isinstance(value, Tensor)
    }
