"""Decides what runs each part of a model on one device."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .. import _backends
from .._autograd.registry import share
from .._autograd.rules import ExecutorStage
from .._backends import tuning
from .._backends.checked import CheckedExecutor
from .._backends.executor import Executor, NativeExecutor
from .._backends.matmul import MatmulExecutor
from .._model.spec import EncodingSpec, ModelSpec, NetworkSpec
from .._reference.encodings import coordinates
from .._reference.stages import (
    Stage,
    TorchNetwork,
    chain,
    encoding_stage,
    has_kernel,
    reference_stage,
)
from .shortcut import Shortcut


@dataclass(frozen=True)
class Plan:
    spec: ModelSpec
    stage: Stage
    name: str
    executors: list[Executor]
    device: torch.device
    params_dtype: torch.dtype
    dtype: torch.dtype
    output_dtype: torch.dtype
    native: _backends.Backend | None
    direct_dtypes: tuple[torch.dtype, ...]  # in which x goes straight to a native kernel
    on_coordinates: Plan | None  # the same model, for inputs that have been shifted already
    on_matmul: Plan | None  # the same model on torch's products, if those may prove faster

    def __deepcopy__(self, memo: object) -> Plan:
        """torch copies a parametrized module attribute by attribute."""
        return self

    def fastest(self) -> Plan:
        if self.on_matmul and self.executors[-1].is_slower_than_matmul:
            return self if torch.are_deterministic_algorithms_enabled() else self.on_matmul
        return self

    def for_inputs(self, x: Tensor) -> tuple[Plan, Tensor]:
        """The plan that takes these rows, and them on its device. Float64 is shifted first."""
        if x.dtype != torch.float64 or self.dtype == torch.float64:
            return self, x.to(self.device)
        if self.on_coordinates and self.spec.encoding:
            return self.on_coordinates, coordinates(self.spec.encoding, x).to(self.device)
        return self, x.float().to(self.device)

    @cached_property
    def encoding(self) -> Stage:
        """The encoding alone, in native kernels that write float32."""
        assert self.native and self.spec.encoding
        builder = _Builder(self.native, self.dtype)
        return encoding_stage(self.spec.encoding, torch.float32, builder.parts_stage)

    @cached_property
    def first_output(self) -> Stage:
        """Output 0 alone, in float32. Up to 16 outputs have the same parameters as one."""
        assert self.native and self.spec.network and self.spec.n_outputs <= 16
        spec = replace(self.spec, network=replace(self.spec.network, n_outputs=1))
        return _Builder(self.native, self.dtype).model_stage(spec, torch.float32)[0]

    @property
    def backend(self) -> str:
        """`name`, unless the check on first use has since handed an executor to the reference."""
        rejected = [executor.is_rejected for executor in self.executors]
        if not any(rejected) or "reference" in self.name:
            return self.name
        native, plus, rest = self.name.partition("+")
        return ("reference" if all(rejected) else f"{native}+reference") + plus + rest


def default_dtype(spec: ModelSpec, backend: _backends.Backend | None) -> torch.dtype:
    name = backend.name if backend else None
    is_half = name == "cuda" or (name == "sycl" and spec.network is not None)
    return torch.float16 if is_half else torch.float32


class _Builder:
    """Makes the stages of one model on a native back end."""

    def __init__(
        self, backend: _backends.Backend, dtype: torch.dtype, may_fuse: bool = True
    ) -> None:
        self.backend, self.may_fuse = backend, may_fuse
        self.matrix_unit = backend.matrix_unit(dtype)
        self.dtype = torch.float32 if backend.name == "cpu" and not self.matrix_unit else dtype
        self.executors: list[Executor] = []

    def fuses(self, network: NetworkSpec) -> bool:
        return (
            self.may_fuse
            and network.is_fusable(self.backend.name)
            and self.backend.has_networks(self.dtype)
        )

    def executor_stage(self, spec: ModelSpec, output_dtype: torch.dtype) -> Stage:
        backend, dtype = self.backend, self.dtype
        arguments = (spec, dtype, dtype if output_dtype == dtype else torch.float32)

        is_matmul = bool(spec.network and not self.fuses(spec.network))

        def make() -> Executor:
            if is_matmul:
                return MatmulExecutor(*arguments)
            if tuning.is_wanted(backend) and spec.n_params:
                return tuning.TunedExecutor(*arguments, backend)
            return (CheckedExecutor if backend.is_checked else NativeExecutor)(*arguments, backend)

        identity = (backend.name, backend.device, backend.settings, arguments, is_matmul)
        self.executors.append(share(identity, make))
        return ExecutorStage(self.executors[-1])

    def parts_stage(self, parts: EncodingSpec) -> Stage:
        return self.executor_stage(ModelSpec(parts, None), torch.float32)

    def model_stage(self, spec: ModelSpec, output_dtype: torch.dtype) -> tuple[Stage, str]:
        """The stage, and the name that tells users which parts of it are not fused."""
        encoding, network, names = spec.encoding, spec.network, [self.backend.name]
        is_fused = not network or self.fuses(network)
        unit = [self.matrix_unit] if network and self.matrix_unit else []
        if is_fused and (not encoding or (encoding.parts and all(map(has_kernel, encoding.parts)))):
            return self.executor_stage(spec, output_dtype), "+".join(names + unit)

        first = encoding_stage(encoding, torch.float32, self.parts_stage) if encoding else None
        if not network:
            stage = chain(spec, first, None)
        elif is_fused or self.dtype == torch.float16:
            stage = chain(spec, first, self.executor_stage(ModelSpec(None, network), output_dtype))
        elif self.backend.name == "cpu":
            stage = chain(spec, first, TorchNetwork(network, self.dtype))
        else:
            second = self.executor_stage(ModelSpec(None, network), output_dtype)
            stage = Shortcut(spec, first, TorchNetwork(network, self.dtype), second)
        if encoding and not all(map(has_kernel, encoding.leaves())):
            is_partly_native = any(
                isinstance(executor, NativeExecutor) for executor in self.executors
            )
            names = [*names, "reference"] if is_partly_native else ["reference"]
        return stage, "+".join(names + (unit if is_fused else ["matmul"]))


def make_plan(
    spec: ModelSpec,
    choice: str,
    device: torch.device,
    params_dtype: torch.dtype,
    dtype: torch.dtype | None,
    output_dtype: torch.dtype | None,
) -> Plan:
    """None, for either of the last two, means what suits the device and the parameters."""
    if params_dtype == torch.float64 or (dtype is None and params_dtype != torch.float32):
        dtype = params_dtype
    backend = None if dtype == torch.float64 else _backends.select(choice, device)
    # A 16-bit output would get a 16-bit gradient, in which the 1/N of a mean loss underflows.
    output_dtype = output_dtype or dtype or torch.float32
    dtype = dtype or default_dtype(spec, backend)

    def plan_for(spec: ModelSpec, on_coordinates: Plan | None, may_fuse: bool = True) -> Plan:
        executors: list[Executor] = []
        if backend:
            builder = _Builder(backend, dtype, may_fuse)
            (stage, name), executors = builder.model_stage(spec, output_dtype), builder.executors
        else:
            stage = reference_stage(spec, torch.promote_types(dtype, torch.float32))
            name = "reference"
        direct: tuple[torch.dtype, ...] = ()
        if isinstance(stage, ExecutorStage) and isinstance(stage.executor, NativeExecutor):
            direct = (torch.float32, stage.input_dtype) if params_dtype == torch.float32 else ()
        dtypes = (params_dtype, dtype, output_dtype)
        is_raced = spec.network and executors and isinstance(executors[-1], tuning.TunedExecutor)
        rival = plan_for(spec, on_coordinates, False) if is_raced and may_fuse else None
        return Plan(
            spec, stage, name, executors, device, *dtypes, backend, direct, on_coordinates, rival
        )

    twin = None
    if dtype != torch.float64 and spec.encoding and spec.encoding.shifts_inputs:
        twin = plan_for(replace(spec, encoding=spec.encoding.on_coordinates()), None)
    plan = plan_for(spec, twin)
    for executor in plan.executors:
        if isinstance(executor, NativeExecutor):
            executor.compile_ahead()
    return plan
