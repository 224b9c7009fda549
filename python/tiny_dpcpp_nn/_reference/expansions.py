"""Values together with their derivatives along some directions, carried forward in torch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import Activation, NetworkSpec, Nonlinearity
from .network import LEAKY_SLOPE, SQUAREPLUS_SHARPNESS, activate, pad_inputs
from .products import linear
from .stages import Stage

_BEND = 4 / SQUAREPLUS_SHARPNESS**2


class Expansion(NamedTuple):
    """`values` is [rows, n], and the derivatives are [rows, directions, n].

    For a function's input, a `first` of None makes each input a direction, and a `second` of None
    is 0. A result has `second` only in order 2.
    """

    values: Tensor
    first: Tensor | None = None
    second: Tensor | None = None

    @property
    def n_directions(self) -> int:
        return (self.values if self.first is None else self.first).shape[1]

    def directions(self) -> Tensor:
        if self.first is not None:
            return self.first
        n_rows, n = self.values.shape
        return torch.eye(n, dtype=self.values.dtype, device=self.values.device).expand(n_rows, n, n)


def curvature(kind: Activation, z: Tensor) -> Tensor:
    """The second derivative of SiLU, GELU or Squareplus, whose values do not tell it."""
    if kind == Activation.SILU:
        s = z.sigmoid()
        return s * (1 - s) * (2 + z * (1 - 2 * s))
    square = z * z
    if kind == Activation.GELU:
        return (-square / 2).exp() / math.sqrt(2 * math.pi) * (2 - square)
    return _BEND / 2 * (square + _BEND).rsqrt() ** 3


def _slopes(nonlinearity: Nonlinearity, z: Tensor, value: Tensor) -> tuple[Any, Any]:
    """The activation's first two derivatives at z, where it has `value`. Either may be a number."""
    kind, factor = nonlinearity.kind, nonlinearity.factor or 1
    match kind:
        case Activation.NONE:
            return 1, 0
        case Activation.RELU:
            return (z > 0).to(z.dtype), 0
        case Activation.LEAKY_RELU:
            return torch.full_like(z, LEAKY_SLOPE).masked_fill(z > 0, 1), 0
        case Activation.SILU:
            s = z.sigmoid()
            return s + value * (1 - s), curvature(kind, z)
        case Activation.EXPONENTIAL:
            return value, value
        case Activation.SINE:
            return factor * (factor * z).cos(), -(factor**2) * value
        case Activation.SIGMOID:
            slope = value * (1 - value)
            return slope, slope * (1 - 2 * value)
        case Activation.TANH:
            slope = 1 - value * value
            return slope, -2 * value * slope
        case Activation.SOFTPLUS:
            s = (factor * z).sigmoid()
            return s, factor * s * (1 - s)
        case Activation.SQUAREPLUS:
            return (1 + z * (z * z + _BEND).rsqrt()) / 2, curvature(kind, z)
        case Activation.GELU:
            density = (-z * z / 2).exp() / math.sqrt(2 * math.pi)
            return torch.special.ndtr(z) + z * density, curvature(kind, z)
        case Activation.ELU:
            slope = z.clamp(max=0).exp()
            return slope, slope * (z < 0)


def expand_network(spec: NetworkSpec, x: Expansion, params: Tensor, order: int) -> Expansion:
    """Computes in the dtype of `params`."""
    n_directions, first = x.n_directions, x.directions()
    parts = (
        [first]
        if order == 1
        else [first, torch.zeros_like(first) if x.second is None else x.second]
    )
    values = inputs = pad_inputs(spec, x.values.to(params.dtype))
    # Directions lead, so that each part is contiguous and one product serves them all.
    tangents = torch.cat(parts, 1).transpose(0, 1).to(params.dtype)
    tangents = input_tangents = functional.pad(tangents, (0, -spec.n_inputs % 16))
    for i, (weight, bias) in enumerate(layers(spec, params)):
        if i in spec.skip_layers:
            values = torch.cat([values, inputs], -1)
            tangents = torch.cat([tangents, input_tangents], -1)
        n = spec.n_outputs if i == spec.n_hidden_layers else spec.width
        z = linear(values, weight[:n], None if bias is None else bias[:n])
        products = linear(tangents.flatten(0, 1), weight[:n]).unflatten(0, tangents.shape[:2])
        values = activate(spec.nonlinearity(i), z)
        slope, bend = _slopes(spec.nonlinearity(i), z, values)
        tangents = products * slope
        if order == 2 and isinstance(bend, Tensor):
            u, w = products.split(n_directions)
            tangents = torch.cat([slope * u, torch.addcmul(slope * w, bend * u, u)])
    return Expansion(values, *tangents.transpose(0, 1).split(n_directions, 1))


def expand_stage(stage: Stage, x: Expansion, params: Tensor, order: int) -> Expansion:
    """For any stage of torch operations, and an input with no `second`."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():  # that mode drops tangents
            params = params.clone() if params.is_inference() else params
            return expand_stage(stage, x, params, order)
    shape = (x.n_directions, len(x.values))
    points = x.values.repeat(x.n_directions, 1)
    directions = (
        x.directions()
        .transpose(0, 1)
        .reshape(points.shape)
        .clone(memory_format=torch.contiguous_format)
    )

    def along(function: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
        return lambda points: torch.func.jvp(function, (points,), (directions,))

    once = along(lambda points: stage(points, params))
    if order == 1:
        values, *parts = once(points)
    else:
        (values, _), parts = along(once)(points)
    return Expansion(
        values[: shape[1]], *(part.unflatten(0, shape).transpose(0, 1) for part in parts)
    )
