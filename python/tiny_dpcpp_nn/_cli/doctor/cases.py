"""The configurations that the doctor checks, from simple to complex."""

from dataclasses import dataclass
from typing import Any

import torch

from ..._model.spec import ModelSpec
from ...modules import Encoding, NetworkWithInputEncoding

_IDENTITY = {"otype": "Identity"}
_GRID = {"otype": "HashGrid", "n_levels": 8, "n_features_per_level": 2, "log2_hashmap_size": 10}


@dataclass(frozen=True)
class Case:
    n_inputs: int
    n_outputs: int = 0
    encoding: dict[str, Any] | None = None
    network: dict[str, Any] | None = None
    dtype: torch.dtype = torch.float16  # on a GPU
    order: int = 1  # the highest derivative

    def spec(self) -> ModelSpec:
        encoding = self.encoding or _IDENTITY
        if not self.network:
            return Encoding(self.n_inputs, encoding, device="meta")._spec
        sizes = (self.n_inputs, self.n_outputs)
        return NetworkWithInputEncoding(*sizes, encoding, self.network, device="meta")._spec

    def configuration(self) -> dict[str, Any]:
        named = {
            "n_input_dims": self.n_inputs,
            "n_output_dims": self.n_outputs,
            "encoding": self.encoding,
            "network": self.network,
        }
        return {key: value for key, value in named.items() if value}


def _mlp(width: int, depth: int, activation: str = "ReLU") -> dict[str, Any]:
    return {"n_neurons": width, "n_hidden_layers": depth, "activation": activation}


# None stands for operations: the optimizer's step, and last all the others.
CASES: dict[str, Case | None] = {
    "adam": None,
    "frequency": Case(3, encoding={"otype": "Frequency", "n_frequencies": 6}),
    "harmonics": Case(3, encoding={"otype": "SphericalHarmonics", "degree": 4}),
    "hash-grid": Case(3, encoding=_GRID, order=2),
    "mlp-16x1": Case(16, 16, network=_mlp(16, 1, "None")),
    "mlp-32x2-bfloat16": Case(5, 7, network=_mlp(32, 2, "Tanh"), dtype=torch.bfloat16),
    "mlp-64x4": Case(64, 64, network=_mlp(64, 4)),
    "mlp-128x5": Case(39, 17, network=_mlp(128, 5, "SiLU")),
    "grid-mlp-64x2": Case(3, 1, _GRID, _mlp(64, 2, "Softplus"), order=2),
    "operations": None,
}
