"""The gradients of <dy, J v> + <dy_first_order, y>.

The *tangents*, which are the derivatives along v, go forward through the layers. Then two gradients
go back side by side: that of the tangents, and that of the values.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..executor import Gradients
from .activations import add_curvature, through
from .layout import Layout
from .ranges import (
    LARGEST_GRADIENT,
    growth_over_rows,
    in_units,
    largest,
    sum_of_terms,
    sum_over_rows,
)


def second_order(
    layout: Layout,
    x: Tensor,
    trace: Tensor,
    dy: Tensor,
    v: Tensor,
    dy_first_order: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    v_unit, dy_unit = largest(v), largest(dy).div_(LARGEST_GRADIENT)
    unit = dy_unit * v_unit
    if dy_first_order is not None:  # the larger of the two terms sets the unit
        unit = unit.maximum(largest(dy_first_order).div_(LARGEST_GRADIENT))
        dy_unit, dy_first_order = unit / v_unit, in_units(dy_first_order, unit, layout.dtype)
    walk = _Walk(layout, x, trace, layout.padded(in_units(v, v_unit, layout.dtype), 0))
    ddy = sum_of_terms([walk.tangents[-1][1]], v_unit, dy) if wanted[2] else None
    if not (wanted[0] or wanted[1]):
        return None, None, ddy

    # One row for the terms of each of the two gradients.
    shares = x.new_zeros((2, layout.n_params), dtype=torch.float32) if wanted[1] else None
    dy = in_units(dy, dy_unit, layout.dtype)
    growth = growth_over_rows(dy)
    terms = walk.back(dy, dy_first_order, growth, wanted[0], shares)
    dparams = None if shares is None else shares.sum(0).mul_(unit[0])
    if dparams is not None and growth != 1:
        dparams[: layout.n_weights].mul_(growth)
    return sum_of_terms(terms, unit, x) if wanted[0] else None, dparams, ddy


class _Walk:
    def __init__(self, layout: Layout, x: Tensor, trace: Tensor, v: Tensor) -> None:
        self._layout, self._trace, self._inputs, self._v = layout, trace, layout.inputs(x, trace), v
        self._lefts = [layout.view(trace, layer.sums, x.shape[0]) for layer in layout.layers]
        self.tangents: list[tuple[Tensor, Tensor]] = []  # of each layer's sums, and of its values
        tangent = v
        for layer, left in zip(layout.layers, self._lefts, strict=True):
            first, *others = layer.operands
            sums = torch.mm(tangent, trace.as_strided(*first.transposed))
            for operand in others:
                sums.addmm_(v, trace.as_strided(*operand.transposed))
            tangent = through(layer.nonlinearity, left, sums)
            self.tangents.append((sums, tangent))

    def back(
        self,
        of_tangents: Tensor,
        of_values: Tensor | None,
        growth: float,
        wants_dx: bool,
        shares: Tensor | None,
    ) -> list[Tensor]:
        """Fills `shares`, and returns the terms of dx. A gradient of None is 0."""
        layout, trace, terms = self._layout, self._trace, []
        for i in reversed(range(len(layout.layers))):
            layer, left = layout.layers[i], self._lefts[i]
            after, of_tangents = of_tangents, through(layer.nonlinearity, left, of_tangents)
            if of_values is not None:
                of_values = through(layer.nonlinearity, left, of_values)
            of_values = add_curvature(
                layer.nonlinearity, left, self.tangents.pop()[0], after, of_tangents, of_values
            )
            if shares is not None:
                self._sum_weights(i, of_tangents, of_values, growth, shares)
            for is_input, view, _ in reversed(layer.operands):
                weights = trace.as_strided(*view)
                if not is_input:
                    of_tangents = torch.mm(of_tangents, weights)
                    of_values = None if of_values is None else torch.mm(of_values, weights)
                elif wants_dx and of_values is not None:
                    terms.append(torch.mm(of_values, weights))
        return terms

    def _sum_weights(
        self, i: int, of_tangents: Tensor, of_values: Tensor | None, growth: float, shares: Tensor
    ) -> None:
        layout, layer = self._layout, self._layout.layers[i]
        for is_input, (shape, strides, offset), _ in layer.operands:
            tangents = self._v if is_input else self.tangents[i - 1][1]
            out = shares.as_strided(shape, strides, layout.n_params + offset)
            sum_over_rows(of_tangents, tangents, growth, out)
            if of_values is not None:
                before = layout.layers[i - 1]
                tile, n_rows = before.values or before.sums, of_values.shape[0]
                values = self._inputs if is_input else layout.view(self._trace, tile, n_rows)
                sum_over_rows(of_values, values, growth, shares.as_strided(shape, strides, offset))
        if layer.bias and of_values is not None:
            torch.sum(of_values, 0, dtype=torch.float32, out=shares.as_strided(*layer.bias))
