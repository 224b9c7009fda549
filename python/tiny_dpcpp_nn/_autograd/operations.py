"""Makes a pair of operations one function, differentiable to any order and open to tracing.

First derivatives come from the backward kernel, and all else from the forward's reference.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from .._backends.backward import Backward
from .._backends.choice import Backend
from .._backends.route import Route, route
from .._torch_internals import is_batched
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

        self._tensor_places = [i for i, each in enumerate(schema.split(",")) if "Tensor" in each]

        def eager_forward(ctx: Any, *arguments: Any) -> tuple[Tensor, ...]:
            ctx.backend, arguments = arguments[-1], arguments[:-1]
            results = _listed(self._forward.launch(ctx.backend, arguments))
            self._save(ctx, arguments, results)
            return results

        def eager_backward(ctx: Any, *gradients: Tensor | None) -> tuple:
            return *self._gradients(ctx, gradients, ctx.backend), None

        methods = {"forward": staticmethod(eager_forward), "backward": staticmethod(eager_backward)}
        # Function.apply would first look for torch.func's wrappers, which are ruled out below.
        self._apply = super(Function, type(name, (Function,), methods)).apply  # type: ignore[misc,arg-type]

    def __call__(self, *arguments: Any) -> Any:
        tensors = [arguments[i] for i in self._tensor_places if arguments[i] is not None]
        way = route(*tensors)
        if way is Route.OPERATOR:
            return self._operator(*arguments)
        backend = self._forward.backend(tensors) if way is Route.KERNEL else None
        if backend is None:
            return self._forward.reference(*arguments)
        if torch.is_grad_enabled() and True in [each.requires_grad for each in tensors]:
            return self._apply(*arguments, backend)
        return _listed(self._forward.launch(backend, arguments))

    def _save(self, ctx: Any, inputs: tuple, output: Sequence[Tensor]) -> None:
        ctx.set_materialize_grads(False)
        ctx.numbers = numbers = list(inputs)
        for i in self._tensor_places:
            numbers[i] = None
        tensors = [inputs[i] for i in self._tensor_places]
        ctx.save_for_backward(*tensors, *self._backward.kept(inputs, output))

    def _gradients(
        self, ctx: Any, gradients: Sequence[Tensor | None], backend: Backend | None = None
    ) -> tuple:
        """`backend` is the one that an eager forward call ran on."""
        saved, arguments = ctx.saved_tensors, ctx.numbers.copy()
        for i, tensor in zip(self._tensor_places, saved, strict=False):
            arguments[i] = tensor
        wanted = ctx.needs_input_grad[: self._backward.n_inputs]
        bits = sum([1 << i for i, want in enumerate(wanted) if want])
        rest = [*saved[len(self._tensor_places) :], *gradients]
        given = [gradient for gradient in gradients if gradient is not None]
        way = route(arguments[0], *given)
        # torch batches no operator that takes a list.
        has_operator = way is Route.OPERATOR and not any(map(is_batched, given))
        found: Sequence[Tensor | None]
        if not given:
            found = ()
        elif torch.is_grad_enabled() or not (has_operator or way is Route.KERNEL):
            found = self._backward.composed(arguments, gradients, wanted)
        elif has_operator:
            results = iter(self._backward_operator(*arguments, rest, bits))
            found = [next(results) if want else None for want in wanted]
        elif backend and not backend.is_checked:
            found = _listed(self._backward.launch(backend, (*arguments, *rest, bits)))
        else:
            found = _listed(self._backward(*arguments, *rest, bits))
        return *found, *[None] * (len(arguments) - len(found))
