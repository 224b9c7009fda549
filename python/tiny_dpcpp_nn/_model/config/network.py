"""Network configs."""

from __future__ import annotations

import warnings
from typing import Any

from ..spec import Activation, NetworkSpec
from . import limits
from .reader import Reader, as_count, as_number, is_list

OTYPES = dict.fromkeys(["FullyFusedMLP", "MegakernelMLP", "CutlassMLP", "MLP"])
KEYS = (
    "n_neurons",
    "n_hidden_layers",
    "activation",
    "output_activation",
    "bias",
    "skip_layers",
    "softplus_beta",
    "sine_omega",
)

# Clients pass these to tiny-cuda-nn, which ignores them, and their checkpoints rely on that.
_IGNORED = {
    "skips": "skip_layers",
    "skip_connections": "skip_layers",
    "beta": "softplus_beta",
    "omega": "sine_omega",
    "w0": "sine_omega",
}
_MAX_FACTOR = 1e6

ACTIVATIONS = {
    "None": Activation.NONE,
    "ReLU": Activation.RELU,
    "LeakyReLU": Activation.LEAKY_RELU,
    "SiLU": Activation.SILU,
    "Exponential": Activation.EXPONENTIAL,
    "Sine": Activation.SINE,
    "Sigmoid": Activation.SIGMOID,
    "Tanh": Activation.TANH,
    "Softplus": Activation.SOFTPLUS,
    "Squareplus": Activation.SQUAREPLUS,
    "GELU": Activation.GELU,
    "ELU": Activation.ELU,
    "Linear": Activation.NONE,
}


def _skip_layers(reader: Reader, depth: int) -> tuple[int, ...]:
    name, given = reader.name("skip_layers"), reader.get("skip_layers")
    if given is None:
        return ()
    layers = given.tolist() if hasattr(given, "tolist") else given
    if not is_list(layers):
        raise TypeError(f"{name} must be a list of hidden layers, such as [4], but is {given!r}")
    if layers and depth < 2:
        raise ValueError(f"{name} needs 2 or more hidden layers, but n_hidden_layers is {depth}")
    # Layer 0 has no layer before it, and reads the input anyway.
    found = [as_count(f"{name}[{i}]", layer, 1, depth - 1) for i, layer in enumerate(layers)]
    if len(set(found)) < len(found):
        raise ValueError(f"{name} must name each layer once, but is {given!r}")
    return tuple(sorted(found))


def _factor(reader: Reader, key: str, default: float) -> float:
    """Its cube scales a third derivative, which must stay within float32."""
    value = as_number(reader.name(key), reader.get(key), True) if key in reader else default
    if not 1 / _MAX_FACTOR <= value <= _MAX_FACTOR:
        rule = f"from {1 / _MAX_FACTOR:g} to {_MAX_FACTOR:g}"
        raise ValueError(f"{reader.name(key)} must be {rule}, but is {value!r}")
    return value


def parse_network(config: Any, n_inputs: int, n_outputs: int, input_padding: float) -> NetworkSpec:
    reader = Reader("network_config", config)
    reader.choice("otype", "MLP", OTYPES)
    depth = reader.count("n_hidden_layers", 5, 0, limits.MAX_HIDDEN_LAYERS)
    spec = NetworkSpec(
        n_inputs=n_inputs,
        n_outputs=n_outputs,
        width=reader.count("n_neurons", 128, 1 if depth else 0, limits.MAX_WIDTH),
        n_hidden_layers=depth,
        activation=reader.choice("activation", "ReLU", ACTIVATIONS),
        output_activation=reader.choice("output_activation", "None", ACTIVATIONS),
        bias=reader.flag("bias", False),
        input_padding=input_padding,
        skip_layers=_skip_layers(reader, depth),
        softplus_beta=_factor(reader, "softplus_beta", 10.0),
        sine_omega=_factor(reader, "sine_omega", 1.0),
        starts_as_siren="sine_omega" in reader,
    )
    for key, real in _IGNORED.items():
        if key in config:
            warnings.warn(f"{reader.name(key)} is ignored. Did you mean {real!r}?", stacklevel=2)
    reader.warn_of_near_misses()
    return spec
