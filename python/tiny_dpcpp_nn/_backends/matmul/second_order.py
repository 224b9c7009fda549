"""The gradients of <dy, J v> + <dy_first_order, y>.

The *tangents*, which are the derivatives along v, go forward through the layers. Then two gradients
go back side by side: that of the tangents, and that of the values.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..._model.spec import Nonlinearity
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
    # Each row of v has a unit of its own, which dy takes over.
    v_units = largest(v, dim=1)
    walk = _Walk(layout, x, trace, layout.padded(in_units(v, v_units, layout.dtype), 0))
    # The output's slope may have any size, so this step is float32 and comes before the unit.
    last, tangent = layout.layers[-1], walk.sums.pop()
    left = layout.view(trace, last.sums, x.shape[0]).float() if last.sums else tangent
    ddy = None
    if wanted[2]:
        ddy = through(last.nonlinearity, left, tangent * v_units).to(dy.dtype)
    if not (wanted[0] or wanted[1]):
        return None, None, ddy
    first = None if dy_first_order is None else dy_first_order.float()
    of_tangents, of_values = _back_through(last.nonlinearity, left, tangent, dy * v_units, first)

    unit = largest(of_tangents)
    if of_values is not None:
        unit = unit.maximum(largest(of_values))
    # A large factor of the activation needs the room above.
    is_steep = (layout.layers[0].nonlinearity.factor or 1) > LARGEST_GRADIENT
    unit = unit if is_steep else unit.div_(LARGEST_GRADIENT)
    of_tangents = in_units(of_tangents, unit, layout.dtype)
    of_values = None if of_values is None else in_units(of_values, unit, layout.dtype)

    # One row for the terms of each of the two gradients.
    shares = x.new_zeros((2, layout.n_params), dtype=torch.float32) if wanted[1] else None
    growth = growth_over_rows(of_tangents)
    terms = walk.back(of_tangents, of_values, growth, wanted[0], shares)
    dparams = None if shares is None else shares.sum(0).mul_(unit[0])
    if dparams is not None and growth != 1:
        dparams[: layout.n_weights].mul_(growth)
    return sum_of_terms(terms, unit, x) if wanted[0] else None, dparams, ddy


def _back_through(
    nonlinearity: Nonlinearity,
    left: Tensor,
    tangent: Tensor,
    of_tangents: Tensor,
    of_values: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """The two gradients before an activation, whose sums have that tangent. None stands for 0."""
    before = through(nonlinearity, left, of_tangents)
    if of_values is not None:
        of_values = through(nonlinearity, left, of_values)
    return before, add_curvature(nonlinearity, left, tangent, of_tangents, before, of_values)


class _Walk:
    def __init__(self, layout: Layout, x: Tensor, trace: Tensor, v: Tensor) -> None:
        self._layout, self._trace, self._inputs = layout, trace, layout.inputs(x, trace)
        self._lefts = [layout.view(trace, each.sums, x.shape[0]) for each in layout.layers[:-1]]
        # The tangents of each layer's sums, and of its first operand.
        self.sums: list[Tensor] = []
        self._operands = [v]
        for i, layer in enumerate(layout.layers):
            first, *others = layer.operands
            self.sums.append(torch.mm(self._operands[i], trace.as_strided(*first.transposed)))
            for operand in others:
                self.sums[i].addmm_(v, trace.as_strided(*operand.transposed))
            if i < len(self._lefts):
                self._operands.append(through(layer.nonlinearity, self._lefts[i], self.sums[i]))

    def back(
        self,
        of_tangents: Tensor,
        of_values: Tensor | None,
        growth: float,
        wants_dx: bool,
        shares: Tensor | None,
    ) -> list[Tensor]:
        """From the last layer's sums. Fills `shares`, and returns the terms of dx."""
        layers, terms = self._layout.layers, []
        for i in reversed(range(len(layers))):
            if shares is not None:
                self._sum_weights(i, of_tangents, of_values, growth, shares)
            for is_input, view, _ in reversed(layers[i].operands):
                weights = self._trace.as_strided(*view)
                if not is_input:
                    of_tangents, of_values = _back_through(
                        layers[i - 1].nonlinearity,
                        self._lefts[i - 1],
                        self.sums.pop(),
                        torch.mm(of_tangents, weights),
                        None if of_values is None else torch.mm(of_values, weights),
                    )
                elif wants_dx and of_values is not None:
                    terms.append(torch.mm(of_values, weights))
        return terms

    def _sum_weights(
        self, i: int, of_tangents: Tensor, of_values: Tensor | None, growth: float, shares: Tensor
    ) -> None:
        layout, layer = self._layout, self._layout.layers[i]
        for is_input, (shape, strides, offset), _ in layer.operands:
            tangents = self._operands[0 if is_input else i]
            out = shares.as_strided(shape, strides, layout.n_params + offset)
            sum_over_rows(of_tangents, tangents, growth, out)
            if of_values is not None:
                before = layout.layers[i - 1]
                tile, n_rows = before.values or before.sums, of_values.shape[0]
                values = self._inputs if is_input else layout.view(self._trace, tile, n_rows)
                sum_over_rows(of_values, values, growth, shares.as_strided(shape, strides, offset))
        if layer.bias and of_values is not None:
            torch.sum(of_values, 0, dtype=torch.float32, out=shares.as_strided(*layer.bias))
