"""Each activation and its derivatives, in as few of torch's kernels as it can have."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..._model.spec import Activation, Nonlinearity
from ..._reference.expansions import curvature
from ..._reference.network import LEAKY_SLOPE, SQUAREPLUS_SHARPNESS, activate

_aten = torch.ops.aten

# These overwrite the sums, since their results tell their slopes.
IN_PLACE: dict[Activation, Callable[[Tensor], Tensor]] = {
    Activation.NONE: lambda sums: sums,
    Activation.RELU: Tensor.relu_,
    Activation.LEAKY_RELU: lambda sums: torch.nn.functional.leaky_relu_(sums, LEAKY_SLOPE),
    Activation.EXPONENTIAL: Tensor.exp_,
    Activation.SIGMOID: Tensor.sigmoid_,
    Activation.TANH: Tensor.tanh_,
    Activation.ELU: torch.nn.functional.elu_,
}

_THROUGH: dict[Activation, Callable[[Tensor, Tensor, float], Tensor]] = {
    Activation.NONE: lambda g, left, _: g,
    Activation.RELU: lambda g, left, _: _aten.threshold_backward.default(g, left, 0),
    Activation.LEAKY_RELU: lambda g, left, _: _aten.leaky_relu_backward(g, left, LEAKY_SLOPE, True),
    Activation.SILU: lambda g, left, _: _aten.silu_backward.default(g, left),
    Activation.EXPONENTIAL: lambda g, left, _: g * left,
    Activation.SINE: lambda g, left, omega: (
        g * left.cos() if omega == 1 else torch.addcmul(g.new_zeros(()), g, left.cos(), value=omega)
    ),
    Activation.SIGMOID: lambda g, left, _: _aten.sigmoid_backward.default(g, left),
    Activation.TANH: lambda g, left, _: _aten.tanh_backward.default(g, left),
    Activation.SOFTPLUS: lambda g, left, beta: _aten.softplus_backward.default(g, left, beta, 20),
    Activation.SQUAREPLUS: lambda g, left, _: (
        g * (1 + (SQUAREPLUS_SHARPNESS / 2 * left).atan().sin()) / 2
    ),
    Activation.GELU: lambda g, left, _: _aten.gelu_backward.default(g, left),
    Activation.ELU: lambda g, left, _: _aten.elu_backward.default(g, 1, 1, 1, True, left),
}


def activated(nonlinearity: Nonlinearity, sums: Tensor, out: Tensor | None) -> Tensor:
    """Leaves in `sums` what `through` reads. Those not `IN_PLACE` write to `out`, if given."""
    kind, factor = nonlinearity
    if kind in IN_PLACE:
        return IN_PLACE[kind](sums)
    if kind == Activation.SINE:
        return torch.sin(sums if factor == 1 else sums.mul_(factor or 1), out=out)
    if out is None:
        return activate(nonlinearity, sums)
    if kind == Activation.SOFTPLUS:
        _aten.softplus.out(sums, factor, out=out)
    elif kind == Activation.SQUAREPLUS:
        out.copy_(activate(nonlinearity, sums))
    else:
        (_aten.silu if kind == Activation.SILU else _aten.gelu).out(sums, out=out)
    return out


def through(nonlinearity: Nonlinearity, left: Tensor, gradient: Tensor) -> Tensor:
    """The gradient before an activation, from the one after it and what it left in the sums."""
    return _THROUGH[nonlinearity.kind](gradient, left, nonlinearity.factor or 1)


def add_curvature(
    nonlinearity: Nonlinearity,
    left: Tensor,
    tangent: Tensor,
    after: Tensor,
    before: Tensor,
    total: Tensor | None,
) -> Tensor | None:
    """total + f'' * tangent * after, in which None is 0. `before` is f' * after."""
    kind, factor = nonlinearity.kind, nonlinearity.factor or 1
    match kind:
        case Activation.NONE | Activation.RELU | Activation.LEAKY_RELU:
            return total
        case Activation.EXPONENTIAL:
            term = before
        case Activation.SIGMOID:
            term, factor = before * (0.5 - left), 2
        case Activation.TANH:
            term, factor = before * left, -2
        case Activation.ELU:
            term = before * (left < 0)
        case Activation.SOFTPLUS:
            term = _aten.softplus_backward.default(before, left, -factor, 20)
        case Activation.SINE:
            term, factor = after * left.sin(), -(factor**2)
        case _:  # in float32, since the square of a sum may overflow
            term = torch.mul(after, curvature(kind, left.float()), out=torch.empty_like(after))
    return torch.addcmul(
        term.new_zeros(()) if total is None else total, term, tangent, value=factor
    )
