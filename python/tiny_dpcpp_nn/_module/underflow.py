"""Warns if the float16 gradient that reaches a module's output has lost its digits on the way."""

import math
import warnings

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._backends.tensors import readable
from .._torch_internals import is_capturing, is_eager

N_WATCHED_CALLS = 4
# Float16's subnormals lie 6e-8 apart, so rounding moves values of this size by 0.5%.
_SMALLEST_SOUND_SIZE = 3.4e-6
# Fewer values than this in a column may all be small by chance.
_ENOUGH_VALUES = 16
# A larger gradient is judged by evenly spaced rows.
_MAX_VALUES = 2**22
# The device sums so many rows at a time. initcheck reports the scratch of torch's longer sums.
_RUN = 128


class UnderflowWatch:
    """Looks at a module's first backward calls only, since a look waits for the device."""

    def __init__(self) -> None:
        self.n_left = N_WATCHED_CALLS
        self._has_seen_values = False

    def attach(self, y: Tensor) -> None:
        if self.n_left and y.requires_grad and is_eager(y) and not y.is_meta:
            y.register_hook(self._look)

    def _look(self, dy: Tensor | None) -> None:
        if self.n_left <= 0 or dy is None or torch.compiler.is_compiling():
            return
        if not (is_eager(dy) and dy.numel()) or is_capturing(dy.device):
            return
        self.n_left -= 1
        step = math.ceil(dy.numel() / _MAX_VALUES)
        sample = readable("dy", dy.detach(), dy.device)[::step].float()
        runs = pad(sample, (0, 0, 0, -len(sample) % _RUN)).unflatten(0, (-1, _RUN))
        squares, counts = torch.stack([runs.square(), runs.ne(0).float()]).sum(2).cpu().sum(1)
        is_small = squares < counts * _SMALLEST_SOUND_SIZE**2
        self._has_seen_values |= bool(counts.any())
        if (
            (is_small & (counts >= _ENOUGH_VALUES)).any()
            or squares.sum() < counts.sum() * _SMALLEST_SOUND_SIZE**2
            # One gradient of 0 may be meant. If all are, nothing has survived.
            or not (self.n_left or self._has_seen_values)
        ):
            self.n_left = 0
            warnings.warn(
                "the gradient that reaches this module's float16 output is so small that it "
                "underflows, so the module's own gradients are inexact or 0. Make the module with "
                "output_dtype=torch.float32, or scale the loss with tiny_dpcpp_nn.GradScaler",
                RuntimeWarning,
                stacklevel=1,
            )
