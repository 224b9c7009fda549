"""The passes, behind the calls of an executor."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._model.spec import ModelSpec
from ..._reference.products import without_autocast
from ..executor import Executor, Gradients
from ..tensors import readable
from .first_order import first_order
from .forward import forward
from .layout import Layout
from .second_order import second_order


class MatmulExecutor(Executor):
    def __init__(self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype) -> None:
        super().__init__(spec, dtype, output_dtype)
        assert spec.network
        self._layout = Layout(spec.network, dtype)

    def _new_trace(self, x: Tensor) -> Tensor:
        return x.new_empty(self._layout.trace_size(x), dtype=self.dtype)

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The features are the trace. A traced call, which needs them to have rows, keeps none."""
        device = params.device
        x, params = readable("x", x, device), readable("params", params, device)
        trace = self._new_trace(x) if keep_features else None
        with without_autocast(x):
            y = forward(self._layout, x, params, trace)
        may_be_in_trace = keep_features and self._layout.layers[-1].sums is not None
        return y.to(self.output_dtype, copy=may_be_in_trace), trace

    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        features: Tensor | None,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
        loss_scale: float = 1.0,
    ) -> Gradients:
        layout, trace, device = self._layout, features, params.device
        x, dy = readable("x", x, device), readable("dy", dy, device)
        with without_autocast(x):
            if trace is None or trace.shape != (layout.trace_size(x),):
                trace = self._new_trace(x)
                forward(layout, x, readable("params", params, device), trace)
            elif trace.storage_offset() or not trace.is_contiguous():  # after a user's hook
                trace = trace.clone()
            if v is None:
                return first_order(layout, x, trace, dy, wanted, loss_scale)
            v = readable("v", v, device)
            if dy_first_order is not None:
                dy_first_order = readable("dy_first_order", dy_first_order, device)
            return second_order(layout, x, trace, dy, v, dy_first_order, wanted)
