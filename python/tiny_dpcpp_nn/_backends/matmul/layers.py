"""Where each layer's operands and results lie.

A view takes the host a third of a launch's time, so each is made in one step, from these numbers.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..._model import layout
from ..._model.spec import Activation, NetworkSpec, Nonlinearity
from .activations import IN_PLACE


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


def plan_layers(spec: NetworkSpec) -> tuple[list[Layer], int]:
    """The layers, and the width of all their tiles together."""
    layers, n_columns = [], 0

    def new_tile(width: int) -> Tile:
        nonlocal n_columns
        n_columns += width
        return Tile(n_columns - width, width)

    params = torch.empty(spec.n_params, device="meta")
    for i, (matrix, bias) in enumerate(layout.layers(spec, params)):
        is_hidden, nonlinearity = i < spec.n_hidden_layers, spec.nonlinearity(i)
        width, n_before = spec.width if is_hidden else spec.n_outputs, spec.width if i else 0
        parts = [(False, matrix[:width, :n_before]), (True, matrix[:width, n_before:])]
        layers.append(
            Layer(
                width,
                nonlinearity,
                [Operand(is_input, View.of(w), View.of(w.T)) for is_input, w in parts if w.numel()],
                None if bias is None else View.of(bias[:width]),
                new_tile(width) if is_hidden or nonlinearity.kind != Activation.NONE else None,
                new_tile(width) if is_hidden and nonlinearity.kind not in IN_PLACE else None,
            )
        )
    return layers, n_columns
