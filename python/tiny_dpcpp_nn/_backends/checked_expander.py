"""Checks the kernels for derivatives before their first use on an Intel GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._model.spec import NetworkSpec
from .._reference.derivatives import Tensors
from .._reference.expansions import Expansion, expand_network
from .._torch_internals import is_capturing
from .choice import Backend
from .expander import Expander, reference_gradients
from .first_use import passes_check
from .probe import N_ROWS, compare, own_autograd, scale_weights

_MAX_DIRECTIONS = 3


class CheckedExpander(Expander):
    """Gives way to the reference, for good, once any of its passes is wrong."""

    def __init__(self, spec: NetworkSpec, dtype: torch.dtype, backend: Backend) -> None:
        super().__init__(spec, dtype, backend)
        self._checked: set[tuple] = set()
        self._is_rejected = False

    def _is_trusted(self, order: int, given: Tensors, wanted: Sequence[bool] = ()) -> bool:
        call = (order, tuple([tensor is not None for tensor in given]), tuple(wanted))
        if not (call in self._checked or self._is_rejected or is_capturing(self.backend.device)):
            self._is_rejected = not passes_check(
                self.backend,
                "this model's kernel for derivatives",
                (self.spec, self.dtype, call),
                lambda: self._find_fault(*call),
            )
            self._checked.add(call)
        return not self._is_rejected

    def _find_fault(
        self, order: int, present: Sequence[bool], wanted: Sequence[bool]
    ) -> str | None:
        """`present` is for the parts of x and, in backward, of dy."""
        spec, generator = self.spec, torch.Generator().manual_seed(0)

        def uniform(*shape: int) -> Tensor:
            values = torch.empty(shape, dtype=torch.float32).uniform_(-1, 1, generator=generator)
            return values.to(self.dtype).float()

        def run(is_native: bool, dtype: torch.dtype) -> dict[str, Tensor]:
            device = self.backend.device if is_native else None
            tensors: Any = [t if t is None else t.to(device, dtype) for t in (params, *drawn)]
            arguments, dy = (Expansion(*tensors[1:4]), tensors[0], order), tensors[4:]
            owner: Any = self if is_native else spec
            if dy:
                found = (Expander.backward if is_native else reference_gradients)(
                    owner, *arguments, dy, wanted
                )
            else:
                found = (Expander.forward if is_native else expand_network)(owner, *arguments)
            return {f"result {i}": t for i, t in enumerate(found) if t is not None}

        with own_autograd(), torch.device("cpu"):
            params = scale_weights(spec, uniform(spec.n_params)).to(self.dtype).float()
            n_directions = _MAX_DIRECTIONS if present[1] else spec.n_inputs
            shapes = [
                (N_ROWS, n_directions, n) if part else (N_ROWS, n)
                for n in (spec.n_inputs, spec.n_outputs)
                for part in range(3)
            ]
            drawn = [
                uniform(*shape) if has else None
                for has, shape in zip(present, shapes, strict=False)
            ]
            results = run(True, torch.float32), run(False, torch.float64), run(False, self.dtype)
            return compare(*results, self.dtype, is_gradient=True)

    def forward(self, x: Expansion, params: Tensor, order: int) -> Expansion:
        if self._is_trusted(order, x):
            return super().forward(x, params, order)
        return expand_network(self.spec, x, params, order)

    def backward(
        self, x: Expansion, params: Tensor, order: int, dy: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        if self._is_trusted(order, (*x, *dy), wanted):
            return super().backward(x, params, order, dy, wanted)
        return reference_gradients(self.spec, x, params, order, dy, wanted)
