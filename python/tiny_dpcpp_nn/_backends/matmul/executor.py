"""The passes. Left to autograd, their gradients would be float16 too, and small ones would vanish.

As autograd does, forward keeps what backward reads. That *trace* is one vector: the parameters in
float16, then the layers' tiles, then the padded input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._model.spec import Activation, ModelSpec, round_up
from ..._reference.products import without_autocast
from ..._torch_internals import addmm_relu
from ..executor import Executor, Gradients
from .activations import activated, through
from .gradients import growth_over_rows, in_units, scaled_product, sum_over_rows
from .layers import Tile, plan_layers

_ALIGNMENT = 128  # of each tile, in elements
# For fewer results, a product that applies the ReLU costs the host more than it saves the device.
_FEWEST_FUSED_RELUS = 2**22


class MatmulExecutor(Executor):
    def __init__(self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype) -> None:
        super().__init__(spec, dtype, output_dtype)
        assert spec.network
        self._network = network = spec.network
        self._layers, n_columns = plan_layers(network)
        self._inputs = Tile(n_columns, round_up(network.n_inputs, 16))
        self._n_params, self._n_weights = network.n_params, network.n_weights
        self._first_tile = round_up(self._n_params, _ALIGNMENT)
        last = self._layers[-1]
        self._hidden_params = [slice(last.operands[0].weights.offset)]
        if last.bias:
            self._hidden_params.append(slice(self._n_weights, last.bias.offset))

    def _is_ready(self, x: Tensor) -> bool:
        return x.dtype == self.dtype and self._inputs.width == self._network.n_inputs

    def _trace_size(self, x: Tensor) -> int:
        n_columns = self._inputs.first_column + (0 if self._is_ready(x) else self._inputs.width)
        return self._first_tile + round_up(x.shape[0], _ALIGNMENT) * n_columns

    def _view(self, trace: Tensor | None, tile: Tile | None, n_rows: int) -> Any:
        if trace is None or tile is None:
            return None
        offset = self._first_tile + tile.first_column * round_up(n_rows, _ALIGNMENT)
        return trace.as_strided((n_rows, tile.width), (tile.width, 1), offset)

    def _padded(self, x: Tensor, trace: Tensor | None) -> Tensor:
        if self._is_ready(x):
            return x
        (n_rows, n_inputs), width = x.shape, self._inputs.width
        inputs: Tensor | None = self._view(trace, self._inputs, n_rows)
        if n_inputs == width:
            return x.to(self.dtype) if inputs is None else inputs.copy_(x)
        if inputs is None:
            inputs = x.new_empty((n_rows, width), dtype=self.dtype)
        given, padding = inputs.split_with_sizes((n_inputs, width - n_inputs), 1)
        given.copy_(x)
        padding.fill_(self._network.input_padding)
        return inputs

    def _run(self, x: Tensor, params: Tensor, keeps_trace: bool) -> tuple[Tensor, Any]:
        n_rows, trace, zeros = x.shape[0], None, None
        if keeps_trace:
            weights = trace = x.new_empty(self._trace_size(x), dtype=self.dtype)
            trace[: self._n_params].copy_(params)
        else:
            weights = params.to(self.dtype, copy=True)
        values = inputs = self._padded(x, trace)
        for width, nonlinearity, (first, *others), bias_view, sums_tile, tile in self._layers:
            matrix, sums = (
                weights.as_strided(*first.transposed),
                self._view(trace, sums_tile, n_rows),
            )
            bias = weights.as_strided(*bias_view) if bias_view else None
            is_relu = nonlinearity.kind == Activation.RELU and not others
            if is_relu and n_rows * width >= _FEWEST_FUSED_RELUS:
                if bias is None:
                    is_there = zeros is not None and zeros.shape == (width,)
                    bias = zeros = zeros if is_there else values.new_zeros(width)
                values = addmm_relu(bias, values, matrix, out=sums)
                continue
            if bias is None:
                sums = torch.mm(values, matrix, out=sums)
            else:
                sums = torch.addmm(bias, values, matrix, out=sums)
            for operand in others:
                sums.addmm_(inputs, weights.as_strided(*operand.transposed))
            values = activated(nonlinearity, sums, self._view(trace, tile, n_rows))
        return values, trace

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The features are the trace. A traced call, which needs them to have rows, keeps none."""
        with without_autocast(x):
            y, trace = self._run(x, params, keep_features)
        may_be_in_trace = keep_features and self._layers[-1].sums is not None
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
        with without_autocast(x):
            if features is None or features.shape != (self._trace_size(x),):
                features = self._run(x, params, True)[1]
            elif features.storage_offset() or not features.is_contiguous():  # by a user's hook
                features = features.clone()
            if (left := self._view(features, self._layers[-1].sums, x.shape[0])) is not None:
                dy = through(self._layers[-1].nonlinearity, left.float(), dy.float())
            # A gradient that has no unit is scaled in its first product.
            dy, unit = (dy.contiguous(), None) if dy.dtype == self.dtype else in_units(dy)
            scale, growth = loss_scale if unit is None else 1.0, growth_over_rows(x)
            dparams = params.new_zeros(self._n_params) if wanted[1] else None
            terms = self._walk_back(x, features, dy, scale, growth, wanted[0], dparams)
        if dparams is not None:
            for hidden in self._hidden_params if scale != 1 else ():
                dparams[hidden].div_(scale)
            if growth != 1:
                dparams[: self._n_weights].mul_(growth)
            if unit is not None:
                dparams.mul_(unit)
        if not terms:
            return None, dparams, None
        # A factor with a dimension makes the product float32.
        factor = params.new_full((1,), 1 / scale) if unit is None else unit[None]
        dx = torch.mul(terms.pop(), factor, out=x.new_empty(x.shape))
        for term in terms:
            dx.addcmul_(term, factor)
        return dx, dparams, None

    def _walk_back(
        self,
        x: Tensor,
        trace: Any,
        gradient: Tensor,
        scale: float,
        growth: float,
        wants_dx: bool,
        dparams: Tensor | None,
    ) -> list[Tensor]:
        """Fills `dparams`, and returns a term of dx for each layer that reads the input."""
        (n_rows, n_inputs), terms = x.shape, []
        inputs = x if self._is_ready(x) else self._view(trace, self._inputs, n_rows)
        for i in reversed(range(len(self._layers))):
            layer, before = self._layers[i], self._layers[i - 1]
            if layer.bias and dparams is not None:
                torch.sum(gradient, 0, dtype=torch.float32, out=dparams.as_strided(*layer.bias))
            for is_input, weights, _ in reversed(layer.operands):
                values = left = inputs if is_input else self._view(trace, before.sums, n_rows)
                if dparams is not None:
                    if before.values and not is_input:
                        values = self._view(trace, before.values, n_rows)
                    sum_over_rows(gradient, values, growth, dparams.as_strided(*weights))
                if wants_dx or not is_input:
                    product = scaled_product(gradient, trace.as_strided(*weights), scale)
                    if is_input:
                        terms.append(product[:, :n_inputs])
                    else:
                        gradient = through(before.nonlinearity, left, product)
            scale = 1.0
        return terms
