"""Network configs."""

from __future__ import annotations

from typing import Any

from ..spec import Activation, NetworkSpec
from . import limits
from .reader import Reader

OTYPES = dict.fromkeys(["FullyFusedMLP", "MegakernelMLP", "CutlassMLP", "MLP"])
KEYS = ("n_neurons", "n_hidden_layers", "activation", "output_activation", "bias")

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
    "Linear": Activation.NONE,
}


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
    )
    reader.warn_of_near_misses()
    return spec
