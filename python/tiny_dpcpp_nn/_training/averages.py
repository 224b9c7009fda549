"""Averages of the parameters, for inference. Pickles name them by this file's path."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from .._module.base import ModuleBase


def follow(average: AveragedModel, model: torch.nn.Module) -> AveragedModel:
    """Moves the average if the model has changed its device or dtype."""
    ours, theirs = next(average.parameters()), next(model.parameters())
    if (ours.device, ours.dtype) != (theirs.device, theirs.dtype):
        average.module.to(theirs.device, theirs.dtype)
    return average


def match_levels(average: torch.nn.Module, model: torch.nn.Module) -> torch.nn.Module:
    """Gives the average's grids the model's active levels."""
    for ours, theirs in zip(average.modules(), model.modules(), strict=False):
        if isinstance(ours, ModuleBase) and isinstance(theirs, ModuleBase):
            ours.n_active_levels = theirs._n_active_levels
    return average


@dataclasses.dataclass
class ExponentialMean:
    decay: float
    # What rounding took from 16-bit averages, whose small steps would otherwise all be lost.
    remainders: dict[tuple, Tensor] = dataclasses.field(default_factory=dict)

    def __call__(
        self, averages: Sequence[Tensor], params: Sequence[Tensor], n_averaged: Tensor | int
    ) -> None:
        """With this weight the average is already corrected for its bias towards 0."""
        weight = (1 - self.decay) / (1 - self.decay ** (int(n_averaged) + 1))
        for i, (average, current) in enumerate(zip(averages, params, strict=True)):
            if average.itemsize > 2:
                average.lerp_(current, weight)
                continue
            key = (average.device, average.dtype, i)
            exact = average.float().add_(self.remainders.get(key, 0))
            exact.lerp_(current.float(), weight)
            self.remainders[key] = exact.sub_(average.copy_(exact))


def stored_mean(decay: float, *arguments: Any) -> None:
    """The first release's trainers hold this function in the place of an ExponentialMean."""
    ExponentialMean(decay)(*arguments)


class Average(AveragedModel):
    """Counts on the host. torch's class copies its count to the device, which waits for it."""

    def _mix(self, averages: list[Tensor], params: list[Tensor], n_before: int) -> None:
        (self.multi_avg_fn if n_before else _copy)(averages, params, n_before)  # type: ignore[misc]

    @torch.no_grad()
    def update_parameters(self, model: torch.nn.Module) -> None:
        self._mix(list(self.module.parameters()), list(model.parameters()), int(self.n_averaged))
        _copy(list(self.module.buffers()), list(model.buffers()))
        self.n_averaged += 1


def _copy(targets: Sequence[Tensor], sources: Sequence[Tensor], *_: object) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)


class WindowAverage(Average):
    """The mean of the last `n_samples` steps' parameters, all of which it keeps."""

    def __init__(self, model: torch.nn.Module, n_samples: int) -> None:
        super().__init__(model)
        for i, params in enumerate(model.parameters()):
            total = torch.zeros_like(params, dtype=torch.promote_types(params.dtype, torch.float32))
            self.register_buffer(f"total_{i}", total)
            self.register_buffer(f"samples_{i}", total.new_zeros(n_samples, *total.shape))

    def _buffer_on(self, name: str, device: torch.device) -> Tensor:
        setattr(self, name, self.get_buffer(name).to(device))
        return self.get_buffer(name)

    def _mix(self, averages: list[Tensor], params: list[Tensor], n_before: int) -> None:
        for i, (average, current) in enumerate(zip(averages, params, strict=True)):
            total = self._buffer_on(f"total_{i}", current.device)
            samples = self._buffer_on(f"samples_{i}", current.device)
            slot = n_before % len(samples)
            total.sub_(samples[slot]).add_(samples[slot].copy_(current))
            if slot == len(samples) - 1:  # so that rounding does not build up
                torch.sum(samples, 0, out=total)
            average.copy_(total / min(n_before + 1, len(samples)))
