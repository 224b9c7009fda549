"""Conversion to and from modules of plain torch operations. Pickles name the classes here."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .._backends.tensors import has_float64
from .._model.config.model import parse_again
from .._model.config.network import ACTIVATIONS
from .._model.layout import layers
from .._model.spec import Activation, ModelSpec, NetworkSpec, Nonlinearity
from .._reference.activations import LEAKY_SLOPE, activate
from .._reference.stages import encoding_stage
from . import pickles
from .levels import WithLevels

_NAMES = {activation: name for name, activation in reversed(ACTIVATIONS.items())}
_TORCH_ACTIVATIONS: dict[Activation, Callable[[Any], nn.Module]] = {
    Activation.RELU: lambda _: nn.ReLU(),
    Activation.LEAKY_RELU: lambda _: nn.LeakyReLU(LEAKY_SLOPE),
    Activation.SILU: lambda _: nn.SiLU(),
    Activation.SIGMOID: lambda _: nn.Sigmoid(),
    Activation.TANH: lambda _: nn.Tanh(),
    Activation.SOFTPLUS: nn.Softplus,
    Activation.GELU: lambda _: nn.GELU(),
    Activation.ELU: lambda _: nn.ELU(),
}
_SETTINGS = ("negative_slope", "threshold", "approximate", "alpha")  # that must be ours
_FACTOR_KEYS = {Activation.SOFTPLUS: "softplus_beta", Activation.SINE: "sine_omega"}
_NONE = Nonlinearity(Activation.NONE)


class _Scriptable(nn.Module):
    """torch.jit.script cannot read the reference's code, so it is given a trace of it."""

    def _trace(self) -> None:
        """Sets attributes whose names start with `_traced`."""
        raise NotImplementedError

    def __prepare_scriptable__(self) -> nn.Module:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore", torch.jit.TracerWarning)  # about the constants
            self._trace()
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if not key.startswith("_traced")}


class TorchActivation(_Scriptable):
    """An activation that torch.nn lacks. `omega` is that of a Sine."""

    omega = 1.0  # older pickles have none

    def __init__(self, name: str, omega: float = 1.0) -> None:
        super().__init__()
        self.name, self.omega = name, omega

    def _activate(self, x: Tensor) -> Tensor:
        return activate(Nonlinearity(ACTIVATIONS[self.name], self.omega), x)

    def _trace(self) -> None:
        self._traced = torch.jit.trace(lambda x: self._activate(x), torch.zeros(1, device="cpu"))

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return self._traced(x)  # type: ignore[no-any-return]
        return self._activate(x)

    def extra_repr(self) -> str:
        return self.name if self.omega == 1 else f"{self.name}, omega={self.omega}"


class TorchSkip(nn.Sequential):
    """The result of these layers, followed by their input."""

    def forward(self, input: Tensor) -> Tensor:
        values = input
        for layer in self:
            values = layer(values)
        return torch.cat([values, input], -1)


class TorchEncoding(_Scriptable, WithLevels):
    """The encoding of the module that was made from `arguments`."""

    __jit_unused_properties__ = ("n_active_levels",)  # type: ignore[assignment]
    __jit_ignored_attributes__ = ("_arguments", "_n_active_levels", "_spec", "_stages")

    def __init__(
        self, arguments: dict[str, Any], params: Tensor, n_active_levels: int | None = None
    ) -> None:
        super().__init__()
        self._arguments, self._n_active_levels = arguments, n_active_levels
        self.params = nn.Parameter(params) if params.numel() else None
        # It gives the result's dtype. As a buffer, TorchScript would put it in the state dict.
        self._empty: Tensor | None = params.new_empty(0)
        self._levels_changed()

    def _levels_changed(self) -> None:
        self._spec = parse_again(self._arguments)
        spec = self._spec.with_active_levels(self._n_active_levels).encoding
        assert spec
        self._stages = [encoding_stage(spec, dtype) for dtype in (torch.float32, torch.float64)]

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_spec": None, "_stages": None, "_format": pickles.FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # With no params, an older pickle's result follows its input.
        super().__setstate__({"_empty": None, **pickles.upgraded(state)})
        self._levels_changed()

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        self._empty = None if self._empty is None else fn(self._empty)
        return super()._apply(fn, *args, **kwargs)  # type: ignore[no-untyped-call]

    def _encode(self, rows: Tensor, params: Tensor) -> Tensor:
        return self._stages[1 if params.dtype == torch.float64 else 0](rows, params)

    def _trace(self) -> None:
        def trace(rows: Tensor) -> Any:
            return torch.jit.trace(
                lambda x, p: self._encode(x, p), (rows, params), check_trace=False
            )

        params = self._params_for(torch.empty(0)).detach()
        rows = params.new_zeros(2, self._spec.n_inputs)
        self._traced = self._traced_float64 = trace(rows)
        if has_float64(params.device):  # Such inputs are shifted before they are narrowed.
            self._traced_float64 = trace(rows.double())

    def _params_for(self, x: Tensor) -> Tensor:
        if self.params is not None:
            return self.params
        return x.new_empty(0) if self._empty is None else self._empty

    def forward(self, x: Tensor) -> Tensor:
        rows = x.unsqueeze(0).flatten(0, -2)
        params = self._params_for(x)
        if not torch.jit.is_scripting():
            y = self._encode(rows, params)
        elif x.dtype == torch.float64:
            y = self._traced_float64(rows, params)
        else:
            y = self._traced(rows, params)
        return y.reshape(x.shape[:-1] + y.shape[1:]).to(params.dtype)  # type: ignore[no-any-return]


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    if bias is not None:
        layer.bias = nn.Parameter(bias.clone())
    return layer


