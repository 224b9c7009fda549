"""Makes an executor differentiable to any order. Every route shares these backward rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function
from torch.autograd.function import BackwardCFunction

from .._backends.executor import NOTHING_SAVED, Executor, Saved
from .._backends.route import Route, route
from .._reference.derivatives import Tensors, composed_backward, vjp
from .._torch_internals import is_recorded, needed_inputs
from . import operators
from .jets import jet_kernels_of, third_order_gradients
from .pairing import Pair, Term
from .registry import find, keep

_DX = (True, False, False)


def _gradients(executor: Executor, term: Term, wanted: Sequence[bool]) -> Tensors:
    """`Executor.backward`, by a route that is itself differentiable where it has to be."""
    x, params, dy, v, saved = term
    way = route(x, params, dy, v)
    if way is Route.KERNEL:
        if torch.is_grad_enabled():
            return _EagerBackward.apply(*term, executor, wanted)  # type: ignore[no-any-return]
        return executor.backward(*term, wanted)
    if way is Route.REFERENCE:
        return composed_backward(executor.reference, x, params, dy, v, wanted)
    call = _TransformedBackward.apply if way is Route.TRANSFORM else operators.backward
    results = call(x, params, dy, v, saved.features, executor.key, *wanted)
    return [result if want else None for result, want in zip(results, wanted, strict=True)]


def _for_all_inputs(ctx: Any, gradients: Tensors) -> tuple[Tensor | None, ...]:
    """A node's gradients are those of its first inputs. The others have none."""
    return *gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients))


def _forward_term(ctx: Any, dy: Tensor) -> Term:
    x, params, features, *private = ctx.saved_tensors
    return Term(x, params, dy, None, Saved(features, private))


def _differentiate_forward(ctx: Any, dy: Tensor | None, _: object = None) -> Any:
    if dy is None:
        return _for_all_inputs(ctx, ())
    wanted = (*needed_inputs(ctx, 2), False)
    return _for_all_inputs(ctx, _gradients(ctx.executor, _forward_term(ctx, dy), wanted)[:2])


def _save_backward(ctx: Any, executor: Executor, term: Term, wanted: Sequence[bool]) -> None:
    ctx.executor, ctx.wanted = executor, wanted
    ctx.set_materialize_grads(False)
    x, params, dy, v, saved = term
    ctx.save_for_backward(x, params, dy, v, saved.features, *saved.private)


def _backward_term(ctx: Any) -> Term:
    x, params, dy, v, features, *private = ctx.saved_tensors
    return Term(x, params, dy, v, Saved(features, private))


def _third_order(
    executor: Executor, term: Term, w: Tensor, dddy: Tensor | None, wanted: Sequence[bool]
) -> Tensors | None:
    """The backward of a second-order call, whose dx and ddy have the gradients w and dddy.

    Its kernels serve only a pass that nothing will differentiate again.
    """
    x, params, dy, v, saved = term
    if torch.is_grad_enabled() or route(x, params, dy, v, w, dddy) is not Route.KERNEL:
        return None
    if v is None or not (kernels := jet_kernels_of(executor)):
        return None
    found = third_order_gradients(executor.spec, kernels, (x, params, dy, v), w, dddy, wanted[:3])
    # The second derivative is symmetric in v and w.
    return *found, executor.backward(x, params, dy, w, saved, _DX, dddy)[0] if wanted[3] else None


def _differentiate_backward(ctx: Any, *upstream: Tensor | None) -> Any:
    """The gradients to x, params, dy and v, from those of the results dx, dparams and ddy."""
    executor, term, needed = ctx.executor, _backward_term(ctx), needed_inputs(ctx, 4)
    cotangents = [c if want else None for c, want in zip(upstream, ctx.wanted, strict=True)]
    of_dx, of_dparams, of_ddy = cotangents
    found: Tensors | None = None
    if of_dparams is None and of_dx is not None:
        if term.v is None:
            found = _gradients(executor, term._replace(v=of_dx), needed[:3])
        else:
            found = _third_order(executor, term, of_dx, of_ddy, needed)
    elif of_dparams is None and of_ddy is not None:  # ddy is J v, whatever dy is
        term, wanted = term._replace(dy=of_ddy), (*needed[:2], False)
        dv = _gradients(executor, term._replace(v=None), _DX)[0] if needed[3] else None
        found = *(_gradients(executor, term, wanted) if any(wanted) else (None,) * 3), dv
    if found is None:
        given = [cotangent is not None for cotangent in cotangents]
        found = vjp(
            lambda x, params, dy, v: composed_backward(executor.reference, x, params, dy, v, given),
            (term.x, term.params, term.dy, term.v),
            cotangents,
            needed,
        )
    return _for_all_inputs(ctx, found)


def _is_shared(ctx: Any) -> bool:
    if ctx.pair is None or torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    # Compiled autograd passes a stand-in, and expects each node to return its own gradients.
    return isinstance(ctx, BackwardCFunction)


