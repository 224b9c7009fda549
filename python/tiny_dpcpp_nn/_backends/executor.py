"""Native calls on plain tensors. Autograd and tracing are dealt with above this file."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._model.spec import ModelSpec
from .._reference.stages import reference_stage
from . import ahead, host_workspace
from .choice import Backend
from .extension import native
from .tensors import DTYPE_CODES, matrix_view, readable, vector_view

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


# An Arc A refuses an allocation of 4 GiB, and torch rounds a request up.
MAX_SAVED_BYTES = 2**32 - 2**22
MAX_WORKSPACE_BYTES = 2**31  # A call that needs more takes its rows in ranges.


class _WorkspaceTooLargeError(Exception):
    def ranges(self, n_rows: int) -> list[slice]:
        """Each is aligned as the whole is."""
        step = max(1, n_rows * MAX_WORKSPACE_BYTES // self.args[0] // 256) * 256
        return [slice(first, first + step) for first in range(0, max(n_rows, 1), step)]


class Saved(NamedTuple):
    """What a forward call keeps for its backward calls, which work out whatever is missing."""

    # A row for each sample: the encoding's features, then the activations that a network keeps.
    features: Tensor | None = None
    # In the executor's own form, which only an eager call passes on: one vector of the features and
    # the grids' slopes, or the results of `+matmul`'s layers.
    private: Sequence[Any] = ()


NOTHING_SAVED = Saved()


def _as_rows(saved: Saved, x: Tensor) -> Any:
    return saved.private[0].view(x.shape[0], -1) if saved.private else saved.features


def _cut(rows: slice, *matrices: Tensor | None) -> list[Any]:
    return [None if matrix is None else matrix[rows] for matrix in matrices]


class Executor(ABC):
    """Runs one model. It sums in float32, multiplies in `dtype` and writes `output_dtype`."""

    key: str  # by which an operator finds it
    is_rejected = False  # true once the reference runs in its place
    is_slower_than_matmul = False
    timings: dict[str, Any] | None = None  # of the plans that were tried
    _feature_stride = n_slopes = 0
    _max_saved_values = math.inf

    def __init__(self, spec: ModelSpec, dtype: torch.dtype, output_dtype: torch.dtype) -> None:
        self.spec, self.dtype, self.output_dtype = spec, dtype, output_dtype
        self.input_dtype = torch.float32 if spec.encoding else dtype  # float32 serves as well
        self.n_outputs = spec.n_outputs
        self.n_features = spec.network.n_inputs if spec.encoding and spec.network else 0
        self.reference = reference_stage(spec, torch.float32)

    @abstractmethod
    def forward(self, x: Tensor, params: Tensor, saves: bool) -> tuple[Tensor, Saved]: ...

    @abstractmethod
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
        """The wanted gradients, to (x, params, dy), of <dy, y> or, given v, of <dy, J v>.

        With v, `dy_first_order` adds <dy_first_order, y> to what is differentiated.
        """

    def keeps_slopes(self, x: Tensor, saves: bool) -> bool:
        if not (saves and self.n_slopes and x.requires_grad):
            return False
        return 0 < x.shape[0] * (self._feature_stride + self.n_slopes) <= self._max_saved_values

    def new_outputs(self, x: Tensor, saves: bool) -> tuple[Tensor, Tensor | None]:
        """y, and the memory for the features, with their slopes if it `keeps_slopes`."""
        n_rows = x.shape[0]
        # By name, torch parses a size in half the time.
        y = x.new_empty(size=(n_rows, self.n_outputs), dtype=self.output_dtype)
        if self.keeps_slopes(x, saves):
            n_kept = n_rows * (self._feature_stride + self.n_slopes)
            return y, x.new_empty(n_kept, dtype=self.dtype)
        is_too_long = type(n_rows) is int and n_rows * self._feature_stride > self._max_saved_values
        if not (saves and self.n_features) or is_too_long:
            return y, None
        shape, strides = (n_rows, self.n_features), (self._feature_stride, 1)
        return y, x.new_empty_strided(size=shape, stride=strides, dtype=self.dtype)

    def new_gradients(
        self, x: Tensor, params: Tensor, dy: Tensor, wanted: Sequence[bool]
    ) -> Gradients:
        return (
            x.new_empty(size=x.shape) if wanted[0] else None,
            params.new_empty(size=params.shape) if wanted[1] else None,
            dy.new_empty(size=dy.shape) if wanted[2] else None,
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
        if backend.name == "sycl":
            self._max_saved_values = MAX_SAVED_BYTES // dtype.itemsize
        self._looks_ahead = False

    def likely_launches(self, step: ahead.Step | None = None) -> Iterator[Any]:
        """Those of such a step or, before any call, of the usual ones."""
        order = 1 if self.spec.network else 2
        for each in [step] if step else [ahead.Step(), ahead.Step(wants_dx=True, order=order)]:
            yield from ahead.launches(self.backend, self.spec, self.dtype, self.output_dtype, each)

    def compile_ahead(self) -> None:
        """Starts on the kernels that it is likely to need, and again when it first trains."""
        if ahead.is_wanted(self.backend):
            self._looks_ahead = True
            ahead.start(self.backend, self.likely_launches())

    def _look_ahead(self, x: Tensor, saves: bool) -> None:
        if saves and self._looks_ahead and x.dtype in (torch.float32, self.input_dtype):
            self._looks_ahead = False
            step = ahead.Step(len(x), x.dtype, x.requires_grad)
            ahead.start(self.backend, self.likely_launches(step))

    def new_workspace(self, n_bytes: int) -> Tensor:
        if self.backend.name == "cpu":
            return host_workspace.take(n_bytes)
        return torch.empty(n_bytes, dtype=torch.uint8, device=self.device)

    def _bounded_workspace(self, n_bytes: int) -> Tensor:
        if n_bytes > MAX_WORKSPACE_BYTES:
            raise _WorkspaceTooLargeError(n_bytes)
        return self.new_workspace(n_bytes)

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

    def forward(self, x: Tensor, params: Tensor, saves: bool) -> tuple[Tensor, Saved]:
        x, params = self._readable_matrix("x", x), self._readable_params(params)
        if self._looks_ahead:
            self._look_ahead(x, saves)
        y, features = self.new_outputs(x, saves)
        saved = NOTHING_SAVED
        if features is not None:
            saved = Saved(None, (features,)) if self.keeps_slopes(x, saves) else Saved(features)
        try:
            self._forward(params, self._bounded_workspace, x, y, _as_rows(saved, x))
        except _WorkspaceTooLargeError as error:
            saved = Saved(saved.features)  # Slopes are not laid out by rows.
            for rows in error.ranges(len(x)):
                self._forward(params, self.new_workspace, *_cut(rows, x, y, saved.features))
        return y, saved

    def _forward(self, params: Tensor, allocate: Any, x: Tensor, y: Tensor, features: Any) -> None:
        self._model.forward(
            vector_view(params),
            matrix_view(x),
            matrix_view(y),
            None if features is None else matrix_view(features),
            self._stream(),
            torch.get_num_threads(),
            allocate,
        )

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
        x, params = self._readable_matrix("x", x), self._readable_params(params)
        dy = self._readable_matrix("dy", dy)
        v = self._readable_matrix("v", v)
        dy_first_order = self._readable_matrix("dy_first_order", dy_first_order)
        features = self._readable_matrix("features", _as_rows(saved, x))
        dx, dparams, ddy = self.new_gradients(x, params, dy, wanted)
        matrices = (x, dy, v, dy_first_order, dx, ddy)
        try:
            self._backward(params, dparams, self._bounded_workspace, features, *matrices)
        except _WorkspaceTooLargeError as error:
            part = None if dparams is None else torch.empty_like(dparams.zero_())
            for rows in error.ranges(len(x)):
                cut = _cut(rows, None if saved.private else features, *matrices)
                self._backward(params, part, self.new_workspace, *cut)
                if dparams is not None and part is not None:
                    dparams += part
        return dx, dparams, ddy

    def _backward(
        self, params: Tensor, dparams: Any, allocate: Any, features: Any, *matrices: Any
    ) -> None:
        x, dy, v, dy_first_order, dx, ddy = matrices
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
            allocate,
        )
