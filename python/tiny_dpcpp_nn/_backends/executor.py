"""Native calls on plain tensors. Autograd and tracing are dealt with above this file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._model.spec import ModelSpec
from .._reference.stages import reference_stage
from .choice import Backend
from .extension import native
from .tensors import DTYPE_CODES, matrix_view, readable, vector_view

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _as_rows(features: Tensor, x: Tensor) -> Tensor:
    return features.view(x.shape[0], -1) if features.dim() == 1 else features


class Executor(ABC):
    """Runs one model. It sums in float32, multiplies in `dtype` and writes `output_dtype`."""

    is_rejected = False  # true once the reference runs in its place
    _feature_stride = n_slopes = 0

    def __init__(self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype) -> None:
        self.spec, self.dtype, self.output_dtype = spec, dtype, output_dtype
        self.input_dtype = torch.float32 if spec.encoding else dtype  # float32 serves as well
        self.n_outputs = spec.n_outputs
        self.n_features = spec.network.n_inputs if spec.encoding and spec.network else 0
        self.reference = reference_stage(spec, torch.float32)

    @abstractmethod
    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        """y and, if wanted and there are any, the features that backward reads.

        If x requires a gradient, they may be a vector that holds the grids' slopes too.
        """

    @abstractmethod
    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        features: Tensor | None,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
        loss_scale: float = 1.0,
    ) -> Gradients:
        """The wanted gradients, to (x, params, dy), of <dy, y> or, given v, of <dy, J v>.

        With v, `dy_first_order` adds <dy_first_order, y> to what is differentiated.
        """

    def keeps_slopes(self, x: Tensor, keep_features: bool) -> bool:
        return bool(keep_features and self.n_slopes and x.requires_grad and x.shape[0])

    def new_outputs(self, x: Tensor, keep_features: bool) -> tuple[Tensor, Tensor | None]:
        n_rows = x.shape[0]
        y = x.new_empty((n_rows, self.n_outputs), dtype=self.output_dtype)
        if self.keeps_slopes(x, keep_features):
            n_kept = n_rows * (self._feature_stride + self.n_slopes)
            return y, x.new_empty(n_kept, dtype=self.dtype)
        if not (keep_features and self.n_features):
            return y, None
        shape, strides = (n_rows, self.n_features), (self._feature_stride, 1)
        return y, x.new_empty_strided(shape, strides, dtype=self.dtype)

    def new_gradients(
        self, x: Tensor, params: Tensor, dy: Tensor, wanted: Sequence[bool]
    ) -> Gradients:
        return (
            x.new_empty(x.shape) if wanted[0] else None,
            params.new_empty(params.shape) if wanted[1] else None,
            dy.new_empty(dy.shape) if wanted[2] else None,
        )


class NativeExecutor(Executor):
    def __init__(
        self,
        spec: ModelSpec,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
        backend: Backend,
    ) -> None:
        super().__init__(spec, dtype, output_dtype)
        self.backend = backend
        self.device, self._stream = backend.device, backend.stream
        self._model = native.Model(backend.native, spec.encoding, spec.network, DTYPE_CODES[dtype])
        self._feature_stride, self.n_slopes = self._model.feature_stride(), self._model.n_slopes()
        if not self._model.keeps_features():
            self.n_features = 0
        self.n_features += self._model.n_kept()  # they are saved as further columns
        self._feature_stride += self._model.n_kept()

    def new_workspace(self, n_bytes: int) -> Tensor:
        return torch.empty(n_bytes, dtype=torch.uint8, device=self.device)

    def _readable_params(self, params: Tensor) -> Tensor:
        if params.dtype != torch.float32:
            raise TypeError(f"params must reach the kernel as float32, but is {params.dtype}")
        return readable("params", params, self.device).contiguous()

    def _readable_matrix(self, name: str, matrix: Tensor | None) -> Any:
        if matrix is None:
            return None
        if matrix.dim() != 2:
            raise ValueError(f"{name} must have 2 dimensions, but has {matrix.dim()}")
        return readable(name, matrix, self.device)

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        x, params = self._readable_matrix("x", x), self._readable_params(params)
        y, features = self.new_outputs(x, keep_features)
        self._model.forward(
            vector_view(params),
            matrix_view(x),
            matrix_view(y),
            None if features is None else matrix_view(_as_rows(features, x)),
            self._stream(),
            torch.get_num_threads(),
            self.new_workspace,
        )
        return y, features

    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        features: Tensor | None,
        wanted: Sequence[bool],
        dy_first_order: Tensor | None = None,
        loss_scale: float = 1.0,
    ) -> Gradients:
        x, params = self._readable_matrix("x", x), self._readable_params(params)
        dy = self._readable_matrix("dy", dy)
        v = self._readable_matrix("v", v)
        dy_first_order = self._readable_matrix("dy_first_order", dy_first_order)
        if features is not None:
            features = self._readable_matrix("features", _as_rows(features, x))
        dx, dparams, ddy = self.new_gradients(x, params, dy, wanted)
        self._model.backward(
            vector_view(params),
            matrix_view(x),
            None if features is None else matrix_view(features),
            matrix_view(dy),
            None if v is None else matrix_view(v),
            None if dy_first_order is None else matrix_view(dy_first_order),
            None if dx is None else matrix_view(dx),
            None if dparams is None else vector_view(dparams),
            None if ddy is None else matrix_view(ddy),
            torch.are_deterministic_algorithms_enabled(),
            self._stream(),
            torch.get_num_threads(),
            self.new_workspace,
        )
        return dx, dparams, ddy
