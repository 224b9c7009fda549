"""Makes an executor differentiable to any order.

Eager calls on plain tensors go straight to it, since small batches are bound by the host.
All others go through the operators. Both routes share the backward rules below.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import BackwardCFunction

from .._backends.expander import Expander
from .._reference.derivatives import Tensors, composed_backward, vjp
from .._torch_internals import (
    is_eager,
    is_forward_mode,
    is_plain_call,
    is_recorded,
    is_transforming,
    needed_inputs,
    refuses_functions,
)
from . import operators
from .expansion import expander_of, is_plain, third_order_gradients
from .pairing import Pair, Term
from .registry import Callee, find


def _needs_reference() -> bool:
    """Whether a transform is active that takes neither an autograd Function nor the operators."""
    return is_forward_mode() or refuses_functions()


def _gradients(
    callee: Callee,
    x: Tensor,
    params: Tensor,
    dy: Tensor,
    v: Tensor | None,
    features: Tensor | None,
    wanted: Sequence[bool],
) -> Tensors:
    """`Executor.backward`, by a route that is itself differentiable where it has to be."""
    executor = callee.executor
    if _needs_reference():
        return composed_backward(executor.reference, x, params, dy, v, wanted)
    if not is_eager(x, params, dy, v):
        call = _TransformedBackward.apply if is_transforming() else operators.backward
        rows = None if features is None or features.dim() == 1 else features  # vmap needs rows
        results = call(x, params, dy, v, rows, callee.key, *wanted)
        return [result if want else None for result, want in zip(results, wanted, strict=True)]
    arguments = (x, params, dy, v, features)
    if torch.is_grad_enabled():
        return _EagerBackward.apply(*arguments, callee, *wanted)  # type: ignore[no-any-return]
    return executor.backward(*arguments, wanted, None, callee.loss_scale)


def _save_forward(ctx: Any, inputs: Any, output: Any) -> None:
    x, params, key, _ = inputs
    ctx.callee = find(key)
    features = output[1]
    ctx.mark_non_differentiable(features)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, params, features if features.dim() == 2 else None)


def _differentiate_forward(ctx: Any, dy: Tensor | None, _: object = None) -> Any:
    if dy is None:
        return None, None, None, None
    x, params, features = ctx.saved_tensors
    dx, dparams, _ = _gradients(
        ctx.callee, x, params, dy, None, features, (*needed_inputs(ctx, 2), False)
    )
    return dx, dparams, None, None


def _save_backward(ctx: Any, inputs: Any, output: Any) -> None:
    callee, *ctx.wanted = inputs[5:]
    ctx.callee = find(callee) if isinstance(callee, str) else callee
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:5])


def _last_expander(ctx: Any, *tensors: Tensor | None) -> Expander | None:
    """Its kernels serve a pass that nothing will differentiate again."""
    is_last = not torch.is_grad_enabled() and is_plain(*ctx.saved_tensors, *tensors)
    return expander_of(ctx.callee.executor) if is_last else None


def _third_order(ctx: Any, expander: Expander, w: Any, dddy: Tensor | None) -> Tensors:
    """The backward of a second-order call, whose dx and ddy have the gradients w and dddy."""
    x, params, dy, v, features = ctx.saved_tensors
    executor, wanted = ctx.callee.executor, needed_inputs(ctx, 4)
    found = third_order_gradients(executor.spec, expander, (x, params, dy, v), w, dddy, wanted[:3])
    if not wanted[3]:
        return *found, None
    # The second derivative is symmetric in v and w.
    return *found, executor.backward(x, params, dy, w, features, (True, False, False), dddy)[0]


def _differentiate_backward(ctx: Any, *upstream: Tensor | None) -> Any:
    x, params, dy, v, features = ctx.saved_tensors
    cotangents = [c if want else None for c, want in zip(upstream, ctx.wanted, strict=True)]
    given = [cotangent is not None for cotangent in cotangents]
    if v is None and given == [True, False, False]:
        found: Tensors = [
            *_gradients(ctx.callee, x, params, dy, cotangents[0], features, needed_inputs(ctx, 3)),
            None,
        ]
    elif (
        v is not None
        and given[:2] == [True, False]
        and (expander := _last_expander(ctx, *cotangents))
    ):
        found = _third_order(ctx, expander, cotangents[0], cotangents[2])
    else:
        reference = ctx.callee.executor.reference
        found = vjp(
            lambda x, params, dy, v: composed_backward(reference, x, params, dy, v, given),
            (x, params, dy, v),
            cotangents,
            needed_inputs(ctx, 4),
        )
    return *found, None, None, None, None, None


def _is_shared(ctx: Any) -> bool:
    if ctx.pair is None or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    # Compiled autograd passes a stand-in, and expects each node to return its own gradients.
    return isinstance(ctx, BackwardCFunction)


def _shared_gradients(ctx: Any, own: list[Term]) -> Tensors:
    """The gradients to x and the parameters that fall to this node of a pair."""
    terms: list[Term] = sorted(ctx.pair.share(own), key=lambda term: term.v is None)
    if not terms:
        return None, None
    executor, wanted = ctx.callee.executor, (*needed_inputs(ctx, 2), False)
    are_plain = all(is_plain_call(*term) for term in terms)
    if len(terms) == 2 and are_plain:
        return executor.backward(*terms[0], wanted, terms[1].dy, ctx.callee.loss_scale)[:2]
    found: Any = [_gradients(ctx.callee, *term, wanted) for term in terms]
    return [reduce(add, [each[i] for each in found]) if wanted[i] else None for i in range(2)]


class _EagerForward(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, params: Tensor, callee: Callee) -> Tensor:
        y, features = callee.executor.forward(x, params, True)
        ctx.callee, ctx.pair = callee, None
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, params, features)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        if (
            ctx.pair is None
            and dy is not None
            and not torch.is_grad_enabled()
            and is_plain_call(dy)
        ):
            # What the general way below comes to in an ordinary step, in a third of its time.
            x, params, features = ctx.saved_tensors
            wanted, callee = ctx.needs_input_grad, ctx.callee
            if wanted[0] and wanted[1]:
                wanted = needed_inputs(ctx, 3)
            return callee.executor.backward(
                x, params, dy, None, features, wanted, None, callee.loss_scale
            )
        if _is_shared(ctx):
            own = []
            if dy is not None:
                x, params, features = ctx.saved_tensors
                own = [Term(x, params, dy, None, features)]
            return *_shared_gradients(ctx, own), None
        dx, dparams, *_ = _differentiate_forward(ctx, dy)
        if dx is not None and dparams is None and ctx.pair is None:
            Pair.join(ctx, dx.grad_fn)
        return dx, dparams, None


# Function.apply first looks for torch.func's wrappers, which `is_plain_call` has ruled out.
_apply_eager_forward = super(Function, _EagerForward).apply  # type: ignore[misc]


class _EagerBackward(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        _save_backward(ctx, inputs, None)
        ctx.pair = None
        *tensors, callee = inputs[:6]
        return callee.executor.backward(*tensors, ctx.wanted, None, callee.loss_scale)

    @staticmethod
    def backward(ctx: Any, v: Tensor | None, *others: Tensor | None) -> Any:
        if not _is_shared(ctx):
            return _differentiate_backward(ctx, v, *others)
        x, params, dy, _, features = ctx.saved_tensors
        own = [] if v is None else [Term(x, params, dy, v, features)]
        return *_shared_gradients(ctx, own), *[None] * 7


class _TransformedForward(Function):
    """torch.func takes only a Function of this form, and not an operator's own autograd rule."""

    generate_vmap_rule = True
    forward = staticmethod(lambda *inputs: operators.forward(*inputs))
    setup_context = staticmethod(_save_forward)
    backward = staticmethod(_differentiate_forward)  # type: ignore[assignment]


