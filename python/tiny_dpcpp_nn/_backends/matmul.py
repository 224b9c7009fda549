"""Float16 networks that are too wide to fuse, on torch's matrix products.

Left to autograd, their gradients would be float16 too, and small ones would vanish.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec
from .._reference.network import LEAKY_SLOPE, SHARPNESS, activate, network, pad_inputs
from .._reference.products import without_autocast
from .executor import Executor, Gradients


def _through(activation: Activation, sums: Tensor, gradient: Tensor) -> Tensor:
    """The gradient before an activation, from the one after it."""
    aten = torch.ops.aten
    rules = {
        Activation.NONE: lambda: gradient,
        Activation.RELU: lambda: aten.threshold_backward(gradient, sums, 0),
        Activation.LEAKY_RELU: lambda: aten.leaky_relu_backward(gradient, sums, LEAKY_SLOPE, False),
        Activation.SILU: lambda: aten.silu_backward(gradient, sums),
        Activation.EXPONENTIAL: lambda: gradient * sums.exp(),
        Activation.SINE: lambda: gradient * sums.cos(),
        Activation.SIGMOID: lambda: aten.sigmoid_backward(gradient, sums.sigmoid()),
        Activation.TANH: lambda: aten.tanh_backward(gradient, sums.tanh()),
        Activation.SOFTPLUS: lambda: gradient * (SHARPNESS * sums).sigmoid(),
        Activation.SQUAREPLUS: lambda: gradient * (1 + (SHARPNESS / 2 * sums).atan().sin()) / 2,
    }
    return rules[activation]()  # type: ignore[no-any-return]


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
        with without_autocast(x):
            weights = layers(spec, params.to(self.dtype))
            values = [pad_inputs(spec, x.to(self.dtype))]
            sums = [functional.linear(values[0], *weights[0])]
            for layer in weights[1:]:
                values.append(activate(spec.activation, sums[-1]))
                sums.append(functional.linear(values[-1], *layer))

            last = sums.pop()[:, : spec.n_outputs].float()
            gradient = _through(spec.output_activation, last, dy.float())
            unit = _magnitude(gradient) / 16
            gradient = functional.pad((gradient / unit).to(self.dtype), (0, -spec.n_outputs % 16))
            for i in reversed(range(len(weights))):
                if targets:
                    dweight, dbias = targets[i]
                    torch.mul(_float32_product(gradient.T, values.pop()), unit, out=dweight)
                    if dbias is not None:
                        torch.mul(gradient.sum(0, dtype=torch.float32), unit, out=dbias)
                if i:
                    gradient = _through(spec.activation, sums.pop(), gradient @ weights[i][0])
            if dx is not None:
                dx.copy_((gradient @ weights[0][0])[:, : spec.n_inputs].float() * unit)
        return dx, dparams, None
