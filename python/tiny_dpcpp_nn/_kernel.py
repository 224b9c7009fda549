"""Native calls on plain tensors. Autograd and tracing are dealt with above this file."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _backends
from ._spec import ModelSpec
from ._stages import reference_stage

_DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


def _with_adjacent_columns(tensor: Tensor) -> Tensor:
    """The same values in a layout that kernels read. An expanded tensor stays one row."""
    if tensor.data_ptr() % tensor.itemsize or tensor.is_neg():
        return tensor.clone(memory_format=torch.contiguous_format)
    if tensor.is_contiguous() or (tensor.dim() == 2 and tensor.stride(1) == 1):
        return tensor
    if tensor.dim() == 2 and tensor.stride(0) == 0:
        return tensor[:1].contiguous().expand_as(tensor)
    return tensor.contiguous()


def _matrix(tensor: Tensor | None) -> tuple[int, ...] | None:
    if tensor is None:
        return None
    return (tensor.data_ptr(), *tensor.shape, tensor.stride(0), _DTYPE_CODES[tensor.dtype])


def _vector(tensor: Tensor | None) -> tuple[int, int] | None:
    return None if tensor is None else (tensor.data_ptr(), tensor.numel())


class Kernel(ABC):
    """One model, which sums in float32, multiplies in `dtype` and writes `output_dtype`."""

    has_second_order = False
    is_rejected = False  # true once the reference runs in its place
    _feature_stride = 0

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
        """y and, if wanted and there are any, the features that backward reads."""

    @abstractmethod
    def backward(
        self,
        x: Tensor,
        params: Tensor,
        dy: Tensor,
        v: Tensor | None,
        features: Tensor | None,
        wanted: Sequence[bool],
    ) -> Gradients:
        """The wanted gradients, to (x, params, dy), of <dy, y> or, given v, of <dy, J v>."""

    def new_outputs(self, x: Tensor, keep_features: bool) -> tuple[Tensor, Tensor | None]:
        n_rows = x.shape[0]
        y = x.new_empty((n_rows, self.n_outputs), dtype=self.output_dtype)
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


class NativeKernel(Kernel):
    def __init__(
        self,
        spec: ModelSpec,
        dtype: torch.dtype,
        output_dtype: torch.dtype,
        backend: _backends.Backend,
        loss_scale: float,
    ) -> None:
        super().__init__(spec, dtype, output_dtype)
        self.device, self._stream, self._loss_scale = backend.device, backend.stream, loss_scale
        self._model: Any = _backends.native().Model(
            backend.native, spec.encoding, spec.network, _DTYPE_CODES[dtype]
        )
        self._feature_stride = self._model.feature_stride()
        self.has_second_order = self._model.has_second_order()

    def new_workspace(self, n_bytes: int) -> Tensor:
        return torch.empty(n_bytes, dtype=torch.uint8, device=self.device)

    def _check(self, x: Tensor, params: Tensor) -> None:
        """The binding checks sizes, but sees no devices, no storages and no dtype of a vector."""
        if x.device != self.device or params.device != self.device:
            raise RuntimeError(
                f"x and params must be on {self.device}, but are on {x.device} and {params.device}"
            )
        if params.dtype != torch.float32:
            raise TypeError(f"params must reach the kernel as float32, but is {params.dtype}")
        n_bytes = params.untyped_storage().nbytes()
        if n_bytes < 4 * (params.storage_offset() + params.numel()) and params.is_contiguous():
            raise ValueError(
                f"params has {params.numel()} values, but a storage of {n_bytes} bytes"
            )

    def forward(
        self, x: Tensor, params: Tensor, keep_features: bool
    ) -> tuple[Tensor, Tensor | None]:
        self._check(x, params)
        x, params = _with_adjacent_columns(x), _with_adjacent_columns(params)
        y, features = self.new_outputs(x, keep_features)
        self._model.forward(
            _vector(params),
            _matrix(x),
            _matrix(y),
            _matrix(features),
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
    ) -> Gradients:
        """With v, `dy_first_order` adds <dy_first_order, y> to what is differentiated."""
        self._check(x, params)
        x, params = _with_adjacent_columns(x), _with_adjacent_columns(params)
        dy = _with_adjacent_columns(dy)
        v = None if v is None else _with_adjacent_columns(v)
        dy_first_order = None if dy_first_order is None else _with_adjacent_columns(dy_first_order)
        features = None if features is None else _with_adjacent_columns(features)
        dx, dparams, ddy = self.new_gradients(x, params, dy, wanted)
        self._model.backward(
            _vector(params),
            _matrix(x),
            _matrix(features),
            _matrix(dy),
            _matrix(v),
            _matrix(dy_first_order),
            _matrix(dx),
            _vector(dparams),
            _matrix(ddy),
            self._loss_scale,
            torch.are_deterministic_algorithms_enabled(),
            self._stream(),
            torch.get_num_threads(),
            self.new_workspace,
        )
        return dx, dparams, ddy


def adam_step(
    params: Tensor,
    gradients: Tensor,
    first_moments: Tensor,
    second_moments: Tensor,
    steps: Tensor,
    *,
    n_dense: int,
    learning_rate: float,
    beta1: float,
    beta2: float,
    epsilon: float,
    l2_reg: float,
) -> bool:
    """Updates in place, as `tdnn::AdamStep` says. False if the device has no native back end."""
    backend = _backends.select(_backends.requested(), params.device)
    if backend is None or (backend.checks and not backend.checks.trusts_adam(backend)):
        return False
    tensors = (params, gradients, first_moments, second_moments, steps)
    for tensor, dtype in zip(tensors, [torch.float32] * 4 + [torch.int32], strict=True):
        if tensor.dtype != dtype or tensor.device != backend.device or not tensor.is_contiguous():
            raise ValueError(
                f"the Adam step needs a contiguous {dtype} tensor on {backend.device}, but got "
                f"{tensor.dtype} on {tensor.device} with strides {tensor.stride()}"
            )
    settings = (n_dense, learning_rate, beta1, beta2, epsilon, l2_reg)
    backend.native.adam_step(
        *map(_vector, tensors), *settings, backend.stream(), torch.get_num_threads()
    )
    torch.autograd.graph.increment_version(params)
    return True
