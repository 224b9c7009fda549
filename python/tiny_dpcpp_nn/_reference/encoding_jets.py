"""An encoding's jet. Common parts have formulas, since torch's forward mode is slow."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._model.spec import EncodingSpec, Interpolation, Kind, Part, Reduction
from .encodings import own_inputs
from .grid import constant, find_corners, on_active_levels
from .jets import Jet, joined_jets, stage_jet
from .stages import TorchPart, share_out


def encoding_jet(spec: EncodingSpec, x: Jet, params: Tensor, order: int) -> Jet:
    """Computes in the dtype of `params`, which x has too. `x` has no `second`."""
    parts = spec.parts or (Part(Kind.IDENTITY),)
    shares = share_out(params, [part.n_params for part in parts])
    return joined_jets("cat", [_part_jet(p, x, shares[i], order) for i, p in enumerate(parts)])


def _part_jet(part: Part | Reduction, x: Jet, params: Tensor, order: int) -> Jet:
    if isinstance(part, Reduction):
        shares = share_out(params, [child.n_params for child in part.children])
        jets = [encoding_jet(child, x, shares[i], order) for i, child in enumerate(part.children)]
        return joined_jets("product" if part.is_product else "sum", jets)
    stage = TorchPart(part, params.dtype)
    if part.kind == Kind.IDENTITY:
        first = _own_directions(part, x) * part.scale
        return Jet(stage(x.values, params), *[first, torch.zeros_like(first)][:order])
    if part.kind == Kind.FREQUENCY:
        return _frequency_jet(stage(x.values, params), _own_directions(part, x), part.count, order)
    if part.kind == Kind.GRID and part.interpolation != Interpolation.NEAREST:
        inputs, directions = own_inputs(part, x.values), _own_directions(part, x)
        both = on_active_levels(part, lambda on: _grid_jet(on, inputs, directions, params, order))
        return Jet(both[:, 0], *both[:, 1:].chunk(order, 1))
    return stage_jet(stage, x, params, order)


def _own_directions(part: Part, x: Jet) -> Tensor:
    """[row, direction, one of the part's inputs]."""
    directions = x.directions()
    if part.axes:
        return torch.stack([directions[..., axis.input] * axis.factor for axis in part.axes], -1)
    return directions[..., part.first_input : part.first_input + part.n_inputs]


def _frequency_jet(values: Tensor, directions: Tensor, count: int, order: int) -> Jet:
    octaves = torch.arange(2 * count, device=values.device) // 2
    rates = (directions[..., None] * (math.pi * octaves.to(values.dtype).exp2())).flatten(2)
    sines, cosines = values.unflatten(1, (values.shape[1] // 2, 2)).unbind(2)
    first = rates * torch.stack([cosines, -sines], 2).flatten(1)[:, None]
    return Jet(values, first, rates.square() * -values[:, None] if order == 2 else None)


def _grid_jet(part: Part, x: Tensor, directions: Tensor, params: Tensor, order: int) -> Tensor:
    """[row, the values and then each derivative, feature]. It interpolates input by input."""
    offsets, corners = find_corners(part, x, params)
    scales = constant([level.scale for level in part.levels], offsets)
    # The jet's parts are [direction, corner, feature, row, level].
    values = corners.permute(2, 3, 0, 1).contiguous()[None]
    jet = [values] + [values.new_zeros(1, values.shape[1], 1, 1, 1)] * order
    for d in reversed(range(part.n_inputs)):
        t, slope, bend = (
            offsets[..., d],
            directions[..., d].T[:, None, None, :, None] * scales,
            None,
        )
        if part.interpolation == Interpolation.SMOOTHSTEP:
            t, slope, bend = t * t * (3 - 2 * t), 6 * t * (1 - t) * slope, (6 - 12 * t) * slope**2
        halves = [each.chunk(2, 1) for each in jet]
        rises = [upper - lower for lower, upper in halves]
        jet = [lower + t * rises[i] for i, (lower, _) in enumerate(halves)]
        jet[1] = jet[1] + slope * rises[0]
        if order == 2:
            jet[2] = jet[2] + 2 * slope * rises[1]
            jet[2] = jet[2] if bend is None else jet[2] + bend * rises[0]
    parts = [jet[0]] + [each.expand_as(jet[1]) for each in jet[1:]]
    return torch.cat(parts)[:, 0].permute(2, 0, 3, 1).flatten(2)
