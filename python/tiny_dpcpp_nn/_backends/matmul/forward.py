"""The forward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._model.spec import Activation
from ..._reference.activations import activate_and_keep
from ..._torch_internals import addmm_relu
from .layout import Layout

# For fewer results, a product that applies the ReLU costs the host more than it saves the device.
_FEWEST_FUSED_RELUS = 2**22


class Record:
    """What forward leaves for backward. In `tensors`, None stands for one that is known already."""

    def __init__(self, x: Tensor, tensors: Sequence[Any]) -> None:
        weights, inputs, *results = tensors
        is_moved = weights.storage_offset() or not weights.is_contiguous()  # by a user's hook
        self.weights: Tensor = weights.clone() if is_moved else weights
        self.inputs: Tensor = x if inputs is None else inputs
        # For each layer, what its activation's derivatives read, and the activation's result.
        self.kept: list[Tensor] = results[::2]
        self.values: list[Tensor] = [
            self.kept[i] if values is None else values for i, values in enumerate(results[1::2])
        ]


def forward(layout: Layout, x: Tensor, params: Tensor, record: list[Any] | None) -> Tensor:
    """Appends the tensors of a `Record` to `record`, if there is one."""
    n_rows, zeros = x.shape[0], None
    weights = params.to(layout.dtype, copy=True)
    values = inputs = layout.padded(x, layout.spec.input_padding)
    if record is not None:
        record += weights, None if inputs is x else inputs
    for width, nonlinearity, (first, *others), bias_view in layout.layers:
        matrix = weights.as_strided(*first.transposed)
        bias = weights.as_strided(*bias_view) if bias_view else None
        is_relu = nonlinearity.kind == Activation.RELU and not others
        if is_relu and n_rows * width >= _FEWEST_FUSED_RELUS:
            if bias is None:
                is_there = zeros is not None and zeros.shape == (width,)
                bias = zeros = zeros if is_there else values.new_zeros(width)
            values = kept = addmm_relu(bias, values, matrix)
        else:
            sums = torch.mm(values, matrix) if bias is None else torch.addmm(bias, values, matrix)
            for operand in others:
                sums.addmm_(inputs, weights.as_strided(*operand.transposed))
            values, kept = activate_and_keep(nonlinearity, sums, may_overwrite=True)
        if record is not None:
            record += kept, None if values is kept else values
    if record is not None:  # The caller may change the result in place, so it is not recorded.
        is_linear = nonlinearity.kind == Activation.NONE
        record[-2:] = None if is_linear else kept.clone() if kept is values else kept, None
    return values
