"""The network."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec, Nonlinearity
from .activations import activate
from .products import linear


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
