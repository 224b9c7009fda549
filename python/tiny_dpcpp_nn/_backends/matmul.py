"""Float16 networks that are too wide to fuse, on torch's matrix products.

Left to autograd, their gradients would be float16 too, and small ones would vanish.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec, Nonlinearity
from .._reference.network import LEAKY_SLOPE, SQUAREPLUS_SHARPNESS, activate, network, pad_inputs
from .._reference.products import without_autocast
from .executor import Executor, Gradients


def _through(nonlinearity: Nonlinearity, sums: Tensor, gradient: Tensor) -> Tensor:
    """The gradient before an activation, from the one after it."""
    aten, factor = torch.ops.aten, nonlinearity.factor or 1
    rules = {
        Activation.NONE: lambda: gradient,
        Activation.RELU: lambda: aten.threshold_backward(gradient, sums, 0),
        Activation.LEAKY_RELU: lambda: aten.leaky_relu_backward(gradient, sums, LEAKY_SLOPE, False),
        Activation.SILU: lambda: aten.silu_backward(gradient, sums),
        Activation.EXPONENTIAL: lambda: gradient * sums.exp(),
        Activation.SINE: lambda: gradient * (factor * sums).cos_().mul_(factor),
        Activation.SIGMOID: lambda: aten.sigmoid_backward(gradient, sums.sigmoid()),
        Activation.TANH: lambda: aten.tanh_backward(gradient, sums.tanh()),
        Activation.SOFTPLUS: lambda: gradient * (factor * sums).sigmoid(),
        Activation.SQUAREPLUS: lambda: (
            gradient * (1 + (SQUAREPLUS_SHARPNESS / 2 * sums).atan().sin()) / 2
        ),
        Activation.GELU: lambda: aten.gelu_backward(gradient, sums),
        Activation.ELU: lambda: aten.elu_backward(gradient, 1, 1, 1, False, sums),
    }
    return rules[nonlinearity.kind]()  # type: ignore[no-any-return]


def _float32_product(a: Tensor, b: Tensor) -> Tensor:
    """A sum over the batch, which could overflow float16."""
    if a.is_cuda:
        return torch.mm(a, b, out_dtype=torch.float32)
    return torch.mm(a.float(), b.float())


def _magnitude(values: Tensor) -> Tensor:
    """The largest finite magnitude. It stays on the device, so that nothing waits for it."""
    if not values.numel():
        return values.new_ones(())
    return values.nan_to_num(0, 0, 0).abs().amax().clamp_min(1e-30)


class MatmulExecutor(Executor):
    @property
    def _network(self) -> NetworkSpec:
        assert self.spec.network
        return self.spec.network

    def forward(self, x: Tensor, params: Tensor, keep_features: bool) -> tuple[Tensor, None]:
        with without_autocast(x):
            return network(self._network, x, params.to(self.dtype)).to(self.output_dtype), None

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
        spec = self._network
        dx, dparams, _ = self.new_gradients(x, params, dy, wanted)
        targets = [] if dparams is None else layers(spec, dparams)
        if dx is not None:
            dx.zero_()
        with without_autocast(x):
            weights = layers(spec, params.to(self.dtype))
            values = [pad_inputs(spec, x.to(self.dtype))]
            sums = [functional.linear(values[0], *weights[0])]
            for i in range(1, len(weights)):
                hidden = activate(spec.nonlinearity(i - 1), sums[-1])
                values.append(torch.cat([hidden, values[0]], 1) if spec.reads_input(i) else hidden)
                sums.append(functional.linear(values[-1], *weights[i]))

            last = sums.pop()[:, : spec.n_outputs].float()
            gradient = _through(spec.nonlinearity(spec.n_hidden_layers), last, dy.float())
            unit = _magnitude(gradient) / 16
            gradient = functional.pad((gradient / unit).to(self.dtype), (0, -spec.n_outputs % 16))
            for i in reversed(range(len(weights))):
                if targets:
                    dweight, dbias = targets[i]
                    torch.mul(_float32_product(gradient.T, values.pop()), unit, out=dweight)
                    if dbias is not None:
                        torch.mul(gradient.sum(0, dtype=torch.float32), unit, out=dbias)
                weight = weights[i][0]
                if dx is not None and spec.reads_input(i):
                    columns = weight[:, spec.width if i else 0 :]
                    dx.add_((gradient @ columns)[:, : spec.n_inputs].float() * unit)
                if i:
                    gradient = gradient @ weight[:, : spec.width]
                    gradient = _through(spec.nonlinearity(i - 1), sums.pop(), gradient)
        return dx, dparams, None
