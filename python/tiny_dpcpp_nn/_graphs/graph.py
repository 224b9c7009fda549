"""One captured step, with the copies and the bookkeeping that make a replay equal to a call."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_internals import foreach_copy, version_of
from . import devices
from .candidate import Candidate
from .context import Call, running
from .values import Arguments, leaves, map_tensors

# In the L2 norm, of the results and of what a step adds to each tensor. Sums in another order can
# flip the sign of a tiny gradient, and Adam then moves that entry a whole step the other way.
_TOLERANCE = 0.1


def _renew_accumulators(parameters: Sequence[Tensor]) -> None:
    """An autograd graph that the program still holds ties each parameter to its own stream.

    A capture cannot wait for that stream. torch drops the tie when a tensor's dtype changes.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return  # DistributedDataParallel's hooks would go with it
    for each in parameters:
        values = each.data
        other = torch.float16 if values.dtype == torch.float32 else torch.float32
        each.data = values.new_empty(0, dtype=other)
        each.data = values


class Graph:
    def __init__(
        self,
        step: Callable[..., Any],
        arguments: Arguments,
        candidate: Candidate,
        memory: devices.Memory | None,
    ) -> None:
        """Captures `step` and runs none of it. With no `memory`, it gets its own."""
        self._device, self._rates = candidate.device, candidate.rates
        self._state = [x for x in candidate.watch.tensors if x.device == self._device]
        self.memory = memory or devices.new_memory(self._device)
        self._generators = candidate.watch.generators
        with torch.inference_mode(False):  # so that they count their versions
            self._inputs = [tensor.clone() for tensor in arguments.tensors]
        # The step gets aliases, since it may make them require a gradient.
        aliases = {
            id(x): own.detach() for x, own in zip(arguments.tensors, self._inputs, strict=True)
        }
        args, kwargs = map_tensors(
            lambda x: aliases.get(id(x), x), (arguments.args, arguments.kwargs)
        )
        parameters, call = candidate.parameters, Call(is_captured=True)
        before = [each.grad for each in parameters]
        known = (*self._inputs, *self._state, *before)
        versions = {id(x): version_of(x) for x in known if x is not None}
        stepped_on: dict[int, Tensor | None] = {}

        def note_gradients(optimizer: Any, *_: object) -> None:
            own = [x for group in vars(optimizer).get("param_groups", ()) for x in group["params"]]
            stepped_on.update({id(each.grad): each.grad for each in own})

        def work() -> None:
            with contextlib.ExitStack() as stack:
                stack.enter_context(running(call))
                stack.enter_context(torch.autograd.set_multithreading_enabled(False))
                for optimizer in candidate.optimizers:
                    stack.enter_context(optimizer.register_step_pre_hook(note_gradients))
                self._result = map_tensors(Tensor.detach, step(*args, **kwargs))

        _renew_accumulators([x for x in self._state if x.requires_grad and x.is_leaf])
        torch.clear_autocast_cache()
        try:
            with self._rates.as_tensors(self._device):
                self._graph = devices.capture(self._device, self.memory, work, self._generators)
            self._gradients = [(each, each.grad) for each in parameters]
        finally:
            torch.clear_autocast_cache()
            for each, gradient in zip(parameters, before, strict=True):
                each.grad = gradient

        def is_written(tensor: Tensor) -> bool:
            return version_of(tensor) != versions[id(tensor)]

        self._callbacks = call.callbacks
        self._written = list(filter(is_written, self._state))
        self._written_inputs = [
            i
            for i, own in enumerate(self._inputs)
            if is_written(own) or i in candidate.changed_arguments
        ]
        self._input_gradients = [
            (i, alias.grad) for i, alias in enumerate(aliases.values()) if alias.grad is not None
        ]
        # The gradients that it must start from. Most steps discard them, and then any will do.
        self._needed: list[tuple[Any, Any]] = [
            (each, old)
            for (each, new), old in zip(self._gradients, before, strict=True)
            if candidate.reads_gradients
            or (old is None or new is old or is_written(old) or id(old) in stepped_on)
        ]

    def has_its_gradients(self) -> bool:
        """Whether each parameter that has to start with a gradient, or with none, does."""
        return all((each.grad is None) == (own is None) for each, own in self._needed)

    def _launch(self, tensors: Sequence[Tensor]) -> None:
        for own, tensor in zip(self._inputs, tensors, strict=True):
            own.copy_(tensor)
        if moved := [
            (own.detach(), x.grad.detach()) for x, own in self._needed if x.grad is not own
        ]:
            foreach_copy(*zip(*moved, strict=True))
        self._rates.send()
        self._graph.replay()

    def replay(self, tensors: Sequence[Tensor]) -> Any:
        self._launch(tensors)
        result = map_tensors(Tensor.clone, self._result)
        for i in self._written_inputs:
            tensors[i].copy_(self._inputs[i])
        for i, own in self._input_gradients:
            tensors[i].requires_grad_().grad = own.clone()
        for each, gradient in self._gradients:
            if each.grad is not gradient:
                each.grad = gradient
        torch.autograd.graph.increment_version(self._written)
        for callback in self._callbacks:
            callback()
        return result

    def check(self, tensors: Sequence[Tensor], call: Callable[[], Any]) -> tuple[Any, bool]:
        """Replays, undoes that, and makes the eager `call`. Gives its result, and if they agree."""
        # Not every write counts as a version. But only a data set is larger than all that do.
        largest = max([2**20, *[x.numel() for x in (*self._written, *dict(self._gradients))]])
        state = [x.data for x in self._state if x.layout == torch.strided and x.numel() <= largest]
        kept = [(own, own.clone()) for each, own in self._needed if own is each.grad is not None]

        def on_host(values: Sequence[Any]) -> list[Tensor]:
            return [x.detach().to("cpu", copy=True) for x in values if isinstance(x, Tensor)]

        start, rewind = on_host(state), devices.random_state(self._device)
        generators = [(each, each.get_state()) for each in self._generators]
        self._launch(tensors)
        replayed = on_host([*state, *leaves(self._result), *[g for _, g in self._gradients]])
        for tensor, old, new in zip(state, start, replayed, strict=False):
            if not torch.equal(old, new):
                tensor.copy_(old)
        for own, saved in kept:
            own.copy_(saved)
        rewind()
        for generator, saved in generators:
            generator.set_state(saved)
        result = call()
        called = on_host([*state, *leaves(result), *[each.grad for each, _ in self._gradients]])
        origins: list[Any] = start + [0] * (len(called) - len(start))
        return result, len(called) == len(replayed) and all(map(_agree, replayed, called, origins))


def _agree(got: Tensor, expected: Tensor, origin: Tensor | float) -> bool:
    if got.shape != expected.shape:
        return False
    got, expected, start = (
        torch.as_tensor(x).to(torch.complex64 if got.is_complex() else torch.float64)
        for x in (got, expected, origin)
    )
    is_finite = expected.isfinite()
    error, size = ((x - expected).nan_to_num(0, 0, 0).norm() for x in (got, start))
    return torch.equal(got.isfinite(), is_finite) and bool(error <= _TOLERANCE * size)
