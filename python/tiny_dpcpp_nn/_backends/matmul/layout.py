"""Where each layer's operands and results lie.

As autograd does, forward keeps what backward reads. That *trace* is one vector: the parameters in
the network's type, then the layers' tiles, then the padded input. Small batches are bound by the
host, so each view is made in one step, from numbers that are worked out here.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._model.layout import layers
from ..._model.spec import Activation, NetworkSpec, Nonlinearity, round_up
from .activations import IN_PLACE

_ALIGNMENT = 128  # of each tile, in elements


class View(NamedTuple):
    """A part of the parameters, as the arguments of `as_strided`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @staticmethod
    def of(part: Tensor) -> "View":
        return View(tuple(part.shape), part.stride(), int(part.storage_offset()))


class Tile(NamedTuple):
    """A matrix of the trace, with a row for each sample."""

    first_column: int  # if all tiles stood side by side
    width: int


class Operand(NamedTuple):
    is_input: bool  # the network's, and not the result of the layer before
    weights: View
    transposed: View


class Layer(NamedTuple):
    width: int
    nonlinearity: Nonlinearity
    operands: list[Operand]
    bias: View | None
    sums: Tile | None  # None if backward does not read them
    values: Tile | None  # None if they overwrite the sums, or backward does not read them


class Layout:
    def __init__(self, spec: NetworkSpec, dtype: torch.dtype) -> None:
        self.spec, self.dtype = spec, dtype
        self.n_params, self.n_weights = spec.n_params, spec.n_weights
        self._first_tile, self._n_columns = round_up(self.n_params, _ALIGNMENT), 0
        params = torch.empty(self.n_params, device="meta")
        self.layers = [self._new_layer(i, *each) for i, each in enumerate(layers(spec, params))]
        self._inputs = self._new_tile(round_up(spec.n_inputs, 16))
        last = self.layers[-1]
        self.hidden_params = [slice(last.operands[0].weights.offset)]
        if last.bias:
            self.hidden_params.append(slice(self.n_weights, last.bias.offset))

    def _new_tile(self, width: int) -> Tile:
        self._n_columns += width
        return Tile(self._n_columns - width, width)

    def _new_layer(self, i: int, matrix: Tensor, bias: Tensor | None) -> Layer:
        spec, nonlinearity = self.spec, self.spec.nonlinearity(i)
        is_hidden = i < spec.n_hidden_layers
        width, n_before = spec.width if is_hidden else spec.n_outputs, spec.width if i else 0
        parts = [(False, matrix[:width, :n_before]), (True, matrix[:width, n_before:])]
        return Layer(
            width,
            nonlinearity,
            [Operand(is_input, View.of(w), View.of(w.T)) for is_input, w in parts if w.numel()],
            None if bias is None else View.of(bias[:width]),
            self._new_tile(width) if is_hidden or nonlinearity.kind != Activation.NONE else None,
            self._new_tile(width) if is_hidden and nonlinearity.kind not in IN_PLACE else None,
        )

    def _is_ready(self, x: Tensor) -> bool:
        return x.dtype == self.dtype and self._inputs.width == self.spec.n_inputs

    def trace_size(self, x: Tensor) -> int:
        n_columns = self._inputs.first_column if self._is_ready(x) else self._n_columns
        return self._first_tile + round_up(x.shape[0], _ALIGNMENT) * n_columns

    def view(self, trace: Tensor | None, tile: Tile | None, n_rows: int) -> Any:
        if trace is None or tile is None:
            return None
        offset = self._first_tile + tile.first_column * round_up(n_rows, _ALIGNMENT)
        return trace.as_strided((n_rows, tile.width), (tile.width, 1), offset)

    def padded(self, x: Tensor, padding: float, trace: Tensor | None = None) -> Tensor:
        """x as the first layer multiplies it. With a trace, `inputs` finds it again."""
        if self._is_ready(x):
            return x
        (n_rows, n_inputs), width = x.shape, self._inputs.width
        inputs: Tensor | None = self.view(trace, self._inputs, n_rows)
        if n_inputs == width:
            return x.to(self.dtype) if inputs is None else inputs.copy_(x)
        if inputs is None:
            inputs = x.new_empty((n_rows, width), dtype=self.dtype)
        given, rest = inputs.split_with_sizes((n_inputs, width - n_inputs), 1)
        given.copy_(x)
        rest.fill_(padding)
        return inputs

    def inputs(self, x: Tensor, trace: Tensor) -> Any:
        return x if self._is_ready(x) else self.view(trace, self._inputs, x.shape[0])
