"""The forward pass."""

import torch
from torch import Tensor

from ..._model.spec import Activation
from ..._torch_internals import addmm_relu
from .activations import activated
from .layout import Layout

# For fewer results, a product that applies the ReLU costs the host more than it saves the device.
_FEWEST_FUSED_RELUS = 2**22


def forward(layout: Layout, x: Tensor, params: Tensor, trace: Tensor | None) -> Tensor:
    """Fills the trace, if there is one. The result may lie in it."""
    n_rows, zeros = x.shape[0], None
    if trace is None:
        weights = params.to(layout.dtype, copy=True)
    else:
        weights = trace[: layout.n_params].copy_(params)
    values = inputs = layout.padded(x, layout.spec.input_padding, trace)
    for width, nonlinearity, (first, *others), bias_view, sums_tile, tile in layout.layers:
        matrix, sums = weights.as_strided(*first.transposed), layout.view(trace, sums_tile, n_rows)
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
        values = activated(nonlinearity, sums, layout.view(trace, tile, n_rows))
    return values
