"""The encodings that have no parameters, and the choice among all kinds."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._model.spec import EncodingSpec, Kind, Part
from .grid import constant, grid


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
    phases = constant([k % 4 / 4 for k in range(count)], x)
    ramp = _fraction(_fraction(_octaves(x, count, -1)) + phases) - 0.5
    return (4 * torch.where(ramp < 0, -ramp, ramp) - 1).flatten(1)


def _one_blob(x: Tensor, n_bins: int) -> Tensor:
    def integral(u: Tensor) -> Tensor:
        u = u.clamp(-1, 1)
        return u * (15 / 16 + u * u * (-5 / 8 + u * u * (3 / 16)))

    edges = constant(list(range(n_bins + 1)), x) - x[..., None] * n_bins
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


def own_inputs(part: Part, x: Tensor) -> Tensor:
    """The part's inputs, brought near 0 while they still have the precision of x."""
    if part.axes:
        return torch.stack([(x[:, axis.input] - axis.low) * axis.factor for axis in part.axes], 1)
    x = x[:, part.first_input : part.first_input + part.n_inputs]
    if part.is_periodic:
        return x - 2 * (x.detach() / 2).round()
    return x * part.scale + part.offset if part.kind == Kind.IDENTITY else x


def coordinates(spec: EncodingSpec, x: Tensor) -> Tensor:
    """The float32 inputs with which `spec.on_coordinates()` gives what `spec` does with x."""
    return torch.cat([own_inputs(part, x) for part in spec.leaves()], 1).float()


def encode(part: Part, x: Tensor, params: Tensor) -> Tensor:
    """Takes all of the model's inputs, and computes in the dtype of `params`."""
    # Float32 inputs stay so in a grid even for float64 sums: it then finds the kernels' cells.
    x = x.to(torch.promote_types(x.dtype, torch.float32 if part.levels else params.dtype))
    x = own_inputs(part, x)
    x = x if part.levels and x.dtype == torch.float32 else x.to(params.dtype)
    match part.kind:  # mypy refuses a missing case
        case Kind.CONSTANT:
            return constant(part.offset, x).repeat(x.shape[0], part.count)
        case Kind.IDENTITY:
            return x
        case Kind.FREQUENCY:
            return _frequency(x, part.count)
        case Kind.TRIANGLE_WAVE:
            return _triangle_wave(x, part.count)
        case Kind.ONE_BLOB:
            return _one_blob(x, part.count)
        case Kind.SPHERICAL_HARMONICS:
            return _spherical_harmonics(x, part.count)
        case Kind.GRID:
            return grid(part, x, params)
