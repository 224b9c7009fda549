"""A linear layer that autocast leaves alone, in its derivatives of every order too.

To switch autocast off round a call is not enough: autograd runs the products of backward under the
autocast of whoever asks for the gradient.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn import functional

from .._torch_internals import is_forward_mode, is_transforming, needed_inputs, refuses_functions


def without_autocast(x: Tensor) -> AbstractContextManager[object]:
    """A module's precision is its own `dtype`, on every back end."""
    device = x.device.type
    # A compiled backward runs under another autocast than it was traced in.
    is_cast = device != "meta" and (
        torch.compiler.is_compiling() or torch.is_autocast_enabled(device)
    )
    return torch.autocast(device, enabled=False) if is_cast else nullcontext()


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    with without_autocast(x):
        return functional.linear(x, weight, bias)


def _differentiate(ctx: Any, dy: Tensor | None) -> tuple[Tensor | None, ...]:
    if dy is None:
        return None, None, None
    x, weight = ctx.saved_tensors
    is_traced = torch.compiler.is_compiling() or is_transforming()
    needs_dx, needs_dweight, needs_dbias = (
        ctx.needs_input_grad if is_traced else needed_inputs(ctx, 3)
    )
    return (
        linear(dy, weight.T) if needs_dx else None,
        linear(dy.T, x.T) if needs_dweight else None,
        dy.sum(0) if needs_dbias else None,
    )


class _Linear(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply(x, weight, bias)

    backward = staticmethod(_differentiate)  # type: ignore[assignment]


class _LinearOfEachMember(Function):
    """The slower form of Function that torch.func and forward mode need."""

    generate_vmap_rule = True
    forward = staticmethod(_multiply)
    backward = staticmethod(_differentiate)  # type: ignore[assignment]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:2])
        ctx.save_for_forward(*inputs[:2])

    @staticmethod
    def jvp(ctx: Any, dx: Tensor | None, dweight: Tensor | None, dbias: Tensor | None) -> Tensor:
        x, weight = ctx.saved_tensors
        if dx is None:
            return linear(x, torch.zeros_like(weight) if dweight is None else dweight, dbias)
        of_x = linear(dx, weight, dbias)
        return of_x if dweight is None else of_x + linear(x, dweight)


class _TransformedLinear(_LinearOfEachMember):
    """Under vmap, shared weights take one product, and get one gradient and not one a member."""

    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, dims: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        if dims[1:] != (None, None):
            return torch.vmap(_LinearOfEachMember.apply, dims)(x, weight, bias), 0
        x = x.movedim(dims[0], 0)
        return linear(x.flatten(0, 1), weight, bias).unflatten(0, x.shape[:2]), 0


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` of two matrices."""
    if x.dtype == torch.float64 or not torch.is_grad_enabled() or torch.jit.is_tracing():
        return _multiply(x, weight, bias)
    if not (is_transforming() or is_forward_mode()):
        return _Linear.apply(x, weight, bias)  # type: ignore[no-any-return]
    if refuses_functions():
        return _multiply(x, weight, bias)
    return _TransformedLinear.apply(x, weight, bias)  # type: ignore[no-any-return]
