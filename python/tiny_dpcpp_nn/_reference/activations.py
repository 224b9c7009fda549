"""Each activation with its first two derivatives, in as few of torch's kernels as it can have.

The derivatives read one *kept* tensor: the result where that tells the slope, else the argument.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from .._model.spec import Activation, Nonlinearity

LEAKY_SLOPE = 0.01
_SHARPNESS = 10  # of Squareplus
_aten = torch.ops.aten


class _Formulas(NamedTuple):
    """k is the activation's beta or omega."""

    value: Callable[[Tensor, float], Tensor]  # of (z, k)
    times_slope: Callable[[Tensor, Tensor, float], Tensor]  # g f', of (g, kept, k)
    # g f'' as a tensor and a factor, of (g, g f', kept, k). None stands for 0.
    times_curvature: Callable[[Tensor, Tensor, Tensor, float], tuple[Tensor, float]] | None = None
    in_place: Callable[[Tensor], Tensor] | None = None  # for those that keep the result


def _widened(z: Tensor) -> Tensor:
    """A square may overflow float16."""
    return z.to(torch.promote_types(z.dtype, torch.float32))


def _squareplus(z: Tensor, _: float) -> Tensor:
    sharp = _widened(z) * _SHARPNESS
    return ((sharp + torch.sqrt(sharp * sharp + 4)) / (2 * _SHARPNESS)).to(z.dtype)


def _squareplus_curvature(g: Tensor, _: Tensor, z: Tensor, k: float) -> tuple[Tensor, float]:
    bend = 4 / _SHARPNESS**2
    return (g * (bend / 2 * (_widened(z).square() + bend).rsqrt() ** 3)).to(g.dtype), 1


def _silu_slope(g: Tensor, z: Tensor, _: float) -> Tensor:
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or z.dtype == torch.float64:
        s = z.sigmoid()  # torch's kernel has no derivative of its own
        return g * (s * (1 + z * (1 - s)))
    return _aten.silu_backward.default(g, z)  # type: ignore[no-any-return]


def _silu_curvature(g: Tensor, _: Tensor, z: Tensor, k: float) -> tuple[Tensor, float]:
    s = _widened(z).sigmoid()
    return (g * (s * (1 - s) * (2 + z * (1 - 2 * s)))).to(g.dtype), 1


def _gelu_curvature(g: Tensor, _: Tensor, z: Tensor, k: float) -> tuple[Tensor, float]:
    square = _widened(z).square()
    return (g * ((-square / 2).exp() * (2 - square))).to(g.dtype), 1 / math.sqrt(2 * math.pi)


_FORMULAS = {
    Activation.NONE: _Formulas(lambda z, _: z, lambda g, y, _: g, in_place=lambda z: z),
    Activation.RELU: _Formulas(
        lambda z, _: z.relu(),
        lambda g, y, _: _aten.threshold_backward.default(g, y, 0),
        in_place=Tensor.relu_,
    ),
    Activation.LEAKY_RELU: _Formulas(
        lambda z, _: functional.leaky_relu(z, LEAKY_SLOPE),
        lambda g, y, _: _aten.leaky_relu_backward.default(g, y, LEAKY_SLOPE, True),
        in_place=lambda z: functional.leaky_relu_(z, LEAKY_SLOPE),
    ),
    Activation.EXPONENTIAL: _Formulas(
        lambda z, _: z.exp(), lambda g, y, _: g * y, lambda g, gf, y, _: (gf, 1), Tensor.exp_
    ),
    Activation.SIGMOID: _Formulas(
        lambda z, _: z.sigmoid(),
        lambda g, y, _: _aten.sigmoid_backward.default(g, y),
        lambda g, gf, y, _: (gf * (0.5 - y), 2),
        Tensor.sigmoid_,
    ),
    Activation.TANH: _Formulas(
        lambda z, _: z.tanh(),
        lambda g, y, _: _aten.tanh_backward.default(g, y),
        lambda g, gf, y, _: (gf * y, -2),
        Tensor.tanh_,
    ),
    Activation.ELU: _Formulas(
        lambda z, _: functional.elu(z),
        lambda g, y, _: _aten.elu_backward.default(g, 1, 1, 1, True, y),
        lambda g, gf, y, _: (gf * (y < 0), 1),
        functional.elu_,
    ),
    Activation.SINE: _Formulas(  # whose argument has been multiplied by omega
        lambda z, _: z.sin(),
        lambda g, z, k: g * z.cos() if k == 1 else g.new_zeros(()).addcmul(g, z.cos(), value=k),
        lambda g, gf, z, k: (g * z.sin(), -k * k),
    ),
    Activation.SOFTPLUS: _Formulas(
        lambda z, k: functional.softplus(z, k),
        lambda g, z, k: _aten.softplus_backward.default(g, z, k, 20),
        lambda g, gf, z, k: (_aten.softplus_backward.default(gf, z, -k, 20), k),
    ),
    Activation.SQUAREPLUS: _Formulas(
        _squareplus,
        lambda g, z, _: g * (1 + (_SHARPNESS / 2 * z).atan().sin()) / 2,
        _squareplus_curvature,
    ),
    Activation.SILU: _Formulas(lambda z, _: functional.silu(z), _silu_slope, _silu_curvature),
    Activation.GELU: _Formulas(
        lambda z, _: functional.gelu(z),
        lambda g, z, _: _aten.gelu_backward.default(g, z),
        _gelu_curvature,
    ),
}


def activate_and_keep(
    nonlinearity: Nonlinearity, z: Tensor, may_overwrite: bool = False
) -> tuple[Tensor, Tensor]:
    """The result, and what the derivatives below read."""
    formulas, k = _FORMULAS[nonlinearity.kind], nonlinearity.factor or 1
    if formulas.in_place:
        y = formulas.in_place(z) if may_overwrite else formulas.value(z, k)
        return y, y
    if nonlinearity.kind == Activation.SINE and k != 1:
        z = z.mul_(k) if may_overwrite else z * k
    return formulas.value(z, k), z


def activate(nonlinearity: Nonlinearity, z: Tensor) -> Tensor:
    return activate_and_keep(nonlinearity, z)[0]


def times_slope(nonlinearity: Nonlinearity, kept: Tensor, g: Tensor) -> Tensor:
    return _FORMULAS[nonlinearity.kind].times_slope(g, kept, nonlinearity.factor or 1)


def add_curvature(
    nonlinearity: Nonlinearity,
    kept: Tensor,
    tangent: Tensor,
    g: Tensor,
    g_times_slope: Tensor,
    total: Tensor | None,
) -> Tensor | None:
    """total + f'' * tangent * g, in which None stands for 0."""
    formula = _FORMULAS[nonlinearity.kind].times_curvature
    if formula is None:
        return total
    term, factor = formula(g, g_times_slope, kept, nonlinearity.factor or 1)
    return (term.new_zeros(()) if total is None else total).addcmul(term, tangent, value=factor)
