"""The gradients of <dy, y> or, given v, of <dy, J v> + <dy_first_order, y>.

In second order the *tangents*, which are the derivatives along v, first go forward through the
layers. Their gradient then goes back beside that of the values. None stands for a gradient of 0.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._model.spec import Activation, Nonlinearity
from ..._reference.activations import add_curvature, times_slope
from ..executor import Gradients
from .forward import Record
from .layout import Layout
from .ranges import (
    LARGEST_GRADIENT,
    growth_over_rows,
    in_units,
    largest,
    sum_of_terms,
    sum_over_rows,
)

_Pair = tuple[Any, Any]  # the gradients of a layer's values and of its tangents


def backward(
    layout: Layout,
    x: Tensor,
    record: Record,
    dy: Tensor,
    v: Tensor | None,
    dy_first_order: Tensor | None,
    wanted: Sequence[bool],
) -> Gradients:
    walk, last, ddy = _Walk(layout, record), layout.layers[-1].nonlinearity, None
    # The output's slope may have any size, so this step is float32 and comes before the unit.
    kept: Any = None if last.kind == Activation.NONE else record.kept[-1].float()
    gradients: _Pair = (dy, None)
    if v is not None:
        v_units = largest(v, dim=1)  # Each row of v has a unit of its own, which dy takes over.
        walk.carry_forward(layout.padded(in_units(v, v_units, layout.dtype), 0))
        gradients = (dy_first_order, dy * v_units)
        if wanted[2]:
            ddy = times_slope(last, kept, walk.tangents_of_sums[-1] * v_units).to(dy.dtype)
    if not (wanted[0] or wanted[1]):
        return None, None, ddy
    if kept is not None:
        gradients = _through(last, kept, walk.tangents_of_sums[-1], _cast(gradients, torch.float32))

    unit = None
    if layout.dtype == torch.float16:
        unit = functools.reduce(torch.maximum, [largest(g) for g in gradients if g is not None])
        # A large factor of the activation needs the room above.
        if v is None or (layout.layers[0].nonlinearity.factor or 1) <= LARGEST_GRADIENT:
            unit.div_(LARGEST_GRADIENT)
    # A row for what each of the two gradients gives the parameters.
    shape = (1 if v is None else 2, layout.n_params)
    shares = x.new_zeros(shape, dtype=torch.float32) if wanted[1] else None
    growth = growth_over_rows(x, layout.dtype)
    terms = walk.go_back(_cast(gradients, layout.dtype, unit), growth, wanted[0], shares)

    dparams = None if shares is None else shares[0] if v is None else shares.sum(0)
    if dparams is not None and unit is not None:
        dparams.mul_(unit[0])
        if growth != 1:
            dparams[: layout.n_weights].mul_(growth)
    return sum_of_terms(terms, unit, x) if wanted[0] else None, dparams, ddy


def _cast(gradients: _Pair, dtype: torch.dtype, unit: Tensor | None = None) -> _Pair:
    of_values, of_tangents = (g if g is None else in_units(g, unit, dtype) for g in gradients)
    return of_values, of_tangents


def _through(nonlinearity: Nonlinearity, kept: Tensor, tangent: Tensor, after: _Pair) -> _Pair:
    """The gradients before an activation, whose sums have that tangent."""
    of_values, of_tangents = after
    if of_values is not None:
        of_values = times_slope(nonlinearity, kept, of_values)
    if of_tangents is None:
        return of_values, None
    before = times_slope(nonlinearity, kept, of_tangents)
    return add_curvature(nonlinearity, kept, tangent, of_tangents, before, of_values), before


class _Walk:
    def __init__(self, layout: Layout, record: Record) -> None:
        self._layout, self._record = layout, record
        # Of each layer's first operand, the values and the tangents.
        self._operands: tuple[list[Tensor], list[Tensor]] = [record.inputs, *record.values], []
        self.tangents_of_sums: list[Any] = [None] * len(layout.layers)

    def carry_forward(self, v: Tensor) -> None:
        layers, weights, tangents = self._layout.layers, self._record.weights, self._operands[1]
        tangents.append(v)
        for i, (_, nonlinearity, (first, *others), _) in enumerate(layers):
            sums = torch.mm(tangents[i], weights.as_strided(*first.transposed))
            for operand in others:
                sums.addmm_(v, weights.as_strided(*operand.transposed))
            self.tangents_of_sums[i] = sums
            if i + 1 < len(layers):
                tangents.append(times_slope(nonlinearity, self._record.kept[i], sums))

    def go_back(
        self, gradients: _Pair, growth: float, wants_dx: bool, shares: Tensor | None
    ) -> list[Tensor]:
        """From the last layer's sums. Fills `shares`, and returns the terms of dx."""
        layers, terms = self._layout.layers, []
        for i in reversed(range(len(layers))):
            if shares is not None:
                self._sum_over_rows(i, gradients, growth, shares)
            of_values, of_tangents = gradients
            for is_input, view, _ in layers[i].operands:
                if is_input and not (wants_dx and of_values is not None):
                    continue
                weights = self._record.weights.as_strided(*view)
                product = None if of_values is None else torch.mm(of_values, weights)
                if is_input:
                    terms.append(product)
                    continue
                after = product, None if of_tangents is None else torch.mm(of_tangents, weights)
                kept, tangent = self._record.kept[i - 1], self.tangents_of_sums[i - 1]
                gradients = _through(layers[i - 1].nonlinearity, kept, tangent, after)
            self.tangents_of_sums[i] = None
        return terms  # type: ignore[return-value]

    def _sum_over_rows(self, i: int, gradients: _Pair, growth: float, shares: Tensor) -> None:
        layer, n_params = self._layout.layers[i], self._layout.n_params
        for row, gradient in enumerate(gradients):
            if gradient is not None:
                for is_input, (shape, strides, offset), _ in layer.operands:
                    out = shares.as_strided(shape, strides, row * n_params + offset)
                    sum_over_rows(gradient, self._operands[row][0 if is_input else i], growth, out)
        if layer.bias and gradients[0] is not None:
            torch.sum(gradients[0], 0, dtype=torch.float32, out=shares.as_strided(*layer.bias))
