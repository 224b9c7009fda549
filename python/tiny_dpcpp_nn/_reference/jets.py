"""Jets, which are values with their derivatives along some directions, carried forward in torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._model.layout import layers
from .._model.spec import NetworkSpec
from .activations import activate_and_keep, add_curvature, times_slope
from .network import pad_inputs
from .products import linear
from .stages import Stage


class Jet(NamedTuple):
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


def network_jet(spec: NetworkSpec, x: Jet, params: Tensor, order: int) -> Jet:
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
        nonlinearity = spec.nonlinearity(i)
        values, kept = activate_and_keep(nonlinearity, z)
        tangents = times_slope(nonlinearity, kept.expand_as(products), products)
        if order == 2:
            u, (first, second) = products[:n_directions], tangents.split(n_directions)
            bent = add_curvature(nonlinearity, kept.expand_as(u), u, u, first, second)
            tangents = tangents if bent is None or bent is second else torch.cat([first, bent])
    return Jet(values, *tangents.transpose(0, 1).split(n_directions, 1))


def stage_jet(stage: Stage, x: Jet, params: Tensor, order: int) -> Jet:
    """For any stage of torch operations, and an input with no `second`."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        with torch.inference_mode(False), torch.no_grad():  # that mode drops tangents
            params = params.clone() if params.is_inference() else params
            return stage_jet(stage, x, params, order)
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
    return Jet(values[: shape[1]], *(part.unflatten(0, shape).transpose(0, 1) for part in parts))


def joined_jets(join: str, jets: list[Any]) -> Jet:
    """The jet of a `Parallel` stage, from those of its children."""
    if join == "cat" and len(jets) > 1:
        columns = zip(*jets, strict=True)
        return Jet(*[torch.cat(parts, -1) for parts in columns if parts[0] is not None])
    values, first, second = jets[0]
    for jet in jets[1:]:
        if join == "product":
            left, right = values[:, None], jet.values[:, None]
            if second is not None:
                second = second * right + 2 * first * jet.first + left * jet.second
            values, first = values * jet.values, first * right + left * jet.first
        else:
            values, first = values + jet.values, first + jet.first
            second = None if second is None else second + jet.second
    return Jet(values, first, second)
