"""Makes a pair of operations one function, differentiable to any order and open to tracing.

First derivatives come from the backward kernel, and all else from the forward's reference.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._operations.backward import Backward
from .._torch_internals import is_eager, is_forward_mode, is_transforming
from .operators import library

Shapes = Callable[..., Sequence[Sequence[int]]]


def _listed(results: Any) -> tuple:
    return results if isinstance(results, tuple) else (results,)


def _result_type(arguments: Sequence[Any]) -> torch.dtype:
    is_double = any(getattr(each, "dtype", None) == torch.float64 for each in arguments)
    return torch.float64 if is_double else torch.float32


class Differentiable:
    """`backward.forward`, which returns a tuple of float32 tensors and whose first argument is one.

    Tracers see two `torch.library` operators. `schema` lists the forward's arguments for them, and
    `shapes` gives its results' shapes from those arguments.
    """

    def __init__(self, backward: Backward, schema: str, shapes: Shapes) -> None:
        self._forward, self._backward = backward.forward, backward
        name = self._forward.name
        library.define(f"{name}({schema}) -> Tensor[]")
        library.define(f"{name}Backward({schema}, Tensor?[] rest, int wanted) -> Tensor[]")
        self._operator = getattr(torch.ops.tiny_dpcpp_nn, name).default
        self._backward_operator = getattr(torch.ops.tiny_dpcpp_nn, f"{name}Backward").default

        def forward(*arguments: Any) -> list[Tensor]:
            return [result.contiguous() for result in _listed(self._forward(*arguments))]

        def fake_forward(*arguments: Any) -> list[Tensor]:
            dtype = _result_type(arguments)
            return [arguments[0].new_empty(shape, dtype=dtype) for shape in shapes(*arguments)]

        def gradients(*arguments: Any) -> list[Tensor]:
            *given, rest, wanted = arguments
            found = zip(_listed(backward(*given, *rest, wanted)), given, strict=False)
            return [g.to(x.dtype).contiguous() for g, x in found if g is not None]

        def fake_gradients(*arguments: Any) -> list[Tensor]:
            return [x.new_empty(x.shape) for i, x in enumerate(arguments) if arguments[-1] >> i & 1]

        for operator, real, fake in (
            (self._operator, forward, fake_forward),
            (self._backward_operator, gradients, fake_gradients),
        ):
            library.impl(operator, real, "CompositeExplicitAutograd")
            torch.library.register_fake(operator, fake, lib=library)
        torch.library.register_autograd(
            self._operator, self._gradients, setup_context=self._save, lib=library
        )

        def eager_forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
            results = _listed(self._forward(*arguments))
            self._save(ctx, arguments, results)
            return results

        methods = {"forward": eager_forward, "backward": lambda ctx, *g: self._gradients(ctx, g)}
        self._function: Any = type(
            name, (torch.autograd.Function,), {k: staticmethod(v) for k, v in methods.items()}
        )

    def __call__(self, *arguments: Any) -> Sequence[Tensor]:
        if torch.compiler.is_compiling():
            return self._operator(*arguments)  # type: ignore[no-any-return]
        tensors = [each for each in arguments if isinstance(each, Tensor)]
        if is_transforming() or is_forward_mode():
            return self._forward.reference(*arguments)  # type: ignore[no-any-return]
        if not is_eager(*tensors):
            return self._operator(*arguments)  # type: ignore[no-any-return]
        if not (torch.is_grad_enabled() and any([each.requires_grad for each in tensors])):  # noqa: C419
            return _listed(self._forward(*arguments))
        if self._forward.backend(tensors) is None:
            return self._forward.reference(*arguments)  # type: ignore[no-any-return]
        return self._function.apply(*arguments)  # type: ignore[no-any-return]

    def _save(self, ctx: Any, inputs: tuple, output: Sequence[Tensor]) -> None:
        ctx.set_materialize_grads(False)
        ctx.numbers = [None if isinstance(each, Tensor) else each for each in inputs]
        tensors = [each if isinstance(each, Tensor) else None for each in inputs]
        ctx.save_for_backward(*tensors, *self._backward.kept(inputs, output))

    def _gradients(self, ctx: Any, gradients: Sequence[Tensor | None]) -> tuple:
        saved, n_arguments = ctx.saved_tensors, len(ctx.numbers)
        arguments = [n if t is None else t for t, n in zip(saved, ctx.numbers, strict=False)]
        wanted = ctx.needs_input_grad[: self._backward.n_inputs]
        bits = sum([1 << i for i, want in enumerate(wanted) if want])
        rest = [*saved[n_arguments:], *gradients]
        found: Sequence[Tensor | None]
        if all([gradient is None for gradient in gradients]):  # noqa: C419
            found = ()
        elif torch.is_grad_enabled() or is_transforming() or is_forward_mode():
            found = self._backward.composed(arguments, gradients, wanted)
        elif is_eager(arguments[0], *gradients):
            found = _listed(self._backward(*arguments, *rest, bits))
        else:
            results = iter(self._backward_operator(*arguments, rest, bits))
            found = [next(results) if want else None for want in wanted]
        return *found, *[None] * (n_arguments - len(found))
