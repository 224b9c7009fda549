"""The life of a module: construction, moving, pickling and calling."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import torch
from torch import Tensor

from .. import _backends
from .._backends.tensors import check_storage
from .._model.config.model import parse, parse_again
from .._model.config.reader import as_count, as_flag, as_number, plain_copy
from .._model.initial_values import initial_params
from .._model.spec import ModelSpec
from .._torch_internals import is_eager
from . import pickles
from .attributes import derived
from .bounds import BoundsWatch
from .checkpoints import convert_state_dict, size_mismatch
from .levels import WithLevels
from .native_view import NativeView
from .owners import Owner
from .plan import Plan, make_plan
from .underflow import UnderflowWatch

Device = torch.device | str | int | None

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

_DERIVED = (
    "_spec",
    "_n_params",
    "_n_inputs",
    "_n_outputs",
    "_choice",
    "_plan",
    "_underflow",
    "_bounds",
    "_has_warned_of_device",
)


def _checked_dtype(name: str, dtype: Any) -> torch.dtype | None:
    if dtype is not None and dtype not in _DTYPES:
        allowed = ", ".join(map(str, _DTYPES))
        raise ValueError(f"{name} must be None or one of {allowed}, but is {dtype!r}")
    return dtype  # type: ignore[no-any-return]


class ModuleBase(Owner, WithLevels):
    _widens_output = False  # also for pickles that lack it

    def __init__(
        self,
        arguments: dict[str, Any],
        seed: int | None,
        device: Device,
        dtype: torch.dtype | None,
        output_dtype: torch.dtype | None,
        store_params_as_full_precision: bool,
    ) -> None:
        super().__init__()
        self._derive(parse(arguments))
        self._arguments = plain_copy(arguments)
        self._dtype = _checked_dtype("dtype", dtype)
        self._output_dtype = _checked_dtype("output_dtype", output_dtype)
        self._loss_scale: float | None = None
        keeps_float32 = as_flag("store_params_as_full_precision", store_params_as_full_precision)
        self._widens_output = not (keeps_float32 or dtype or output_dtype)
        if seed is None:
            seed = int(torch.randint(2**31, (), device="cpu"))
        self.seed = as_count("seed", seed, -(2**63), 2**64 - 1)
        self.n_input_dims = self._spec.n_inputs
        self.n_output_dims = self._spec.n_outputs
        self.jit_fusion = False  # kept for tiny-cuda-nn's clients; kernels are always fused

        if device is None:
            device = _backends.default_device(self._choice)
        device = torch.empty(0, device=device).device  # with its index
        dtype = self._make_plan(device, torch.float32).dtype
        stored = torch.float32 if keeps_float32 and dtype != torch.float64 else dtype
        self.params = torch.nn.Parameter(self._initial_params(device, stored))
        self._current_plan(self.params)

    def _derive(self, spec: ModelSpec) -> None:
        """Sets the attributes that a pickle leaves out."""
        self._spec = spec
        self._n_params = self._spec.n_params
        self._n_inputs, self._n_outputs = spec.n_inputs, spec.n_outputs
        self._choice = _backends.requested()
        self._plan: Plan | None = None
        self._underflow, self._bounds = UnderflowWatch(), BoundsWatch(spec)
        self._has_warned_of_device = False

    def _initial_params(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        if device.type == "meta":
            return torch.empty(self._n_params, dtype=dtype, device=device)
        return initial_params(self._spec, self.seed).to(device, dtype)

    def _make_plan(self, device: torch.device, params_dtype: torch.dtype) -> Plan:
        _checked_dtype("the dtype of params", params_dtype)
        spec = self._spec.with_active_levels(self._n_active_levels)
        output_dtype = self._output_dtype
        if self._widens_output:
            output_dtype = torch.promote_types(params_dtype, torch.float32)
        return make_plan(spec, self._choice, device, params_dtype, self._dtype, output_dtype)

    def _current_plan(self, params: Tensor) -> Plan:
        plan = self._plan
        if plan is None or plan.device != params.device or plan.params_dtype != params.dtype:
            plan = self._plan = self._make_plan(params.device, params.dtype)
        return plan.fastest() if plan.on_matmul else plan

    def _plan_ahead(self) -> None:
        """torch.compile cannot trace planning. A back end that cannot run here raises when used."""
        with contextlib.suppress(RuntimeError):
            self._current_plan(self.params)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        super()._apply(*args, **kwargs)
        self._plan_ahead()
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()  # type: ignore[no-untyped-call]
        kept = {key: value for key, value in state.items() if key not in _DERIVED}
        return {**kept, "_format": pickles.FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(pickles.upgraded(state))  # type: ignore[no-untyped-call]
        self._derive(parse_again(self._arguments))
        self._plan_ahead()

    def _has_dropped_padding(self) -> bool:
        arguments = self._arguments
        if not {"encoding_config", "use_bias"} <= arguments.keys():
            return False
        return parse_again({**arguments, "use_bias": True}) != self._spec

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:  # type: ignore[override]
        try:
            if prefix + "network.params" in state and self._has_dropped_padding():
                raise ValueError(
                    "in Intel's tiny-dpcpp-nn this encoding pads with 1 whatever use_bias is, so "
                    "its checkpoint has a bias that use_bias=False would lose. Leave use_bias out"
                )
            convert_state_dict(self._spec, state, prefix)
        except ValueError as error:
            error_messages = args[-1]
            error_messages.append(f"{error}.")
            return
        super()._load_from_state_dict(state, prefix, *args)
        self._plan_ahead()

    @derived
    def backend(self) -> str:
        """What runs the module on its present device, such as "sycl" or "cuda+matmul"."""
        return self._current_plan(self.params).backend

    @derived
    def device(self) -> torch.device:
        return self.params.device

    @derived
    def dtype(self) -> torch.dtype:
        """The precision of the computation."""
        return self._current_plan(self.params).dtype

    @derived
    def output_dtype(self) -> torch.dtype:
        return self._current_plan(self.params).output_dtype

    @derived
    def native_tcnn_module(self) -> NativeView:
        return NativeView(self._spec, self._arguments, self._current_plan(self.params))

    @property
    def loss_scale(self) -> float:
        """For tiny-cuda-nn's clients. It changes nothing: backward finds a scale for each call."""
        is_half = self._current_plan(self.params).dtype == torch.float16
        return self._loss_scale or (128.0 if is_half else 1.0)

    @loss_scale.setter
    def loss_scale(self, value: float) -> None:
        self._loss_scale = as_number("loss_scale", value, positive=True)

    def _levels_changed(self) -> None:
        self._plan = None
        self._plan_ahead()

    def _check_call(self, x: Any, params: Tensor) -> None:
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a torch.Tensor, but is a {type(x).__name__}")
        if not x.is_floating_point():
            raise TypeError(f"x must have a floating-point dtype, but has {x.dtype}")
        if x.layout != torch.strided or x.is_nested:
            raise TypeError(f"x must be a dense tensor, but is nested or has layout {x.layout}")
        if x.dim() == 0 or x.shape[-1] != self._n_inputs:
            raise ValueError(
                f"x must have shape [..., {self._n_inputs}] (n_input_dims), but has {list(x.shape)}"
            )
        if params.shape != (self._n_params,):
            raise ValueError(size_mismatch(self._spec, "params", params))

    def _as_rows(self, x: Tensor, params: Tensor) -> Tensor:
        """x as a matrix, for a call that does not hand it straight to a kernel."""
        is_compiling = torch.compiler.is_compiling()
        if not is_compiling and is_eager(x, params):  # torch will read these, and checks less
            check_storage("x", x)
            check_storage("params", params)
        if not (is_compiling or x.device == params.device or self._has_warned_of_device):
            self._has_warned_of_device = True
            warnings.warn(
                f"x is on device {x.device} but the module is on {params.device}, so every call "
                "copies it",
                stacklevel=2,
            )
        rows = x if x.dim() == 2 else x.unsqueeze(0).flatten(0, -2)
        if not is_compiling and self._bounds.n_left:
            self._bounds.look(rows)
        return rows

    def forward(self, x: Tensor) -> Tensor:
        params = self.params
        plan = self._current_plan(params)
        self._check_call(x, params)
        rows, is_matrix = x, x.dim() == 2
        if not (is_matrix and x.dtype in plan.direct_dtypes and x.device == plan.device):
            plan, rows = plan.for_inputs(self._as_rows(x, params))
        elif not torch.compiler.is_compiling() and self._bounds.n_left:
            self._bounds.look(x)
        y = plan.stage(rows, params)
        if y.dtype != plan.output_dtype:
            y = y.to(plan.output_dtype)
        if y.dtype == torch.float16 and not torch.compiler.is_compiling():
            self._underflow.attach(y)
        return y if is_matrix else y.reshape(*x.shape[:-1], self._n_outputs)

    def extra_repr(self) -> str:
        shown = {"n_input_dims": self.n_input_dims, "n_output_dims": self.n_output_dims}
        shown |= {key: value for key, value in self._arguments.items() if key.endswith("_config")}
        if self._plan and self._plan.device == self.params.device:
            shown |= {"dtype": self._plan.dtype, "backend": self._plan.backend}  # type: ignore[dict-item]
        return ", ".join(f"{key}={value!r}" for key, value in shown.items())
