"""Conversion to and from modules of plain torch operations. Pickles name the classes here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._model.config.model import parse_again
from .._model.config.network import ACTIVATIONS
from .._model.layout import layers
from .._model.spec import Activation, ModelSpec, NetworkSpec
from .._reference.network import LEAKY_SLOPE, SHARPNESS, activate
from .._reference.stages import encoding_stage

_NAMES = {activation: name for name, activation in reversed(ACTIVATIONS.items())}
_TORCH_ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    Activation.RELU: nn.ReLU,
    Activation.LEAKY_RELU: lambda: nn.LeakyReLU(LEAKY_SLOPE),
    Activation.SILU: nn.SiLU,
    Activation.SIGMOID: nn.Sigmoid,
    Activation.TANH: nn.Tanh,
    Activation.SOFTPLUS: lambda: nn.Softplus(SHARPNESS),
}


class TorchActivation(nn.Module):
    """An activation that torch.nn lacks."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def forward(self, x: Tensor) -> Tensor:
        return activate(ACTIVATIONS[self.name], x)

    def extra_repr(self) -> str:
        return self.name


class TorchEncoding(nn.Module):
    """The encoding of the module that was made from `arguments`."""

    def __init__(self, arguments: dict[str, Any], params: Tensor) -> None:
        super().__init__()
        self._arguments = arguments
        self.params = nn.Parameter(params) if params.numel() else None
        self._make_stages()

    def _make_stages(self) -> None:
        spec = parse_again(self._arguments).encoding
        assert spec
        self._stages = [encoding_stage(spec, dtype) for dtype in (torch.float32, torch.float64)]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_stages": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._make_stages()

    def forward(self, x: Tensor) -> Tensor:
        params = x.new_empty(0) if self.params is None else self.params
        stage = self._stages[1 if params.dtype == torch.float64 else 0]
        y = stage(x.unsqueeze(0).flatten(0, -2), params)
        return y.reshape(*x.shape[:-1], y.shape[-1]).to(params.dtype)


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    if bias is not None:
        layer.bias = nn.Parameter(bias.clone())
    return layer


def _network_layers(spec: NetworkSpec, params: Tensor) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for i, (weight, bias) in enumerate(layers(spec, params)):
        if i == 0:
            weight, padding = weight.tensor_split([spec.n_inputs], 1)
            if padding.numel() and spec.input_padding:
                bias = padding.sum(1) if bias is None else bias + padding.sum(1)
        is_last = i == spec.n_hidden_layers
        n_rows = spec.n_outputs if is_last else spec.width
        modules.append(_linear(weight[:n_rows], None if bias is None else bias[:n_rows]))
        activation = spec.output_activation if is_last else spec.activation
        if activation in _TORCH_ACTIVATIONS:
            modules.append(_TORCH_ACTIVATIONS[activation]())
        elif activation != Activation.NONE:
            modules.append(TorchActivation(_NAMES[activation]))
    return modules


def to_torch(spec: ModelSpec, arguments: dict[str, Any], params: Tensor) -> nn.Sequential:
    params = params.detach().to(torch.promote_types(params.dtype, torch.float32))
    network, tables = params.tensor_split([spec.n_network_params])
    modules: list[nn.Module] = [TorchEncoding(arguments, tables.clone())] if spec.encoding else []
    if spec.network:
        modules += _network_layers(spec.network, network)
    return nn.Sequential(*modules)


def _activation_name(module: nn.Module) -> str:
    if isinstance(module, TorchActivation):
        return module.name
    for activation, make in _TORCH_ACTIVATIONS.items():
        ours = make()
        settings = [key for key in ("negative_slope", "beta", "threshold") if hasattr(ours, key)]
        if type(module) is type(ours) and all(vars(module)[k] == vars(ours)[k] for k in settings):
            return _NAMES[activation]
    allowed = ", ".join(repr(make()) for make in _TORCH_ACTIVATIONS.values())
    raise ValueError(f"sequential may hold Linear, Identity, {allowed}, but holds {module!r}")


def _flattened(module: nn.Module) -> list[nn.Module]:
    kinds = [kind for kind in (nn.Sequential, nn.Linear) if isinstance(module, kind)]
    has_hooks = module._forward_hooks or module._forward_pre_hooks
    if has_hooks or any(type(module).forward is not kind.forward for kind in kinds):
        raise ValueError(
            f"in sequential, {type(module).__name__} has a hook or a forward method of its own, "
            "which a Network would not run"
        )
    if isinstance(module, nn.Sequential):
        return [leaf for child in module for leaf in _flattened(child)]
    return [] if type(module) is nn.Identity else [module]


def read_sequential(sequential: nn.Module) -> tuple[list[nn.Linear], dict[str, Any]]:
    """The linear layers, and the network config that has their shape."""
    if not isinstance(sequential, nn.Sequential | nn.Linear):
        kind = type(sequential).__name__
        raise TypeError(f"sequential must be a torch.nn.Sequential, but is a {kind}")
    linears: list[nn.Linear] = []
    activations: list[str] = []
    for module in _flattened(sequential):
        if isinstance(module, nn.Linear):
            linears.append(module)
            activations.append("None")
            continue
        name = _activation_name(module)
        if not linears or activations[-1] != "None":
            raise ValueError(f"in sequential, {module!r} must directly follow a Linear")
        activations[-1] = name
    if not linears:
        raise ValueError("sequential must hold at least one Linear, but holds none")
    widths = {m.out_features for m in linears[:-1]} | {m.in_features for m in linears[1:]}
    for what, found in (("width", widths), ("activation", set(activations[:-1]))):
        if len(found) > 1:
            raise ValueError(f"hidden layers must have one {what}, but have {sorted(found)}")
    # A padding column can hold the first layer's bias.
    needs_storage = linears[1:] if linears[0].in_features % 16 else linears
    return linears, {
        "otype": "FullyFusedMLP",
        "n_neurons": max(widths, default=16),
        "n_hidden_layers": len(linears) - 1,
        "activation": activations[0] if widths else "None",
        "output_activation": activations[-1],
        "bias": any(linear.bias is not None for linear in needs_storage),
    }


@torch.no_grad()
def copy_linears(linears: list[nn.Linear], spec: NetworkSpec, params: Tensor) -> None:
    params.zero_()
    for linear, (weight, bias) in zip(linears, layers(spec, params.detach()), strict=True):
        n_rows, n_columns = linear.weight.shape
        weight[:n_rows, :n_columns] = linear.weight
        if linear.bias is not None:
            (weight[:, n_columns] if bias is None else bias)[:n_rows] = linear.bias
