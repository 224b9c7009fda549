"""Chooses how `Module.derivatives` runs: a backward pass for each output, or one pass of jets."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._autograd.jets import jet_kernels_of, model_jet
from .._autograd.rules import ExecutorStage
from .._backends.route import Route, route
from .._model.config.reader import as_count
from .._model.spec import ModelSpec
from .._reference.encodings import coordinates
from .._reference.jets import Jet, joined_jets, stage_jet
from .._reference.stages import Parallel, Stage, share_out
from .plan import Plan


def refresh_params(module: torch.nn.Module) -> None:
    """Pruning and torch's older normalisations work `params` out in a hook before `forward`."""
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm)):
            hook(module, ())


def chosen_outputs(outputs: Any, n_outputs: int) -> list[int]:
    """The outputs that None, a slice, an index or a sequence of indices selects."""
    if outputs is None or isinstance(outputs, slice):
        chosen = list(range(n_outputs))[outputs or slice(None)]
    else:
        indices = outputs if isinstance(outputs, list | tuple | range) else [outputs]
        chosen = [as_count("outputs", i, -n_outputs, n_outputs - 1) % n_outputs for i in indices]
    if n_outputs and not chosen:
        raise ValueError(f"outputs must select at least one of {n_outputs}, but is {outputs}")
    return chosen


def _by_backward_passes(plan: Plan, x: Jet, params: Tensor, chosen: list[int]) -> list[Tensor]:
    rows = x.values
    has_graph = torch.is_grad_enabled() and (rows.requires_grad or params.requires_grad)
    with torch.inference_mode(False), torch.enable_grad():
        params = params.clone() if params.is_inference() else params
        # Not the caller's x itself, whose hooks would run, and on which `params` may depend.
        if has_graph and rows.requires_grad:
            rows = rows.view_as(rows)
        else:
            rows = (rows.clone() if rows.is_inference() else rows.detach()).requires_grad_()
        y = plan.stage(rows, params)
        gradients: list[Tensor] = []
        for output in chosen:
            dy = y.new_zeros(y.shape[1])
            dy[output].fill_(1)
            found = torch.autograd.grad(
                y, rows, dy.expand_as(y), True, has_graph, materialize_grads=True
            )
            gradients += found
    first = torch.stack(gradients, 1) if len(chosen) > 1 else gradients[0][:, None]
    if x.first is not None:
        first = (first[:, :, None] * x.first[:, None]).sum(3)
    return [y if has_graph else y.detach(), first]


def _native_jet(stage: Stage, x: Jet, params: Tensor) -> Jet:
    """An encoding's jet of order 1. In a kernel, each direction of a sample is a row."""
    if isinstance(stage, Parallel):
        shares = share_out(params, stage.sizes)
        jets = [_native_jet(child, x, shares[i]) for i, child in enumerate(stage.stages)]
        return joined_jets(stage.join, jets)
    if not isinstance(stage, ExecutorStage):
        return stage_jet(stage, x, params, 1)
    rows = x.values[:, None].expand(-1, x.n_directions, -1).flatten(0, 1)
    first = stage.along(rows, params, x.directions().flatten(0, 1))
    return Jet(stage(x.values, params), first.unflatten(0, (len(x.values), x.n_directions)))


def _by_jets(plan: Plan, x: Jet, params: Tensor, order: int, is_native: bool) -> Jet:
    spec, kernels = plan.spec, jet_kernels_of(plan.executors[-1]) if is_native else None
    if not (is_native and spec.encoding and (order == 1 or spec.encoding.is_linear_on_axes)):
        return model_jet(spec, kernels, x, params, order)
    weights, tables = share_out(params, [spec.n_network_params, spec.encoding.n_params])
    features = _native_jet(plan.encoding, x, tables)
    if spec.network:
        return model_jet(ModelSpec(None, spec.network), kernels, features, weights, order)
    assert features.first is not None
    return features._replace(second=features.first * 0 if order == 2 else None)


def derivatives(
    plan: Plan, x: Tensor, params: Tensor, order: int, chosen: list[int]
) -> list[Tensor]:
    """For a matrix x. The derivatives are [rows, chosen outputs, inputs]."""
    spec, dtype = plan.spec, torch.promote_types(plan.dtype, torch.float32)
    if torch.compiler.is_dynamo_compiling() and order == 2 and spec.grids:
        eager = torch.compiler.disable(derivatives, reason="cannot trace order=2 through a grid")
        return eager(plan, x, params, order, chosen)  # type: ignore[no-any-return]
    if x.dtype == torch.float64 and plan.on_coordinates and (encoding := spec.encoding):
        shifted = stage_jet(lambda x, _: coordinates(encoding, x), Jet(x), params, 1)
        plan, jet = plan.on_coordinates, Jet(*[part.to(plan.device) for part in shifted[:2]])  # type: ignore[union-attr]
    else:
        jet = Jet(x.to(dtype).to(plan.device))

    is_eager = route(x, params) is Route.KERNEL
    # A backward pass costs about what a direction does in an encoding, and two in a network.
    n_passes = len(chosen) * (1 if spec.encoding else 2)
    if is_eager and order == 1 and 0 < n_passes <= spec.n_inputs:
        y, *parts = _by_backward_passes(plan, jet, params, chosen)
    else:
        is_native = is_eager and bool(plan.executors)
        y, *both = _by_jets(plan, jet, params.to(dtype), order, is_native)
        parts = [_columns(part, chosen).mT.contiguous() for part in both if part is not None]
    return [y.to(plan.output_dtype), *parts]


def _columns(part: Tensor, chosen: list[int]) -> Tensor:
    """Indexing by a list would copy the list to the device, which a graph cannot capture."""
    if chosen == list(range(part.shape[2])):
        return part
    return torch.stack([part[:, :, output] for output in chosen], 2)
