"""The backward pass."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..executor import Gradients
from .activations import through
from .layout import Layout
from .ranges import (
    LARGEST_GRADIENT,
    growth_over_rows,
    in_units,
    largest,
    scaled_product,
    sum_of_terms,
    sum_over_rows,
)


def first_order(
    layout: Layout, x: Tensor, trace: Tensor, dy: Tensor, wanted: Sequence[bool], loss_scale: float
) -> Gradients:
    last, unit = layout.layers[-1], None
    if last.sums:
        left = layout.view(trace, last.sums, x.shape[0])
        dy = through(last.nonlinearity, left.float(), dy.float())
    if layout.dtype == torch.float16 and dy.dtype != torch.float16:
        unit, loss_scale = largest(dy).div_(LARGEST_GRADIENT), 1.0
        dy = in_units(dy, unit, layout.dtype)
    else:
        dy = dy.to(layout.dtype).contiguous()

    dparams = x.new_zeros(layout.n_params, dtype=torch.float32) if wanted[1] else None
    growth = growth_over_rows(dy)
    terms = _walk_back(layout, x, trace, dy, loss_scale, growth, wanted[0], dparams)
    if dparams is not None:
        for hidden in layout.hidden_params if loss_scale != 1 else ():
            dparams[hidden].div_(loss_scale)
        if growth != 1:
            dparams[: layout.n_weights].mul_(growth)
        if unit is not None:
            dparams.mul_(unit[0])
    if not wanted[0]:
        return None, dparams, None
    if unit is None:
        unit = x.new_full((1, 1), 1 / loss_scale, dtype=torch.float32)
    return sum_of_terms(terms, unit, x), dparams, None


def _walk_back(
    layout: Layout,
    x: Tensor,
    trace: Tensor,
    gradient: Tensor,
    scale: float,
    growth: float,
    wants_dx: bool,
    dparams: Tensor | None,
) -> list[Tensor]:
    """Fills `dparams`, and returns a term of dx for each layer that reads the input.

    `scale` comes in with the products that lead back from the last layer.
    """
    n_rows, inputs, terms = x.shape[0], layout.inputs(x, trace), []
    for i in reversed(range(len(layout.layers))):
        layer, before = layout.layers[i], layout.layers[i - 1]
        if layer.bias and dparams is not None:
            torch.sum(gradient, 0, dtype=torch.float32, out=dparams.as_strided(*layer.bias))
        for is_input, weights, _ in reversed(layer.operands):
            values = left = inputs if is_input else layout.view(trace, before.sums, n_rows)
            if dparams is not None:
                if before.values and not is_input:
                    values = layout.view(trace, before.values, n_rows)
                sum_over_rows(gradient, values, growth, dparams.as_strided(*weights))
            if wants_dx or not is_input:
                product = scaled_product(gradient, trace.as_strided(*weights), scale)
                if is_input:
                    terms.append(product)
                else:
                    gradient = through(before.nonlinearity, left, product)
        scale = 1.0
    return terms
