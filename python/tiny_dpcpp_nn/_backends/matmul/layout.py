"""Where each layer's operands lie in the parameters.

Small batches are bound by the host, so each view is made in one step, from numbers that are worked
out here.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._model.layout import layers
from ..._model.spec import NetworkSpec, Nonlinearity


class View(NamedTuple):
    """A part of the parameters, as the arguments of `as_strided`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(part: Tensor) -> "View":
        return View(tuple(part.shape), part.stride(), int(part.storage_offset()))


class Operand(NamedTuple):
    is_input: bool  # the network's, and not the result of the layer before
    weights: View
    transposed: View


class Layer(NamedTuple):
    width: int
    nonlinearity: Nonlinearity
    operands: list[Operand]
    bias: View | None


class Layout:
    def __init__(self, spec: NetworkSpec, dtype: torch.dtype) -> None:
        self.spec, self.dtype = spec, dtype
        self.n_params, self.n_weights = spec.n_params, spec.n_weights
        params = torch.empty(self.n_params, device="meta")
        self.layers = [self._new_layer(i, *each) for i, each in enumerate(layers(spec, params))]

    def _new_layer(self, i: int, matrix: Tensor, bias: Tensor | None) -> Layer:
        spec = self.spec
        width = spec.width if i < spec.n_hidden_layers else spec.n_outputs
        n_before = spec.width if i else 0
        parts = [(False, matrix[:width, :n_before]), (True, matrix[:width, n_before:])]
        return Layer(
            width,
            spec.nonlinearity(i),
            [Operand(is_input, View.of(w), View.of(w.T)) for is_input, w in parts if w.numel()],
            None if bias is None else View.of(bias[:width]),
        )

    def padded(self, x: Tensor, padding: float) -> Tensor:
        """x as the first layer multiplies it."""
        (n_rows, n_inputs), n_padding = x.shape, -self.spec.n_inputs % 16
        if not n_padding:
            return x if x.dtype == self.dtype else x.to(self.dtype)
        inputs = x.new_empty((n_rows, n_inputs + n_padding), dtype=self.dtype)
        given, rest = inputs.split_with_sizes((n_inputs, n_padding), 1)
        given.copy_(x)
        rest.fill_(padding)
        return inputs
