"""Declares the operation that gives another's gradients. Its reference and example follow."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._reference.derivatives import vjp
from .operation import Operation

Kept = Callable[[tuple, Sequence[Tensor]], tuple[Tensor | None, ...]]


class Backward(Operation):
    """The gradients to the first `n_inputs` arguments of `forward`, which gives `n_results`.

    It takes the forward's arguments, what `kept` picks from (arguments, results), a gradient or
    None for each result, and last an integer whose bit i asks for the gradient to argument i.
    """

    def __init__(
        self, forward: Operation, n_inputs: int, n_results: int, kept: Kept = lambda *_: ()
    ) -> None:
        super().__init__(f"{forward.name}Backward", self._differentiate, self._draw)
        self.forward, self.n_inputs, self.n_results, self.kept = forward, n_inputs, n_results, kept

    def composed(
        self, arguments: Sequence[Any], gradients: Sequence[Tensor | None], wanted: Sequence[bool]
    ) -> list[Tensor | None]:
        """The gradients from the forward's reference, which are differentiable in their turn."""
        inputs, rest = arguments[: self.n_inputs], arguments[self.n_inputs :]
        return vjp(lambda *x: self.forward.reference(*x, *rest), inputs, gradients, wanted)

    @functools.cached_property
    def _n_forward_arguments(self) -> int:
        return len(self.forward.example())

    def _differentiate(self, *arguments: Any) -> tuple[Tensor | None, ...]:
        wanted = [bool(arguments[-1] >> i & 1) for i in range(self.n_inputs)]
        gradients = arguments[-1 - self.n_results : -1]
        return tuple(self.composed(arguments[: self._n_forward_arguments], gradients, wanted))

    def _draw(self, generator: torch.Generator) -> tuple:
        arguments = self.forward.draw(generator)
        results = self.forward.reference(*arguments)
        gradients = [torch.rand(result.shape, generator=generator) - 0.5 for result in results]
        wanted = sum(1 << i for i in range(self.n_inputs) if arguments[i] is not None)
        return *arguments, *self.kept(arguments, results), *gradients, wanted