class _TransformedBackward(Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda *inputs: operators.backward(*inputs))
    setup_context = staticmethod(_save_backward)
    backward = staticmethod(_differentiate_backward)


torch.library.register_autograd(
    operators.forward, _differentiate_forward, setup_context=_save_forward, lib=operators.library
)
torch.library.register_autograd(
    operators.backward, _differentiate_backward, setup_context=_save_backward, lib=operators.library
)


class ExecutorStage:
    """An executor, as a stage."""

    def __init__(self, callee: Callee) -> None:
        self.callee, self.key = callee, callee.key
        self.executor = executor = callee.executor
        self.input_dtype, self.output_dtype = executor.input_dtype, executor.output_dtype
        self.reference = executor.reference

    def __call__(self, x: Tensor, params: Tensor) -> Any:
        if x.dtype != torch.float32 and x.dtype != self.input_dtype:
            x = x.float()
        if params.dtype != torch.float32:
            params = params.float()
        is_training = torch.is_grad_enabled() and (params.requires_grad or x.requires_grad)
        if not torch.compiler.is_compiling() and is_plain_call(x, params):
            if is_training:
                return _apply_eager_forward(x, params, self.callee)
            return self.executor.forward(x, params, False)[0]
        if _needs_reference():
            return self.reference(x, params).to(self.output_dtype)
        if torch.compiler.is_compiling():
            return operators.forward(x, params, self.key, is_training)[0]
        if is_recorded():
            self.callee.keep()
        # A tensor under vmap hides requires_grad, and a trace must serve both grad modes.
        keep_features = torch.is_grad_enabled() or torch.jit.is_tracing()
        call = _TransformedForward.apply if is_transforming() else operators.forward
        return call(x, params, self.key, keep_features)[0]
