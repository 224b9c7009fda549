"""Decides what runs each part of a model on one device."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

import torch

from . import _backends
from ._autograd import KernelStage
from ._kernel import NativeKernel
from ._matmul import MatmulKernel
from ._ops import KERNELS
from ._spec import EncodingSpec, ModelSpec
from ._stages import Stage, TorchNetwork, chain, encoding_stage, has_kernel, reference_stage

DEFAULT_LOSS_SCALE = 128.0


@dataclass(frozen=True)
class Plan:
    stage: Stage
    backend: str
    device: torch.device
    params_dtype: torch.dtype
    dtype: torch.dtype
    output_dtype: torch.dtype
    loss_scale: float


def default_dtype(spec: ModelSpec, backend: _backends.Backend | None) -> torch.dtype:
    name = backend.name if backend else None
    is_half = name == "cuda" or (name == "sycl" and spec.network is not None)
    return torch.float16 if is_half else torch.float32


def _kernel_stage(
    backend: _backends.Backend,
    spec: ModelSpec,
    dtype: torch.dtype,
    output_dtype: torch.dtype,
    loss_scale: float,
) -> Stage:
    """Equal models share a kernel. Its key is the same in every process, for compiler caches."""
    arguments = (spec, dtype, dtype if output_dtype == dtype else torch.float32)
    identity = repr((backend.name, backend.device, backend.settings, arguments, loss_scale))
    key = hashlib.sha256(identity.encode()).hexdigest()[:32]
    if key not in KERNELS:
        if spec.network and not spec.network.is_fusable:
            KERNELS[key] = MatmulKernel(*arguments)
        else:
            kind = backend.checks.CheckedKernel if backend.checks else NativeKernel
            KERNELS[key] = kind(*arguments, backend, loss_scale)
    return KernelStage(key)


def _native_stage(
    backend: _backends.Backend,
    spec: ModelSpec,
    dtype: torch.dtype,
    output_dtype: torch.dtype,
    loss_scale: float,
) -> tuple[Stage, str]:
    """The stage, and the name that tells users which parts of it are not fused."""
    encoding, network = spec.encoding, spec.network
    if backend.name == "cpu":
        dtype = torch.float32
    has_dtype = backend.name == "cpu" or dtype != torch.float32
    network_is_native = not network or (network.is_fusable and has_dtype)
    encoding_is_native = not encoding or (encoding.parts and all(map(has_kernel, encoding.parts)))
    if network_is_native and encoding_is_native:
        return _kernel_stage(backend, spec, dtype, output_dtype, loss_scale), backend.name

    def native_parts(parts: EncodingSpec) -> Stage:
        return _kernel_stage(backend, ModelSpec(parts, None), dtype, torch.float32, loss_scale)

    names = [backend.name]
    first = second = None
    if encoding:
        first = encoding_stage(encoding, torch.float32, native_parts)
        served = [has_kernel(leaf) for leaf in encoding.leaves()]
        if not all(served):
            is_partly_native = any(served) or (network and network_is_native)
            names = [*names, "reference"] if is_partly_native else ["reference"]
    if network and (network_is_native or dtype == torch.float16):
        second = _kernel_stage(backend, ModelSpec(None, network), dtype, output_dtype, loss_scale)
    elif network:
        second = TorchNetwork(network, dtype)
    if not network_is_native:
        names.append("matmul")
    return chain(spec, first, second), "+".join(names)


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
        stage, name = _native_stage(backend, spec, dtype, output_dtype, loss_scale)
    else:
        stage, name = reference_stage(spec, torch.promote_types(dtype, torch.float32)), "reference"
    return Plan(stage, name, device, params_dtype, dtype, output_dtype, loss_scale)
