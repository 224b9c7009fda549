"""Decides what runs each part of a model on one device."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from .. import _backends
from .._autograd.registry import share
from .._autograd.rules import ExecutorStage
from .._backends.executor import Executor, NativeExecutor
from .._backends.first_use import CheckedExecutor
from .._backends.matmul import MatmulExecutor
from .._model.spec import EncodingSpec, ModelSpec, NetworkSpec
from .._reference.stages import (
    Stage,
    TorchNetwork,
    chain,
    encoding_stage,
    has_kernel,
    reference_stage,
)
from .shortcut import Shortcut

DEFAULT_LOSS_SCALE = 128.0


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
    loss_scale: float
    direct_dtypes: tuple[torch.dtype, ...]  # in which x goes straight to a native kernel

    def __deepcopy__(self, memo: object) -> Plan:
        """torch copies a parametrized module attribute by attribute."""
        return self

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

    def __init__(self, backend: _backends.Backend, dtype: torch.dtype, loss_scale: float) -> None:
        self.backend, self.loss_scale = backend, loss_scale
        self.dtype = torch.float32 if backend.name == "cpu" else dtype
        self.executors: list[Executor] = []

    def fuses(self, network: NetworkSpec) -> bool:
        return network.is_fusable(self.backend.name) and self.backend.has_networks(self.dtype)

    def executor_stage(self, spec: ModelSpec, output_dtype: torch.dtype) -> Stage:
        backend, dtype = self.backend, self.dtype
        arguments = (spec, dtype, dtype if output_dtype == dtype else torch.float32)

        def make() -> Executor:
            if spec.network and not self.fuses(spec.network):
                return MatmulExecutor(*arguments)
            return (CheckedExecutor if backend.is_checked else NativeExecutor)(*arguments, backend)

        identity = (backend.name, backend.device, backend.settings, arguments)
        callee = share(identity, make, self.loss_scale)
        self.executors.append(callee.executor)
        return ExecutorStage(callee)

    def parts_stage(self, parts: EncodingSpec) -> Stage:
        return self.executor_stage(ModelSpec(parts, None), torch.float32)

    def model_stage(self, spec: ModelSpec, output_dtype: torch.dtype) -> tuple[Stage, str]:
        """The stage, and the name that tells users which parts of it are not fused."""
        encoding, network, names = spec.encoding, spec.network, [self.backend.name]
        is_fused = not network or self.fuses(network)
        if is_fused and (not encoding or (encoding.parts and all(map(has_kernel, encoding.parts)))):
            return self.executor_stage(spec, output_dtype), self.backend.name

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
        return stage, "+".join(names if is_fused else [*names, "matmul"])


def make_plan(
    spec: ModelSpec,
    choice: str,
    device: torch.device,
    params_dtype: torch.dtype,
    dtype: torch.dtype | None,
    output_dtype: torch.dtype | None,
    loss_scale: float | None,
) -> Plan:
    """None, for any of the last three, means what suits the device and the parameters."""
    if params_dtype == torch.float64 or (dtype is None and params_dtype != torch.float32):
        dtype = params_dtype
    backend = None if dtype == torch.float64 else _backends.select(choice, device)
    dtype = dtype or default_dtype(spec, backend)
    output_dtype = output_dtype or dtype
    loss_scale = loss_scale or (DEFAULT_LOSS_SCALE if dtype == torch.float16 else 1.0)
    if backend:
        builder = _Builder(backend, dtype, loss_scale)
        stage, name = builder.model_stage(spec, output_dtype)
        executors = builder.executors
    else:
        stage, name = reference_stage(spec, torch.promote_types(dtype, torch.float32)), "reference"
        executors = []
    is_direct = isinstance(stage, ExecutorStage) and isinstance(stage.executor, NativeExecutor)
    direct = (
        (torch.float32, executors[0].input_dtype)
        if is_direct and params_dtype == torch.float32
        else ()
    )
    return Plan(
        spec, stage, name, executors, device, params_dtype, dtype, output_dtype, loss_scale, direct
    )
