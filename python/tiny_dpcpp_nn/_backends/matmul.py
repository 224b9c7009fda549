"""Float16 networks that are too wide to fuse, on torch's matrix products.

Left to autograd, their gradients would be float16 too, and small ones would vanish. As autograd
does, forward keeps each layer's result for backward.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec, Nonlinearity, round_up
from .._reference.network import LEAKY_SLOPE, SQUAREPLUS_SHARPNESS, activate
from .._reference.products import without_autocast
from .._torch_internals import addmm_relu
from .executor import Executor, Gradients

# These are applied in place, since their results tell their slopes.
_IN_PLACE: dict[Activation, Any] = {
    Activation.NONE: lambda sums: sums,
    Activation.RELU: Tensor.relu_,
    Activation.LEAKY_RELU: lambda sums: torch.nn.functional.leaky_relu_(sums, LEAKY_SLOPE),
    Activation.EXPONENTIAL: Tensor.exp_,
    Activation.SIGMOID: Tensor.sigmoid_,
    Activation.TANH: Tensor.tanh_,
    Activation.ELU: torch.nn.functional.elu_,
}


def _activate(nonlinearity: Nonlinearity, sums: Tensor, out: Tensor) -> None:
    """`out` is `sums` for the activations that work in place."""
    aten, (kind, factor) = torch.ops.aten, nonlinearity
    if kind in _IN_PLACE:
        _IN_PLACE[kind](sums)
    elif kind == Activation.SINE:
        torch.sin(sums if factor == 1 else sums.mul_(factor or 1), out=out)
    elif kind == Activation.SOFTPLUS:
        aten.softplus.out(sums, factor, out=out)
    elif kind == Activation.SQUAREPLUS:
        out.copy_(activate(nonlinearity, sums))
    else:
        (aten.silu if kind == Activation.SILU else aten.gelu).out(sums, out=out)


def _through(nonlinearity: Nonlinearity, left: Tensor, gradient: Tensor) -> Tensor:
    """The gradient before an activation, from the one after it and what it left in the sums."""
    aten, factor = torch.ops.aten, nonlinearity.factor or 1
    rules = {
        Activation.NONE: lambda: gradient,
        Activation.RELU: lambda: aten.threshold_backward(gradient, left, 0),
        Activation.LEAKY_RELU: lambda: aten.leaky_relu_backward(gradient, left, LEAKY_SLOPE, True),
        Activation.SILU: lambda: aten.silu_backward(gradient, left),
        Activation.EXPONENTIAL: lambda: gradient * left,
        Activation.SINE: lambda: torch.addcmul(
            left.new_zeros(()), gradient, left.cos(), value=factor
        ),
        Activation.SIGMOID: lambda: aten.sigmoid_backward(gradient, left),
        Activation.TANH: lambda: aten.tanh_backward(gradient, left),
        Activation.SOFTPLUS: lambda: aten.softplus_backward(gradient, left, factor, 20),
        Activation.SQUAREPLUS: lambda: (
            gradient * (1 + (SQUAREPLUS_SHARPNESS / 2 * left).atan().sin()) / 2
        ),
        Activation.GELU: lambda: aten.gelu_backward(gradient, left),
        Activation.ELU: lambda: aten.elu_backward(gradient, 1, 1, 1, True, left),
    }
    return rules[nonlinearity.kind]()  # type: ignore[no-any-return]


def _scaled_product(a: Tensor, b: Tensor, factor: float) -> Tensor:
    """The factor meets the sums while they are still float32."""
    return (
        a @ b if factor == 1 else a.new_empty(len(a), b.shape[1]).addmm_(a, b, beta=0, alpha=factor)
    )


def _sum_over_rows(a: Tensor, b: Tensor, unit: Tensor | float, out: Tensor) -> None:
    """out = a.T @ b * unit, in float32, since the sum could overflow float16."""
    if a.is_cuda:
        torch.mul(torch.mm(a.T, b, out_dtype=torch.float32), unit, out=out)
        return
    # Elsewhere the product is float16. Its terms grow a sum by between the root of their number
    # and their number.
    growth = 2.0 ** (len(a).bit_length() * 3 // 4)
    torch.mul(_scaled_product(a.T, b, 1 / growth).float(), unit * growth, out=out)


def _magnitude(values: Tensor) -> Tensor:
    """The largest finite magnitude. It stays on the device, so that nothing waits for it."""
    if not values.numel():
        return values.new_ones(())
    return torch.linalg.vector_norm(values.nan_to_num(0, 0, 0), torch.inf).clamp_min(1e-30)


class _Trace:
    """Views of the one buffer that forward fills: the padded input, and each layer's results."""

    def __init__(
        self, spec: NetworkSpec, x: Tensor, buffer: Tensor | None, is_kept: bool = True
    ) -> None:
        n_rows, depth = len(x), spec.n_hidden_layers
        padded = round_up(spec.n_inputs, 16)
        self.is_input_ready = x.dtype == torch.float16 and padded == spec.n_inputs
        has_sums = spec.activation not in _IN_PLACE
        n_tiles = (depth if is_kept else min(depth, 2)) * (1 + has_sums)
        widths = [0 if self.is_input_ready else padded] + [spec.width] * n_tiles
        sizes = [round_up(n_rows * width, 128) for width in widths]
        self.is_new = buffer is None or buffer.shape != (sum(sizes),)
        self.buffer = x.new_empty(sum(sizes), dtype=torch.float16) if self.is_new else buffer
        pieces = zip(self.buffer.split(sizes), widths, strict=True)  # type: ignore[union-attr]
        inputs, *tiles = [piece[: n_rows * width].view(n_rows, width) for piece, width in pieces]
        self.inputs = x if self.is_input_ready else inputs
        self.sums = [tiles[i * (1 + has_sums) % n_tiles] for i in range(depth)]
        self.values = [tiles[(i * (1 + has_sums) + has_sums) % n_tiles] for i in range(depth)]


