"""Hash, dense and tiled grids. Tensors are laid out [row, level, corner or input].

This code is exported too, so its indices are int32 that wrap round as the kernels' uint32 do:
OpenVINO has no 64-bit integers.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from .._model.spec import GridLevel, Interpolation, Part

_PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737)


def constant(values: Any, like: Tensor) -> Tensor:
    """With the dtype and the device of `like`, wherever a traced module is moved later."""
    device = "cpu" if torch.jit.is_tracing() else like.device
    return torch.tensor(values, dtype=like.dtype, device=device).type_as(like)


def _int32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Two terms of 12 bits each, so that their products are exact in float32."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def _positions(grid: Part, x: Tensor) -> Tensor:
    """x * scale + 0.5, rounded once to the dtype of x, as a fused multiply-add does."""
    x, scales = x[:, None, :], constant([[level.scale] for level in grid.levels], x)
    if x.dtype == torch.float32 and (torch.compiler.is_exporting() or torch.jit.is_tracing()):
        # The result may run where there is no float64. Dekker's product finds what was rounded off.
        product, (a, b), (c, d) = x * scales, _halves(x.detach()), _halves(scales)
        return product + (a * c - product.detach() + a * d + b * c + b * d + 0.5)
    wide = scales.double() if x.device.type in ("cpu", "cuda") else scales
    return torch.addcmul(torch.full_like(wide, 0.5), x.to(wide.dtype), wide).to(x.dtype)


def _remainders(indices: Tensor, sizes: list[int]) -> Tensor:
    """Each level's indices, read as uint32, modulo its size."""
    masks = [[n - 1 if n & (n - 1) == 0 else -1] for n in sizes]
    indices = indices & constant(masks, indices)
    if [-1] not in masks:
        return indices
    # OpenVINO takes a remainder in float32. Here only the quotient is, and it is corrected once.
    estimate = indices.float() + (indices < 0).float() * 2.0**32
    divisors = constant([[n] for n in sizes], estimate)
    multiples = constant([[_int32(n)] for n in sizes], indices)
    indices = indices - (estimate / divisors).round().int() * multiples
    indices = indices - (indices.float() / divisors).round().int() * multiples
    return indices + (indices < 0).int() * multiples


def _entries_in(levels: list[GridLevel], corners: Tensor) -> Tensor:
    """For levels that are all hashed or all not. `corners` is [row, level, input, step]."""
    is_hashed, inputs = levels[0].hashed, range(corners.shape[2])
    factors = [
        [[_int32(_PRIMES[d] if is_hashed else level.resolution**d)] for d in inputs]
        for level in levels
    ]
    indices, *terms = (corners * constant(factors, corners)).unbind(2)
    for term in terms:
        a, b = term[..., None], indices[..., None, :]
        indices = (a ^ b if is_hashed else a + b).flatten(2)
    return _remainders(indices, [level.n_entries for level in levels])


def _entries(grid: Part, cells: Tensor) -> Tensor:
    """The index of each corner's entry. Bit d of a corner's number is its step along input d."""
    steps = [0] if grid.interpolation == Interpolation.NEAREST else [0, 1]
    runs = [list(run) for _, run in groupby(grid.levels, key=lambda level: level.hashed)]
    corners = (cells[..., None] + constant(steps, cells)).split([len(run) for run in runs], 1)
    entries = torch.cat([_entries_in(run, corners[i]) for i, run in enumerate(runs)], 1).long()
    return entries + constant([[level.first_entry] for level in grid.levels], entries)


def _corner_weights(grid: Part, t: Tensor) -> Tensor:
    if grid.interpolation == Interpolation.SMOOTHSTEP:
        t = t * t * (3 - 2 * t)
    pairs = torch.stack([1 - t, t], -1).unbind(2)
    weights = pairs[0]
    for pair in pairs[1:]:
        weights = (pair[..., None] * weights[..., None, :]).flatten(2)
    return weights


def find_corners(part: Part, x: Tensor, params: Tensor) -> tuple[Tensor, Tensor]:
    """The offsets in each level's cell, and the features of its corners."""
    positions = _positions(part, x)
    cells = positions.detach().floor()
    offsets = (positions - cells).to(params.dtype)
    entries = _entries(part, cells.long().int())
    corners = params.view(-1, part.count).index_select(0, entries.flatten())
    return offsets, corners.view(*entries.shape, part.count)


def _features(part: Part, x: Tensor, params: Tensor) -> Tensor:
    offsets, corners = find_corners(part, x, params)
    if part.interpolation == Interpolation.NEAREST:
        weights = 1 + 0 * offsets[..., :1].nan_to_num()  # keeps the result in the graph of x
    else:
        weights = _corner_weights(part, offsets)
    return (weights[..., None] * corners).sum(2).flatten(1)


def on_active_levels(part: Part, features: Callable[[Part], Tensor]) -> Tensor:
    """Calls `features` for a grid of the active levels, and fills its last dimension with 0."""
    if part.n_active_levels >= len(part.levels):
        return features(part)
    # With no active level, an empty slice of the first keeps the result in the graph.
    levels = part.levels[: max(part.n_active_levels, 1)]
    active = features(replace(part, levels=levels))[..., : part.n_active_levels * part.count]
    return torch.nn.functional.pad(active, (0, part.n_outputs - active.shape[-1]))


def grid(part: Part, x: Tensor, params: Tensor) -> Tensor:
    """Finds cells in the dtype of `x`, and interpolates in that of `params`."""
    return on_active_levels(part, lambda active: _features(active, x, params))
