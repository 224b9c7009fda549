"""The derivatives that have no kernel, composed from the reference. All are differentiable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._torch_internals import is_transforming
from .stages import Stage

Tensors = Sequence[Tensor | None]


def _fresh_variable(tensor: Tensor) -> Tensor:
    """An alias whose gradient is a partial one, even if the other inputs depend on `tensor`."""
    alias = tensor.view_as(tensor)
    return alias if alias.requires_grad else alias.detach().requires_grad_()


def vjp(
    function: Callable[..., Tensors], inputs: Tensors, cotangents: Tensors, wanted: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of the sum of <cotangent, output> to the wanted inputs, and None for others."""
    chosen = [i for i in range(len(inputs)) if wanted[i]]
    given = tuple(cotangent for cotangent in cotangents if cotangent is not None)
    if not chosen or not given:
        return [None] * len(inputs)

    def restricted(*variables: Tensor) -> tuple[Tensor, ...]:
        replaced = dict(zip(chosen, variables, strict=True))
        outputs: Any = function(*[replaced.get(i, value) for i, value in enumerate(inputs)])
        return tuple(outputs[i].to(c.dtype) for i, c in enumerate(cotangents) if c is not None)

    variables: list[Any] = [inputs[i] for i in chosen]
    # torch.func refuses saved-tensor hooks, and plain autograd refuses to run inside torch.func.
    if is_transforming():
        found = torch.func.vjp(restricted, *variables)[1](given)
    else:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            variables = [_fresh_variable(variable) for variable in variables]
            outputs = restricted(*variables)
        live = [i for i, output in enumerate(outputs) if output.requires_grad]
        found = torch.autograd.grad(
            [outputs[i] for i in live],
            variables,
            [given[i] for i in live],
            create_graph=create_graph,
            materialize_grads=True,
        )
    gradients = dict(zip(chosen, found, strict=True))
    return [gradients.get(i) for i in range(len(inputs))]


def composed_backward(
    stage: Stage,
    x: Tensor,
    params: Tensor,
    dy: Tensor,
    v: Tensor | None,
    wanted: Sequence[bool],
    dy_first_order: Tensor | None = None,
) -> list[Tensor | None]:
    """What `Executor.backward` computes."""
    if v is None:
        return [*vjp(lambda *args: [stage(*args)], (x, params), [dy], wanted), None]

    def terms(x: Tensor, params: Tensor, dy: Tensor) -> Tensors:
        dx = composed_backward(stage, x, params, dy, None, (True, False, False))[0]
        return dx, None if dy_first_order is None else stage(x, params)

    return vjp(terms, (x, params, dy), [v, dy_first_order], wanted)
