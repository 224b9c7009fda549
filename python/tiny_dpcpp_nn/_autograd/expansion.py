"""A model's derivatives along some directions, differentiable to any order."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._backends.checked_expander import CheckedExpander
from .._backends.executor import Executor, NativeExecutor
from .._backends.expander import Expander, reference_gradients
from .._model.spec import ModelSpec
from .._reference.derivatives import Tensors, vjp
from .._reference.expansions import Expansion, expand_network, expand_stage
from .._reference.stages import encoding_stage
from .._torch_internals import is_plain_call

_expanders: weakref.WeakKeyDictionary[Executor, Expander] = weakref.WeakKeyDictionary()


def is_plain(*tensors: Tensor | None) -> bool:
    return not torch.compiler.is_compiling() and is_plain_call(*tensors)


def expander_of(executor: Executor) -> Expander | None:
    """The kernels for the derivatives of the network that `executor` runs, if it has any."""
    network = executor.spec.network
    if not (network and isinstance(executor, NativeExecutor)) or executor.is_rejected:
        return None
    # Backward takes 96 KiB of local memory. sm_75, known here by its lack of bfloat16, has 64.
    if not executor.backend.has_networks(torch.bfloat16):
        return None
    if executor not in _expanders:
        kind = CheckedExpander if executor.backend.is_checked else Expander
        _expanders[executor] = kind(network, executor.dtype, executor.backend)
    return _expanders[executor]


class _Expand(Function):
    @staticmethod
    def forward(ctx: Any, expander: Expander, order: int, *tensors: Any) -> Any:
        ctx.expander, ctx.order = expander, order
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        return tuple(expander.forward(Expansion(*tensors[:3]), tensors[3], order))

    @staticmethod
    def backward(ctx: Any, *dy: Tensor | None) -> Any:
        *x, params = ctx.saved_tensors
        arguments = (Expansion(*x), params, ctx.order, dy, ctx.needs_input_grad[2:])
        if torch.is_grad_enabled() or not is_plain(*dy):
            return None, None, *reference_gradients(ctx.expander.spec, *arguments)
        return None, None, *ctx.expander.backward(*arguments)


def expand(
    spec: ModelSpec, expander: Expander | None, x: Expansion, params: Tensor, order: int
) -> Expansion:
    """`x` has no `second`. `params` is float32 or, with no `expander`, float64."""
    if spec.encoding:
        params, tables = params.tensor_split([spec.n_network_params])
        x = expand_stage(encoding_stage(spec.encoding, params.dtype), x, tables, order)
    if not spec.network:
        return x
    if not expander:
        return expand_network(spec.network, x, params, order)
    parts = [None if part is None else part.float() for part in x]
    return Expansion(*_Expand.apply(expander, order, *parts, params))


def _normalized(directions: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose largest element is 1, unless all are 0, and their sizes."""
    sizes = directions.abs().amax(1, keepdim=True)
    return directions / sizes.where(sizes > 0, 1), sizes


def third_order_gradients(
    spec: ModelSpec,
    expander: Expander,
    inputs: Sequence[Tensor],
    w: Tensor,
    dddy: Tensor | None,
    wanted: Sequence[bool],
) -> Tensors:
    """The gradients of <dy, H[v, w]> + <dddy, J v> to x, params and dy, from these and v.

    J and H are the model's first and second derivative. H[v, w] is a quarter of the difference
    between the pure second derivatives along v + w and v - w, and J v the mean of the first ones.
    """
    (v, v_sizes), (w, w_sizes) = _normalized(inputs[3].float()), _normalized(w.float())
    directions = torch.stack([v + w, v - w], 1)
    weights = (v_sizes * w_sizes / 4).expand(inputs[2].shape)
    of_mean = None if dddy is None else dddy * v_sizes
    if not (spec.encoding or wanted[2]):  # then nothing needs the forward pass
        x, of_difference = Expansion(inputs[0].float(), directions), inputs[2] * weights
        of_first = None if of_mean is None else torch.stack([of_mean / 2] * 2, 1)
        dy = None, of_first, torch.stack([of_difference, -of_difference], 1)
        dx, _, _, dparams = expander.backward(
            x, inputs[1], 2, dy, (wanted[0], False, False, wanted[1])
        )
        return dx, dparams, None

    def terms(x: Tensor, params: Tensor, dy: Tensor) -> Tensors:
        _, first, second = expand(spec, expander, Expansion(x.float(), directions), params, 2)
        assert first is not None
        assert second is not None
        return dy * (second[:, 0] - second[:, 1]), first.mean(1)

    return vjp(terms, inputs[:3], [weights, of_mean], wanted)
