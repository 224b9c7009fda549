"""The passes, behind the calls of an executor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._model.spec import ModelSpec
from ..._reference.products import without_autocast
from ..executor import NOTHING_SAVED, Executor, Gradients, Saved
from ..tensors import readable
from .backward import backward
from .forward import Record, forward
from .layout import Layout


class MatmulExecutor(Executor):
    def __init__(self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype) -> None:
        super().__init__(spec, dtype, output_dtype)
        assert spec.network
        self._layout = Layout(spec.network, dtype)

    def forward(self, x: Tensor, params: Tensor, saves: bool) -> tuple[Tensor, Saved]:
        device = params.device
        x, params = readable("x", x, device), readable("params", params, device)
        record: list[Any] | None = [] if saves else None
        with without_autocast(x):
            y = forward(self._layout, x, params, record)
        return y.to(self.output_dtype), Saved(None, record) if record else NOTHING_SAVED

    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        saved: Saved,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
    ) -> Gradients:
        device = params.device
        x, dy = readable("x", x, device), readable("dy", dy, device)
        if v is not None:
            v = readable("v", v, device)
        if dy_first_order is not None:
            dy_first_order = readable("dy_first_order", dy_first_order, device)
        record = Record(x, saved.private or self.forward(x, params, True)[1].private)
        with without_autocast(x):
            return backward(self._layout, x, record, dy, v, dy_first_order, wanted)
