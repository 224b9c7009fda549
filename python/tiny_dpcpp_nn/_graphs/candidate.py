"""One signature of a step's arguments, in one state of the program, on its way to a graph."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import devices
from .context import Call, running
from .observation import Observation
from .rates import Rates
from .values import PLAIN, Arguments, leaves
from .watch import Watch


class Candidate:
    is_steady = False  # whether a call has been seen to leave the Python state as it was
    changed_arguments: Sequence[int] = ()  # the places of the tensors whose values it changed
    _replaces_gradients = False  # whether that call also kept none of the parameters' gradients

    def __init__(self, signature: Hashable, time: int) -> None:
        self.signature, self.first_used, self.last_used = signature, time, time

    def observe(
        self, step: Callable[..., Any], arguments: Arguments, run: Callable[[], Any]
    ) -> tuple[Any, bool]:
        """Makes an eager call. Gives its result, and whether it was a usual one."""
        seen = Observation()
        with running(Call(is_observed=True)) as call, seen.following():
            result = run()
        self.optimizers, self.rates = seen.optimizers, Rates(seen.optimizers)
        self.reads_gradients = seen.reads_gradients
        roots = [("step", step), *[(type(each).__name__, each) for each in arguments.objects]]
        self.watch = Watch(roots, seen, self.rates.holders)
        state, results = self.watch.tensors, leaves(result)
        has_gradients = seen.has_backward or "grad" in seen.attributes
        self.parameters = [
            x
            for x in state
            if has_gradients and x.is_leaf and (x.requires_grad or x.grad is not None)
        ]

        kind = getattr(devices.accelerator(), "type", None)
        tensors = [x for x in (*state, *arguments.tensors, *results) if isinstance(x, Tensor)]
        gpus = {x.device for x in tensors if x.device.type == kind}
        self.is_on_gpu, self.device = bool(gpus), next(iter(gpus), torch.device("cpu"))
        if self.device.type != "cpu":
            self.watch.add_host_values()
        self.obstacle = (  # why it has to run eagerly
            call.obstacle
            or seen.obstacle
            or self.watch.obstacle
            or self._device_obstacle(len(gpus), arguments.tensors)
            or _result_obstacle(results, seen)
        )
        return result, not call.is_unusual

    def _device_obstacle(self, n_gpus: int, tensors: list[Tensor]) -> str | None:
        if n_gpus > 1:
            return "it uses several GPUs"
        if any(each.device != self.device for each in tensors):
            return f"an argument is not on {self.device}. Move it there before the call"
        if any(each.device.type != self.device.type for each in self.watch.generators):
            return "it draws from a generator on the CPU. Make that on the GPU"
        return None

    def try_out(
        self, arguments: Arguments, run: Callable[[], Any], may_wait: bool
    ) -> tuple[Any, str | None]:
        """Makes an eager call. Gives its result, and anything it did that a replay would not."""
        # A write through `.data`, or by batch normalisation, counts as no version of a tensor.
        copies = [each.clone() for each in arguments.tensors] if may_wait else []
        random_state, gradients = self._host_random_state(), [x.grad for x in self.parameters]
        contents = arguments.contents()
        with running(Call()):
            result = run()
        if random_state != self._host_random_state():
            return result, "it draws random numbers on the host. Draw them on the GPU"
        if contents[0] != arguments.contents()[0]:
            return result, "it changes a container that it is given. Return the values instead"
        if change := self.watch.change():
            return result, (
                f"it changes {change}, which a replay would not. Do that outside the step, or "
                "change a tensor on the GPU in place"
            )
        both = enumerate(zip(copies, arguments.tensors, strict=False))
        self.changed_arguments = [i for i, (old, new) in both if _differ(old, new)]
        changed = {_memory_of(arguments.tensors[i]) for i in self.changed_arguments}
        if changed and not changed.isdisjoint(map(_memory_of, self.watch.tensors)):
            return result, "it changes an argument that it also knows by another name. Use one"
        pairs = zip(self.parameters, gradients, strict=True)
        self._replaces_gradients = all(x.grad is None or x.grad is not old for x, old in pairs)
        self.is_steady = True
        return result, None

    def _host_random_state(self) -> bytes:
        torchs = None if self.device.type == "cpu" else torch.get_rng_state().numpy().tobytes()
        return pickle.dumps((random.getstate(), np.random.get_state(), torchs))

    def can_share(self, other: Candidate) -> bool:
        """Graphs that share memory overwrite each other's gradients, so each must replace all."""
        ours, theirs = ((x.device, set(map(id, x.parameters))) for x in (self, other))
        return self._replaces_gradients and other._replaces_gradients and ours == theirs


def _memory_of(tensor: Tensor) -> int | None:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else None


def _differ(a: Tensor, b: Tensor) -> bool:
    return a.shape != b.shape or bool(((a != b) & ~(a.isnan() & b.isnan())).any())


def _result_obstacle(results: list[Any], seen: Observation) -> str | None:
    for value in results:
        if not isinstance(value, (Tensor, *PLAIN)):
            return (
                f"it returns a {type(value).__name__}, which cannot be copied. Return tensors, or "
                "tuples, lists, dicts or dataclasses of them"
            )
        if isinstance(value, Tensor) and value.requires_grad and not seen.has_backward:
            return (
                "it returns a tensor that requires a gradient, which a replay's result cannot. "
                "Call backward() inside the step, or detach the result"
            )
    return None
