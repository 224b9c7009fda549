"""The network and its activations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec, Nonlinearity
from .products import linear

LEAKY_SLOPE = 0.01
SQUAREPLUS_SHARPNESS = 10


def _squareplus(x: Tensor) -> Tensor:
    # The square overflows float16 from |x| = 26.
    z = x.to(torch.promote_types(x.dtype, torch.float32)) * SQUAREPLUS_SHARPNESS
    return ((z + torch.sqrt(z * z + 4)) / (2 * SQUAREPLUS_SHARPNESS)).to(x.dtype)


_FUNCTIONS: dict[Activation, Callable[[Tensor, Any], Tensor]] = {
    Activation.NONE: lambda x, _: x,
    Activation.RELU: lambda x, _: torch.relu(x),
    Activation.LEAKY_RELU: lambda x, _: functional.leaky_relu(x, LEAKY_SLOPE),
    Activation.SILU: lambda x, _: functional.silu(x),
    Activation.EXPONENTIAL: lambda x, _: torch.exp(x),
    Activation.SINE: lambda x, omega: torch.sin(x if omega == 1 else omega * x),
    Activation.SIGMOID: lambda x, _: torch.sigmoid(x),
    Activation.TANH: lambda x, _: torch.tanh(x),
    Activation.SOFTPLUS: lambda x, beta: functional.softplus(x, beta),
    Activation.SQUAREPLUS: lambda x, _: _squareplus(x),
    Activation.GELU: lambda x, _: functional.gelu(x),
    Activation.ELU: lambda x, _: functional.elu(x),
}


def activate(nonlinearity: Nonlinearity, x: Tensor) -> Tensor:
    return _FUNCTIONS[nonlinearity.kind](x, nonlinearity.factor)


def _activate_sums(nonlinearity: Nonlinearity, sums: Tensor) -> Tensor:
    """Nothing else reads them, so a ReLU needs no new memory."""
    return sums.relu_() if nonlinearity.kind == Activation.RELU else activate(nonlinearity, sums)


def pad_inputs(spec: NetworkSpec, x: Tensor) -> Tensor:
    n_padding = -spec.n_inputs % 16
    return functional.pad(x, (0, n_padding), value=spec.input_padding) if n_padding else x


def network(
    spec: NetworkSpec,
    x: Tensor,
    params: Tensor,
    activation: Callable[[Nonlinearity, Tensor], Tensor] = _activate_sums,
) -> Tensor:
    """Computes in the dtype of `params`. `activation` is given each layer's sums in turn."""
    values = x = pad_inputs(spec, x.to(params.dtype))
    for i, (weight, bias) in enumerate(layers(spec, params)):
        if i in spec.skip_layers:
            values = torch.cat([values, x], -1)
        if i == spec.n_hidden_layers:
            n = spec.n_outputs
            weight, bias = weight[:n], None if bias is None else bias[:n]
        values = activation(spec.nonlinearity(i), linear(values, weight, bias))
    return values