def _shared_gradients(ctx: Any, own: list[Term]) -> Any:
    """The gradients to x and the parameters that fall to this node of a pair."""
    terms: list[Term] = sorted(ctx.pair.share(own), key=lambda term: term.v is None)
    if not terms:
        return _for_all_inputs(ctx, ())
    wanted = (*needed_inputs(ctx, 2), False)
    if len(terms) == 2 and all(route(t.x, t.params, t.dy, t.v) is Route.KERNEL for t in terms):
        second_order, first_order = terms
        return _for_all_inputs(ctx, ctx.executor.backward(*second_order, wanted, first_order.dy))
    found: Any = [_gradients(ctx.executor, term, wanted) for term in terms]
    sums = [reduce(add, [each[i] for each in found]) if wanted[i] else None for i in range(2)]
    return _for_all_inputs(ctx, sums)


class _EagerForward(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, params: Tensor, executor: Executor) -> Tensor:
        y, saved = executor.forward(x, params, True)
        ctx.executor, ctx.pair = executor, None
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, params, saved.features, *saved.private)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None) -> Any:
        is_last = ctx.pair is None and not torch.is_grad_enabled()
        if is_last and dy is not None and route(dy) is Route.KERNEL:
            # What the general way below comes to in an ordinary step, in a third of its time.
            wanted = ctx.needs_input_grad
            if wanted[0] and wanted[1]:
                wanted = needed_inputs(ctx, 3)
            return ctx.executor.backward(*_forward_term(ctx, dy), wanted)
        if _is_shared(ctx):
            return _shared_gradients(ctx, [] if dy is None else [_forward_term(ctx, dy)])
        dx, dparams, _ = _differentiate_forward(ctx, dy)
        if dx is not None and dparams is None and ctx.pair is None:
            Pair.join(ctx, dx.grad_fn)
        return dx, dparams, None


# Function.apply first looks for torch.func's wrappers, which the route has ruled out.
_apply_eager_forward = super(Function, _EagerForward).apply  # type: ignore[misc]


class _EagerBackward(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        *term, executor, wanted = inputs
        _save_backward(ctx, executor, Term(*term), wanted)
        ctx.pair = None
        return executor.backward(*term, wanted)

    @staticmethod
    def backward(ctx: Any, v: Tensor | None, *others: Tensor | None) -> Any:
        if not _is_shared(ctx):
            return _differentiate_backward(ctx, v, *others)
        return _shared_gradients(ctx, [] if v is None else [_backward_term(ctx)._replace(v=v)])


def _save_forward_operator(ctx: Any, inputs: Any, output: Any) -> None:
    (x, params, key, _), (_, features) = inputs, output
    ctx.executor = find(key)
    ctx.mark_non_differentiable(features)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, params, None if operators.is_absent(features) else features)


def _save_backward_operator(ctx: Any, inputs: Any, output: Any) -> None:
    x, params, dy, v, features, key, *wanted = inputs
    _save_backward(ctx, find(key), Term(x, params, dy, v, Saved(features)), wanted)


class _TransformedForward(Function):
    """torch.func takes only a Function of this form, and not an operator's own autograd rule.

    With `generate_vmap_rule`, backward would work out a parameter gradient for each row.
    """

    vmap = staticmethod(lambda *args: operators.batched_forward(_TransformedForward.apply, *args))
    forward = staticmethod(lambda *inputs: operators.forward(*inputs))
    setup_context = staticmethod(_save_forward_operator)
    backward = staticmethod(_differentiate_forward)  # type: ignore[assignment]


class _TransformedBackward(Function):
    vmap = staticmethod(lambda *args: operators.batched_backward(_TransformedBackward.apply, *args))
    forward = staticmethod(lambda *inputs: operators.backward(*inputs))
    setup_context = staticmethod(_save_backward_operator)
    backward = staticmethod(_differentiate_backward)


for _operator, _differentiate, _save in (
    (operators.forward, _differentiate_forward, _save_forward_operator),
    (operators.backward, _differentiate_backward, _save_backward_operator),
):
    torch.library.register_autograd(
        _operator, _differentiate, setup_context=_save, lib=operators.library
    )


class ExecutorStage:
    """An executor, as a stage."""

    def __init__(self, executor: Executor) -> None:
        self.executor, self.key, self.reference = executor, executor.key, executor.reference
        self.input_dtype, self.output_dtype = executor.input_dtype, executor.output_dtype

    def __call__(self, x: Tensor, params: Tensor) -> Any:
        if x.dtype != torch.float32 and x.dtype != self.input_dtype:
            x = x.float()
        if params.dtype != torch.float32:
            params = params.float()
        is_training = torch.is_grad_enabled() and (params.requires_grad or x.requires_grad)
        way = route(x, params)
        if way is Route.KERNEL:
            if is_training:
                return _apply_eager_forward(x, params, self.executor)
            return self.executor.forward(x, params, False)[0]
        if way is Route.REFERENCE:
            return self.reference(x, params).to(self.output_dtype)
        if torch.compiler.is_compiling():
            return operators.forward(x, params, self.key, is_training)[0]
        if is_recorded():
            keep(self.executor)
        # A tensor under vmap hides requires_grad, and a trace must serve both grad modes.
        saves = torch.is_grad_enabled() or torch.jit.is_tracing()
        call = _TransformedForward.apply if way is Route.TRANSFORM else operators.forward
        return call(x, params, self.key, saves)[0]

    def along(self, x: Tensor, params: Tensor, v: Tensor) -> Any:
        """J v, the derivative of each row along that row of v. All are float32."""
        dy = x.new_zeros(1, self.executor.n_outputs).expand(len(x), -1)
        term = Term(x, params, dy, v, NOTHING_SAVED)
        return _gradients(self.executor, term, (False, False, True))[2]
