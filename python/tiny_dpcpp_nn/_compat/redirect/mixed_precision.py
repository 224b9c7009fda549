"""Autocast and gradient scaling, which torch would switch off for want of CUDA."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.amp import autocast_mode
from torch.utils._pytree import tree_map_only

from ...amp import GradScaler
from .patching import Function, names_cuda, wrapping
from .target import Target

# CUDA's autocast runs these in float32, since they overflow or lose accuracy in float16. That of
# xpu does too, but the CPU's leaves them as they come.
_IN_FLOAT32 = """
    acos asin cosh cosine_similarity cumprod cumsum dist erfinv exp expm1 group_norm layer_norm
    linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp norm.Scalar
    norm.ScalarOpt_dim pdist pow.Scalar pow.Tensor_Scalar pow.Tensor_Tensor reciprocal renorm rsqrt
    sinh softmax.int softplus sum sum.dim_IntList tan
"""
# And it gives the arguments of these the widest of their types.
_IN_WIDEST = "addcdiv addcmul atan2 bilinear cross dot index_put scatter_add tensordot vdot"
# These it runs in the lower precision. The CPU's has the other products already.
_IN_LOWER = "addmv addr einsum mv"
_HALVES = (torch.float16, torch.bfloat16)


def install(target: Target) -> None:
    _redirect_autocast(target)
    if target.is_host:
        _cast_as_cuda_does()
    _replace_scalers()


def _redirect_autocast(target: Target) -> None:
    """A region for the target also sets CUDA's flags, which programs and `custom_fwd` ask about.

    It may be opened under the target's own name, from a tensor's `device.type`.
    """

    @wrapping(torch.autocast, "__init__")
    def _(
        init: Function, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if names_cuda(device_type):
            device_type, dtype = target.kind, dtype or torch.get_autocast_dtype("cuda")
        self._cuda_states = [] if device_type == target.kind else None
        # Every device can cast to float32, but torch's constructor lets only CUDA ask for it.
        is_float32 = device_type == target.kind and dtype == torch.float32
        init(self, device_type, torch.float16 if is_float32 else dtype, *args, **kwargs)
        if is_float32:
            self.fast_dtype = dtype

    def exchange(is_enabled: bool, dtype: torch.dtype) -> tuple[bool, torch.dtype]:
        before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
        torch.set_autocast_enabled("cuda", is_enabled)
        torch.set_autocast_dtype("cuda", dtype)
        return before

    @wrapping(torch.autocast, "__enter__")
    def _(enter: Function, self: Any) -> Any:
        if self._cuda_states is not None:
            dtype = self.fast_dtype if self._enabled else torch.get_autocast_dtype("cuda")
            self._cuda_states.append(exchange(self._enabled, dtype))
        return enter(self)

    @wrapping(torch.autocast, "__exit__")
    def _(leave: Function, self: Any, *error: Any) -> Any:
        if self._cuda_states:
            exchange(*self._cuda_states.pop())
        return leave(self, *error)

    @wrapping(autocast_mode, "_cast")  # for custom_fwd(cast_inputs=...)
    def _(cast: Function, value: Any, device_type: str, dtype: torch.dtype) -> Any:
        return cast(value, target.kind if names_cuda(device_type) else device_type, dtype)


def _run_in(dtype: torch.dtype | None, operator: Function, /, *args: Any, **kwargs: Any) -> Any:
    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.dtype in (*_HALVES, torch.float32) else tensor

    if dtype:
        args = tree_map_only(Tensor, cast, args)
    torch.set_autocast_enabled("cpu", False)
    try:
        return operator(*args, **kwargs)
    finally:
        torch.set_autocast_enabled("cpu", True)


@functools.cache  # which keeps the library, and so its kernels, alive
def _cast_as_cuda_does() -> torch.library.Library:
    def in_float32(operator: Function, *args: Any, **kwargs: Any) -> Any:
        has_half = any(isinstance(arg, Tensor) and arg.dtype in _HALVES for arg in args)
        return _run_in(torch.float32 if has_half else None, operator, *args, **kwargs)

    def in_widest(operator: Function, *args: Any, **kwargs: Any) -> Any:
        is_mixed = any(isinstance(arg, Tensor) and arg.dtype == torch.float32 for arg in args)
        return _run_in(torch.float32 if is_mixed else None, operator, *args, **kwargs)

    def in_lower(operator: Function, *args: Any, **kwargs: Any) -> Any:
        return _run_in(torch.get_autocast_dtype("cpu"), operator, *args, **kwargs)

    library = torch.library.Library("aten", "IMPL")
    for names, rule in ((_IN_FLOAT32, in_float32), (_IN_WIDEST, in_widest), (_IN_LOWER, in_lower)):
        for name in names.split():
            packet, _, overload = name.partition(".")
            operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
            if not operator.has_kernel_for_dispatch_key("AutocastCPU"):
                library.impl(operator, functools.partial(rule, operator), "AutocastCPU")
    return library


class CudaGradScaler(GradScaler):
    """torch.cuda.amp.GradScaler, which has no `device` argument."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("cuda", *args, **kwargs)


def _replace_scalers() -> None:
    for modules, scaler in (
        ((torch, torch.amp, torch.amp.grad_scaler), GradScaler),
        ((torch.cuda.amp, torch.cuda.amp.grad_scaler), CudaGradScaler),
    ):
        for module in modules:
            vars(module)["GradScaler"] = scaler
