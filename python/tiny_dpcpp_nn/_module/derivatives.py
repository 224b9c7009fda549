"""Chooses how `Module.derivatives` runs."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._autograd.expansion import expand, expander_of, is_plain
from .._reference.expansions import Expansion
from .plan import Plan


def refresh_params(module: torch.nn.Module) -> None:
    """Pruning and torch's older normalisations work `params` out in a hook before `forward`."""
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm)):
            hook(module, ())


def _by_backward_passes(plan: Plan, x: Tensor, params: Tensor) -> Expansion:
    """One pass for each output, which keeps an encoding in its own kernels."""
    has_graph = torch.is_grad_enabled() and (x.requires_grad or params.requires_grad)
    with torch.inference_mode(False), torch.enable_grad():
        params = params.clone() if params.is_inference() else params
        # Not x itself, whose hooks would run, and on which `params` may depend.
        x = x.view_as(x) if has_graph and x.requires_grad else x.detach().clone().requires_grad_()
        y = plan.stage(x, params)
        axes = torch.eye(y.shape[1], dtype=y.dtype, device=y.device)
        rows = [
            torch.autograd.grad(y, x, axis.expand_as(y), True, has_graph, materialize_grads=True)[0]
            for axis in axes
        ]
    return Expansion(y if has_graph else y.detach(), torch.stack(rows, 2))


def derivatives(plan: Plan, x: Tensor, params: Tensor, order: int) -> tuple[Tensor, ...]:
    """For a matrix x on the plan's device. The derivatives are [rows, outputs, inputs]."""
    spec, dtype = plan.spec, torch.promote_types(plan.dtype, torch.float32)
    if (
        torch.compiler.is_dynamo_compiling()
        and order == 2
        and spec.n_params > spec.n_network_params
    ):
        eager = torch.compiler.disable(derivatives, reason="cannot trace order=2 through a grid")
        return eager(plan, x, params, order)  # type: ignore[no-any-return]
    x = x if x.dtype == dtype else x.float()
    executors = plan.executors if is_plain(x, params) else []
    if executors and spec.encoding and order == 1 and spec.n_outputs <= spec.n_inputs:
        y, *parts = _by_backward_passes(plan, x, params)
    else:
        expander = expander_of(executors[-1]) if executors else None
        y, *parts = expand(spec, expander, Expansion(x), params.to(dtype), order)
    return y.to(plan.output_dtype), *(part.mT.contiguous() for part in parts if part is not None)
