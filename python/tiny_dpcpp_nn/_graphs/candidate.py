"""A signature of a step's arguments, in one state of the program, that may get a graph."""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import devices
from .context import Call, running
from .observation import Observation
from .rates import Rates
from .values import PLAIN, leaves
from .watch import Watch


def host_random_state(device: torch.device) -> bytes:
    """Of the generators whose numbers a graph on `device` would hold as constants."""
    ours = None if device.type == "cpu" else torch.get_rng_state().numpy()
    return pickle.dumps((random.getstate(), np.random.get_state(), ours))


class Candidate:
    """What one observed eager call has shown."""

    device: torch.device | None = None  # None for a step that uses no GPU
    obstacle: str | None = None  # why it has to run eagerly
    is_steady = False  # whether a call has been seen to leave the Python state as it was
    replaces_gradients = False  # whether that call also kept none of the parameters' gradients

    def __init__(self, key: Hashable, time: int) -> None:
        self.key, self.first_used, self.last_used = key, time, time

    def observe(
        self, run: Callable[[], Any], roots: Mapping[str, Any], tensors: Sequence[Tensor]
    ) -> tuple[Any, bool]:
        """Makes the call. Gives its result, and whether it was a usual one."""
        seen = Observation()
        with running(Call(is_observed=True)) as call, seen.following():
            result = run()
        self.optimizers, self.rates = seen.optimizers, Rates(seen.optimizers)
        self.watch = Watch(roots, seen, self.rates.groups)
        state, results = list(self.watch.tensors.values()), leaves(result)
        has_gradients = seen.has_backward or "grad" in seen.attributes
        own = [x for x in state if has_gradients and x.is_leaf]
        self.parameters = [x for x in own if x.requires_grad or x.grad is not None]

        kind = getattr(devices.accelerator(), "type", None)
        used = {x.device for x in (*state, *tensors, *results) if isinstance(x, Tensor)}
        gpus = {device for device in used if device.type == kind}
        if gpus:
            self.device = next(iter(gpus))
            if self.device.type != "cpu":
                self.watch.add_host_values()
            self.obstacle = (
                call.obstacle
                or seen.obstacle
                or self.watch.obstacle
                or self._device_obstacle(gpus, tensors)
                or _result_obstacle(results, seen)
            )
        return result, not call.is_unusual

    def can_share_memory(self, other: Candidate) -> bool:
        """A replay may overwrite the other graph's gradients, so it must replace them all."""
        ours, theirs = ((x.device, set(map(id, x.parameters))) for x in (self, other))
        return self.replaces_gradients and other.replaces_gradients and ours == theirs

    def _device_obstacle(self, gpus: set[torch.device], tensors: Sequence[Tensor]) -> str | None:
        if len(gpus) > 1:
            return "it uses several GPUs"
        if any(tensor.device != self.device for tensor in tensors):
            return f"an argument is not on {self.device}. Move it there before the call"
        if any(each.device.type == "cpu" != self.device.type for each in self.watch.generators):  # type: ignore[union-attr]
            return "it draws from a generator on the CPU. Make that on the GPU"
        return None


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
