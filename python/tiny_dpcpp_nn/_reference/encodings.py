"""The encodings that have no parameters, and the choice among all kinds."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._model.spec import Kind, Part
from .grid import grid


def _octaves(x: Tensor, count: int, first: int) -> Tensor:
    """[row, input, k]: x times 2^(first + k), which is exact."""
    return torch.stack([x * 2.0 ** (first + k) for k in range(count)], -1)


def _fraction(x: Tensor) -> Tensor:
    return x - x.detach().floor()


def _frequency(x: Tensor, count: int) -> Tensor:
    # Dropping whole turns before the multiplication by pi keeps high frequencies accurate.
    turns = _octaves(x, count, -1)
    angles = (turns - turns.detach().round()) * (2 * math.pi)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


def _triangle_wave(x: Tensor, count: int) -> Tensor:
    phases = (torch.arange(count, device=x.device) % 4).to(x.dtype) / 4
    ramp = _fraction(_fraction(_octaves(x, count, -1)) + phases) - 0.5
    return (4 * torch.where(ramp < 0, -ramp, ramp) - 1).flatten(1)


def _one_blob(x: Tensor, n_bins: int) -> Tensor:
    def integral(u: Tensor) -> Tensor:
        u = u.clamp(-1, 1)
        return u * (15 / 16 + u * u * (-5 / 8 + u * u * (3 / 16)))

    edges = torch.arange(n_bins + 1, dtype=x.dtype, device=x.device) - x[..., None] * n_bins
    below = integral(edges - n_bins) + integral(edges) + integral(edges + n_bins)
    return (below[..., 1:] - below[..., :-1]).flatten(1)


def _spherical_harmonics(inputs: Tensor, degree: int) -> Tensor:
    x, y, z = (2 * inputs - 1).unbind(1)
    zero = z.nan_to_num() * 0  # keeps degree 1, a constant, in the graph of the inputs
    real, imaginary = zero + 1, zero  # of (x + iy)^m
    columns = [zero] * degree**2
    diagonal = 1 / math.sqrt(4 * math.pi)
    for m in range(degree):
        # The normalised Legendre functions of order m, without their factor (1 - z^2)^(m/2).
        previous, current = zero, zero + diagonal * (math.sqrt(2) if m else 1)
        for band in range(m, degree):
            columns[band * band + band - m] = current * imaginary
            columns[band * band + band + m] = current * real
            up = math.sqrt((4 * (band + 1) ** 2 - 1) / ((band + 1) ** 2 - m * m))
            down = math.sqrt((band * band - m * m) / abs(4 * band * band - 1))
            previous, current = current, up * (z * current - down * previous)
        real, imaginary = real * x - imaginary * y, real * y + imaginary * x
        diagonal *= -math.sqrt((2 * m + 3) / (2 * m + 2))
    return torch.stack(columns, 1)


def _coordinates(part: Part, x: Tensor) -> Tensor:
    if not part.axes:
        return x[:, part.first_input : part.first_input + part.n_inputs]
    return torch.stack([(x[:, axis.input] - axis.low) * axis.factor for axis in part.axes], 1)


def encode(part: Part, x: Tensor, params: Tensor) -> Tensor:
    """Takes all of the model's inputs, and computes in the dtype of `params`."""
    coordinates = _coordinates(part, x)
    x = coordinates.to(params.dtype)
    match part.kind:  # mypy refuses a missing case
        case Kind.CONSTANT:
            return x.new_full((x.shape[0], part.count), part.offset)
        case Kind.IDENTITY:
            return x * part.scale + part.offset
        case Kind.FREQUENCY:
            return _frequency(x, part.count)
        case Kind.TRIANGLE_WAVE:
            return _triangle_wave(x, part.count)
        case Kind.ONE_BLOB:
            return _one_blob(x, part.count)
        case Kind.SPHERICAL_HARMONICS:
            return _spherical_harmonics(x, part.count)
        case Kind.GRID:
            return grid(part, coordinates, params)