class MatmulExecutor(Executor):
    @property
    def _network(self) -> NetworkSpec:
        assert self.spec.network
        return self.spec.network

    def _operands(self, trace: _Trace, i: int) -> list[tuple[Tensor, slice]]:
        """What layer i multiplies, each with its columns of the matrix."""
        width = self._network.width if i else 0
        hidden = [(trace.values[i - 1], slice(width))] if i else []
        return hidden + (
            [(trace.inputs, slice(width, None))] if self._network.reads_input(i) else []
        )

    def _apply(self, trace: _Trace, i: int, layer: Any, sums: Tensor, out: Tensor) -> None:
        weight, bias = (None if part is None else part[: sums.shape[1]] for part in layer)
        nonlinearity = self._network.nonlinearity(i)
        (a, b), *others = [(a, weight[:, columns].T) for a, columns in self._operands(trace, i)]  # type: ignore[index]
        if nonlinearity.kind == Activation.RELU and not others:
            addmm_relu(a.new_zeros(b.shape[1]) if bias is None else bias, a, b, out=out)
            return
        torch.mm(a, b, out=sums) if bias is None else torch.addmm(bias, a, b, out=sums)
        for a, b in others:
            sums.addmm_(a, b)
        _activate(nonlinearity, sums, out)

    def _fill(self, trace: _Trace, x: Tensor, weights: Any) -> None:
        spec = self._network
        if not trace.is_input_ready:
            trace.inputs[:, : spec.n_inputs] = x
            trace.inputs[:, spec.n_inputs :] = spec.input_padding
        for i in range(spec.n_hidden_layers):
            self._apply(trace, i, weights[i], trace.sums[i], trace.values[i])

    def _output(self, trace: _Trace, weights: Any) -> tuple[Tensor, Tensor]:
        """What the output activation leaves in the last layer's sums, and its result."""
        spec = self._network
        sums = trace.inputs.new_empty(len(trace.inputs), spec.n_outputs)
        y = sums if spec.output_activation in _IN_PLACE else torch.empty_like(sums)
        self._apply(trace, spec.n_hidden_layers, weights[-1], sums, y)
        return sums, y

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        """The features are a vector. A traced call, which needs them to have rows, keeps none."""
        with without_autocast(x), torch.no_grad():
            weights = layers(self._network, params.to(self.dtype))
            trace = _Trace(self._network, x, None, keep_features)
            self._fill(trace, x, weights)
            y = self._output(trace, weights)[1].to(self.output_dtype)
        return y, trace.buffer if keep_features else None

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
        spec, last = self._network, self._network.n_hidden_layers
        dparams = (
            torch.zeros_like(params, memory_format=torch.contiguous_format) if wanted[1] else None
        )
        targets = [] if dparams is None else layers(spec, dparams)
        dx = None
        with without_autocast(x), torch.no_grad():
            weights, trace = layers(spec, params.to(self.dtype)), _Trace(spec, x, features)
            if trace.is_new:
                self._fill(trace, x, weights)
            # `gradient` counts in units of `unit`. The next product multiplies it by `scale`.
            gradient, unit, scale = self._output_gradient(trace, weights, dy, loss_scale)
            for i in reversed(range(last + 1)):
                n_rows, operands = gradient.shape[1], self._operands(trace, i)
                weight = weights[i][0][:n_rows]
                if targets:
                    dweight, dbias = targets[i]
                    for values, columns in operands:
                        _sum_over_rows(gradient, values, unit, dweight[:n_rows, columns])
                    if dbias is not None:
                        torch.mul(gradient.sum(0, dtype=torch.float32), unit, out=dbias[:n_rows])
                unit = unit if scale == 1 else unit / scale
                if wanted[0] and spec.reads_input(i):
                    term = _scaled_product(gradient, weight[:, operands[-1][1]], scale)
                    # A factor with a dimension makes the product float32.
                    term = term[:, : spec.n_inputs] * (unit * params.new_ones(1))
                    dx = term if dx is None else dx.add_(term)
                if i:
                    gradient = _scaled_product(gradient, weight[:, : spec.width], scale)
                    gradient = _through(spec.nonlinearity(i - 1), trace.sums[i - 1], gradient)
                scale = 1.0
        return None if dx is None else dx.to(x.dtype), dparams, None

    def _output_gradient(
        self, trace: _Trace, weights: Any, dy: Tensor, loss_scale: float
    ) -> tuple[Tensor, Tensor | float, float]:
        """That of the last layer's sums, with its unit and the scale that it still lacks."""
        nonlinearity = self._network.nonlinearity(self._network.n_hidden_layers)
        if nonlinearity.kind != Activation.NONE:
            dy = _through(nonlinearity, self._output(trace, weights)[0].float(), dy.float())
        elif dy.dtype == self.dtype:
            return dy.contiguous(), 1.0, loss_scale
        unit = _magnitude(dy) / 16
        return (
            torch.div(dy, unit, out=torch.empty(dy.shape, dtype=self.dtype, device=dy.device)),
            unit,
            1.0,
        )
