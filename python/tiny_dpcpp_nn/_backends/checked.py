"""A model's kernels on an Intel GPU, which give way to the reference once any of them is wrong."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from .._model.spec import ModelSpec, NetworkSpec
from .._reference.derivatives import Tensors, composed_backward
from .._reference.jets import Jet, network_jet
from .choice import Backend
from .comparison import own_autograd
from .executor import NOTHING_SAVED, Gradients, NativeExecutor, Saved
from .first_use import FirstUse
from .jet_kernels import JetKernels, reference_gradients
from .probe import Layout, Pass, Probe, find_jet_fault, repeats_for


class CheckedExecutor(NativeExecutor):
    def __init__(
        self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype, backend: Backend
    ) -> None:
        super().__init__(spec, dtype, output_dtype, backend)
        self._first_use = FirstUse(backend, (spec, dtype, output_dtype, backend.choices))

    def _is_trusted(
        self, matrices: Sequence[Tensor], wanted: Sequence[bool] = (), has_slopes: bool = False
    ) -> bool:
        layouts = tuple(map(Layout.of, matrices))
        is_deterministic = bool(wanted) and torch.are_deterministic_algorithms_enabled()

        def find_fault() -> str | None:
            return Probe(self.backend, self.spec, self.dtype, self.output_dtype).find_fault(call)

        for n_repeats in repeats_for(len(matrices[0])):
            call = Pass(layouts, tuple(wanted), n_repeats, has_slopes)
            name = f"this model's {call.name} kernel"
            self.is_rejected = not self._first_use.allows(
                name, (call, is_deterministic), find_fault
            )
        return not self.is_rejected

    def forward(self, x: Tensor, params: Tensor, saves: bool) -> tuple[Tensor, Saved]:
        x = self._readable_matrix("x", x)
        if self._is_trusted([x], has_slopes=self.keeps_slopes(x, saves)):
            return super().forward(x, params, saves)
        y, features = self.new_outputs(x.detach(), saves)
        y.copy_(self.reference(x.detach(), params.detach()))
        return y, NOTHING_SAVED if features is None else Saved(features)

    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        saved: Saved,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
    ) -> Gradients:
        x, dy = self._readable_matrix("x", x), self._readable_matrix("dy", dy)
        v = self._readable_matrix("v", v)
        dy_first_order = self._readable_matrix("dy_first_order", dy_first_order)
        matrices = [m for m in (x, dy, v, dy_first_order) if m is not None]
        if self._is_trusted(matrices, wanted, has_slopes=bool(saved.private)):
            return super().backward(x, params, dy, v, saved, wanted, dy_first_order)
        with own_autograd():
            found = composed_backward(self.reference, x, params, dy, v, wanted, dy_first_order)
        dx, dparams, ddy = (None if t is None else t.contiguous() for t in found)
        return dx, dparams, ddy


class CheckedJetKernels(JetKernels):
    def __init__(self, spec: NetworkSpec, dtype: torch.dtype, backend: Backend) -> None:
        super().__init__(spec, dtype, backend)
        self._first_use = FirstUse(backend, (spec, dtype))

    def _is_trusted(self, order: int, given: Tensors, wanted: Sequence[bool] = ()) -> bool:
        call = (order, tuple([tensor is not None for tensor in given]), tuple(wanted))
        return self._first_use.allows(
            "this model's kernel for derivatives",
            call,
            lambda: find_jet_fault(JetKernels(self.spec, self.dtype, self.backend), *call),
        )

    def forward(self, x: Jet, params: Tensor, order: int) -> Jet:
        if self._is_trusted(order, x):
            return super().forward(x, params, order)
        return network_jet(self.spec, x, params, order)

    def backward(
        self, x: Jet, params: Tensor, order: int, dy: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        if self._is_trusted(order, (*x, *dy), wanted):
            return super().backward(x, params, order, dy, wanted)
        return reference_gradients(self.spec, x, params, order, dy, wanted)
