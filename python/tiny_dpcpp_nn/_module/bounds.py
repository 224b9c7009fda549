"""Warns if many inputs lie well outside a grid's bounds, where they wrap round onto other cells."""

import math
import warnings

import torch
from torch import Tensor

from .._backends.tensors import readable
from .._model.spec import InputAxis, ModelSpec
from .._torch_internals import is_capturing, is_eager

N_WATCHED_CALLS = 3
_MARGIN = 0.05  # of the bounds' width
_LEAST_SHARE, _FEWEST_ROWS = 0.1, 8


class BoundsWatch:
    """Looks at a module's first calls of enough rows, since a look waits for the device."""

    def __init__(self, spec: ModelSpec) -> None:
        self._axes = {
            axis
            for grid in spec.grids
            for axis in grid.axes or [InputAxis(grid.first_input + d) for d in range(grid.n_inputs)]
        }
        self.n_left = N_WATCHED_CALLS if self._axes else 0

    def look(self, x: Tensor) -> None:
        """x is a matrix with a row for each sample."""
        if not is_eager(x) or len(x) < _FEWEST_ROWS or x.is_meta or is_capturing(x.device):
            return
        self.n_left = max(self.n_left - 1, 0)
        x = readable("x", x.detach(), x.device)
        lows, highs = [-math.inf] * x.shape[1], [math.inf] * x.shape[1]
        for axis in self._axes:
            lows[axis.input] = max(lows[axis.input], axis.low - _MARGIN / axis.factor)
            highs[axis.input] = min(highs[axis.input], axis.low + (1 + _MARGIN) / axis.factor)
        dtype = torch.promote_types(x.dtype, torch.float32)
        low, high = torch.tensor([lows, highs], dtype=dtype, device=x.device)
        n_outside = int(((x < low) | (x > high)).any(1).sum())
        if n_outside >= max(_FEWEST_ROWS, _LEAST_SHARE * len(x)):
            self.n_left = 0
            warnings.warn(
                f"{n_outside} of this call's {len(x)} inputs lie well outside their grid's bounds, "
                "which are [0, 1] by default. They wrap round and share cells with other inputs. "
                'Scale the inputs, or give the grid its "bounds", such as [-1, 1]',
                RuntimeWarning,
                stacklevel=1,
            )
