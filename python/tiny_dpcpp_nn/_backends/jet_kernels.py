"""The native calls for a network's derivatives, on plain float32 tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._model.spec import NetworkSpec
from .._reference.derivatives import Tensors, vjp
from .._reference.jets import Jet, network_jet
from . import host_workspace
from .choice import Backend
from .extension import native
from .tensors import DTYPE_CODES, matrix_view, readable, vector_view


def _views(parts: Tensors) -> Any:
    return tuple([None if part is None else matrix_view(part.flatten(1)) for part in parts])


def reference_gradients(
    spec: NetworkSpec, x: Jet, params: Tensor, order: int, dy: Tensors, wanted: Sequence[bool]
) -> Tensors:
    """What `JetKernels.backward` computes, in torch operations."""
    return vjp(
        lambda *args: network_jet(spec, Jet(*args[:3]), args[3], order),
        (*x, params),
        dy,
        wanted,
    )


class JetKernels:
    """Multiplies in `dtype`."""

    def __init__(self, spec: NetworkSpec, dtype: torch.dtype, backend: Backend) -> None:
        self.spec, self.dtype, self.backend = spec, dtype, backend
        self._native = native.Derivatives(backend.native, spec, DTYPE_CODES[dtype])

    def new_buffer(self, shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.backend.device)

    def _new_workspace(self, n_bytes: int) -> Tensor:
        if self.backend.name == "cpu":
            return host_workspace.take(n_bytes)
        return self.new_buffer((n_bytes,), torch.uint8)

    def _readable(self, name: str, parts: Tensors) -> list[Tensor | None]:
        device = self.backend.device
        return [None if part is None else readable(name, part, device).flatten(1) for part in parts]

    def _call(self, function: Any, params: Tensor, x: Jet, order: int, *others: Any) -> None:
        if params.dtype != torch.float32:
            raise TypeError(f"params must reach the kernel as float32, but is {params.dtype}")
        params = readable("params", params, self.backend.device).contiguous()
        matrices = self._readable("x", x)
        function(
            vector_view(params),
            _views(matrices),
            *others,
            order,
            x.n_directions,
            self.backend.stream(),
            torch.get_num_threads(),
            self._new_workspace,
        )

    def forward(self, x: Jet, params: Tensor, order: int) -> Jet:
        n_rows, n_outputs = len(x.values), self.spec.n_outputs
        parts = [self.new_buffer((n_rows, x.n_directions, n_outputs)) for _ in range(order)]
        y = Jet(self.new_buffer((n_rows, n_outputs)), *parts)
        self._call(self._native.forward, params, x, order, _views(y))
        return y

    def backward(
        self, x: Jet, params: Tensor, order: int, dy: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        """The wanted gradients of <dy, y>, to the three parts of x and to `params`."""
        *dx, dparams = [
            self.new_buffer(tensor.shape) if want and tensor is not None else None
            for tensor, want in zip((*x, params), wanted, strict=True)
        ]
        dy = self._readable("dy", dy)
        self._call(
            self._native.backward,
            params,
            x,
            order,
            _views(dy),
            _views(dx),
            None if dparams is None else vector_view(dparams),
        )
        return *dx, dparams
