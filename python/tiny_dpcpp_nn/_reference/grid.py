"""Hash, dense and tiled grids. Tensors are laid out [row, level, corner or input]."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from .._model.spec import Interpolation, Part

_PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737)
_UINT32 = 2**32 - 1


def _positions(grid: Part, x: Tensor) -> Tensor:
    """x * scale + 0.5, rounded once to the dtype of x, as a fused multiply-add does."""
    has_float64 = x.device.type in ("cpu", "cuda")
    wide = x.double() if has_float64 else x
    scales = torch.tensor([[lv.scale] for lv in grid.levels], dtype=wide.dtype, device=x.device)
    return torch.addcmul(torch.full_like(scales, 0.5), wide[:, None, :], scales).to(x.dtype)


def _entries(grid: Part, cells: Tensor) -> Tensor:
    """The index of each corner's entry. Bit d of a corner's number is its step along input d."""

    def constants(rows: list[list[int]]) -> Tensor:
        return torch.tensor(rows, dtype=torch.int64, device=cells.device)

    dims = range(grid.n_inputs)
    factors = constants(
        [
            [_PRIMES[d] if level.hashed else level.resolution**d % 2**32 for d in dims]
            for level in grid.levels
        ]
    )
    steps = constants([[0] if grid.interpolation == Interpolation.NEAREST else [0, 1]])
    terms = ((cells[..., None] + steps) * factors[..., None]).unbind(2)
    dense = hashed = terms[0]
    for term in terms[1:]:
        dense = (term[..., None] + dense[..., None, :]).flatten(2)
        hashed = (term[..., None] ^ hashed[..., None, :]).flatten(2)
    is_hashed = constants([[int(level.hashed)] for level in grid.levels]) != 0
    sizes = constants([[level.n_entries] for level in grid.levels])
    starts = constants([[level.first_entry] for level in grid.levels])
    return (torch.where(is_hashed, hashed, dense) & _UINT32) % sizes + starts


def _corner_weights(grid: Part, t: Tensor) -> Tensor:
    if grid.interpolation == Interpolation.SMOOTHSTEP:
        t = t * t * (3 - 2 * t)
    pairs = torch.stack([1 - t, t], -1).unbind(2)
    weights = pairs[0]
    for pair in pairs[1:]:
        weights = (pair[..., None] * weights[..., None, :]).flatten(2)
    return weights


def _features(part: Part, x: Tensor, params: Tensor) -> Tensor:
    positions = _positions(part, x)
    cells = positions.detach().floor()
    offsets = (positions - cells).to(params.dtype)
    entries = _entries(part, cells.long())
    corners = params.view(-1, part.count).index_select(0, entries.flatten())
    corners = corners.view(*entries.shape, part.count)
    if part.interpolation == Interpolation.NEAREST:
        weights = 1 + 0 * offsets[..., :1].nan_to_num()  # keeps the result in the graph of x
    else:
        weights = _corner_weights(part, offsets)
    return (weights[..., None] * corners).sum(2).flatten(1)


def grid(part: Part, x: Tensor, params: Tensor) -> Tensor:
    """Finds cells in the dtype of `x`, and interpolates in that of `params`."""
    if part.n_active_levels >= len(part.levels):
        return _features(part, x, params)
    # With no active level, an empty slice of the first keeps the result in the graph.
    levels = part.levels[: max(part.n_active_levels, 1)]
    active = _features(replace(part, levels=levels), x, params)
    active = active[:, : part.n_active_levels * part.count]
    return torch.nn.functional.pad(active, (0, part.n_outputs - active.shape[1]))
