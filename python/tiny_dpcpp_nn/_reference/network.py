"""The network and its activations."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec
from .products import linear

LEAKY_SLOPE = 0.01
SHARPNESS = 10  # of Softplus and Squareplus


def activate(activation: Activation, x: Tensor) -> Tensor:
    if activation == Activation.RELU:
        return torch.relu(x)
    if activation == Activation.LEAKY_RELU:
        return functional.leaky_relu(x, LEAKY_SLOPE)
    if activation == Activation.SILU:
        return functional.silu(x)
    if activation == Activation.EXPONENTIAL:
        return torch.exp(x)
    if activation == Activation.SINE:
        return torch.sin(x)
    if activation == Activation.SIGMOID:
        return torch.sigmoid(x)
    if activation == Activation.TANH:
        return torch.tanh(x)
    if activation == Activation.SOFTPLUS:
        return functional.softplus(x, SHARPNESS)
    if activation == Activation.SQUAREPLUS:
        # The square overflows float16 from |x| = 26.
        z = x.to(torch.promote_types(x.dtype, torch.float32)) * SHARPNESS
        return ((z + torch.sqrt(z * z + 4)) / (2 * SHARPNESS)).to(x.dtype)
    return x


def pad_inputs(spec: NetworkSpec, x: Tensor) -> Tensor:
    n_padding = -spec.n_inputs % 16
    return functional.pad(x, (0, n_padding), value=spec.input_padding) if n_padding else x


def network(spec: NetworkSpec, x: Tensor, params: Tensor) -> Tensor:
    """Computes in the dtype of `params`."""
    *hidden, (weight, bias) = layers(spec, params)
    x = pad_inputs(spec, x.to(params.dtype))
    for layer in hidden:
        x = activate(spec.activation, linear(x, *layer))
    n = spec.n_outputs
    x = linear(x, weight[:n], None if bias is None else bias[:n])
    return activate(spec.output_activation, x)