def _network_layers(spec: NetworkSpec, params: Tensor) -> list[nn.Module]:
    modules: list[nn.Module] = []
    for i, (weight, bias) in enumerate(layers(spec, params)):
        if i in spec.skip_layers:
            modules = [TorchSkip(*modules)]
        if spec.reads_input(i):
            weight, padding = weight.tensor_split([weight.shape[1] - -spec.n_inputs % 16], 1)
            if padding.numel() and spec.input_padding:
                bias = padding.sum(1) if bias is None else bias + padding.sum(1)
        n_rows = spec.n_outputs if i == spec.n_hidden_layers else spec.width
        modules.append(_linear(weight[:n_rows], None if bias is None else bias[:n_rows]))
        kind, factor = spec.nonlinearity(i)
        if kind in _TORCH_ACTIVATIONS:
            modules.append(_TORCH_ACTIVATIONS[kind](factor))
        elif kind != Activation.NONE:
            modules.append(TorchActivation(_NAMES[kind], factor or 1.0))
    return modules


def to_torch(
    spec: ModelSpec, arguments: dict[str, Any], params: Tensor, n_active_levels: int | None
) -> nn.Sequential:
    params = params.detach().to(torch.promote_types(params.dtype, torch.float32))
    network, tables = params.tensor_split([spec.n_network_params])
    modules: list[nn.Module] = (
        [TorchEncoding(arguments, tables.clone(), n_active_levels)] if spec.encoding else []
    )
    if spec.network:
        modules += _network_layers(spec.network, network)
    return nn.Sequential(*modules)


def _nonlinearity(module: nn.Module) -> Nonlinearity:
    if isinstance(module, TorchActivation):
        kind = ACTIVATIONS[module.name]
        return Nonlinearity(kind, module.omega if kind == Activation.SINE else None)
    for kind, make in _TORCH_ACTIVATIONS.items():
        beta = getattr(module, "beta", None)
        ours = make(beta)
        if type(module) is type(ours) and all(
            vars(module).get(k) == vars(ours).get(k) for k in _SETTINGS
        ):
            return Nonlinearity(kind, beta)
    allowed = ", ".join(repr(make("any")) for make in _TORCH_ACTIVATIONS.values())
    raise ValueError(f"sequential may hold Linear, Identity, {allowed}, but holds {module!r}")


def _flattened(module: nn.Module, found: list[nn.Module]) -> list[nn.Module]:
    """Adds the leaves to `found`. A TorchSkip follows its own."""
    kind = next((k for k in (TorchSkip, nn.Sequential, nn.Linear) if isinstance(module, k)), None)
    has_hooks = module._forward_hooks or module._forward_pre_hooks
    if has_hooks or (kind and type(module).forward is not kind.forward):
        raise ValueError(
            f"in sequential, {type(module).__name__} has a hook or a forward method of its own, "
            "which a Network would not run"
        )
    if kind is TorchSkip and found:
        raise ValueError("in sequential, a skip connection must start at the input")
    if isinstance(module, nn.Sequential):
        for child in module:
            _flattened(child, found)
    if kind is not nn.Sequential and type(module) is not nn.Identity:
        found.append(module)
    return found


def _only(what: str, found: set[Any], default: Any) -> Any:
    if len(found) > 1:
        raise ValueError(f"{what}, but have {sorted(found)}")
    return next(iter(found), default)


def read_sequential(sequential: nn.Module) -> tuple[list[nn.Linear], dict[str, Any]]:
    """The linear layers, and the network config that has their shape."""
    if not isinstance(sequential, nn.Sequential | nn.Linear):
        kind = type(sequential).__name__
        raise TypeError(f"sequential must be a torch.nn.Sequential, but is a {kind}")
    linears: list[nn.Linear] = []
    activations: list[Nonlinearity] = []
    skips: list[int] = []
    for module in _flattened(sequential, []):
        if isinstance(module, nn.Linear):
            linears.append(module)
            activations.append(_NONE)
        elif isinstance(module, TorchSkip):
            skips.append(len(linears))
        else:
            activation = _nonlinearity(module)
            if not linears or activations[-1] != _NONE or len(linears) in skips:
                raise ValueError(f"in sequential, {module!r} must directly follow a Linear")
            activations[-1] = activation
    if not linears:
        raise ValueError("sequential must hold at least one Linear, but holds none")
    n_inputs = linears[0].in_features
    widths = {m.out_features for m in linears[:-1]}
    widths |= {m.in_features - n_inputs * (i in skips) for i, m in enumerate(linears) if i}
    names = [_NAMES[activation.kind] for activation in activations]
    # A padding column can hold the bias of a layer that reads the input.
    has_padding = [0, *skips] if n_inputs % 16 else []
    config = {
        "otype": "FullyFusedMLP",
        "n_neurons": _only("hidden layers must have one width", widths, 16),
        "n_hidden_layers": len(linears) - 1,
        "activation": _only("hidden layers must have one activation", set(names[:-1]), "None"),
        "output_activation": names[-1],
        "bias": any(m.bias is not None for i, m in enumerate(linears) if i not in has_padding),
    }
    for activation_kind, key in _FACTOR_KEYS.items():
        if factors := {factor for kind, factor in activations if kind == activation_kind}:
            config[key] = _only(f"all layers must have one {key}", factors, None)
    return linears, config | ({"skip_layers": skips} if skips else {})


@torch.no_grad()
def copy_linears(linears: list[nn.Linear], spec: NetworkSpec, params: Tensor) -> None:
    params.zero_()
    for linear, (weight, bias) in zip(linears, layers(spec, params.detach()), strict=True):
        n_rows, n_columns = linear.weight.shape
        weight[:n_rows, :n_columns] = linear.weight
        if linear.bias is not None:
            (weight[:, n_columns] if bias is None else bias)[:n_rows] = linear.bias
