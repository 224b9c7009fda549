"""What clients of tiny-cuda-nn read from a module's `native_tcnn_module`."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import torch
from torch import Tensor

from .._model.config.model import with_defaults
from .._model.initial_values import initial_params
from .._model.spec import ModelSpec
from .plan import Plan


class Precision(Enum):
    Fp16 = torch.float16
    Bf16 = torch.bfloat16
    Fp32 = torch.float32
    Fp64 = torch.float64


@dataclass(frozen=True, repr=False)
class NativeView:
    _spec: ModelSpec
    _arguments: Mapping[str, Any]
    _plan: Plan

    def hyperparams(self) -> dict[str, Any]:
        """The config, with its defaults filled in."""
        filled = with_defaults(self._arguments)
        if "network_config" not in filled:
            return filled["encoding_config"]  # type: ignore[no-any-return]
        network, encoding = filled["network_config"], filled.get("encoding_config")
        if encoding is not None:
            return {"otype": "NetworkWithInputEncoding", "encoding": encoding, "network": network}
        # To tiny-cuda-nn a bare network is one with an Identity encoding.
        identity = {"otype": "Identity", "scale": 1, "offset": 0}
        return {**network, "encoding": identity, "network": network}

    def name(self) -> str:
        return str(self.hyperparams()["otype"])

    def n_params(self) -> int:
        return self._spec.n_params

    def n_input_dims(self) -> int:
        return self._spec.n_inputs

    def n_output_dims(self) -> int:
        return self._spec.n_outputs

    def param_precision(self) -> Precision:
        return Precision(self._plan.dtype)

    def output_precision(self) -> Precision:
        return Precision(self._plan.output_dtype)

    def initial_params(self, seed: int) -> Tensor:
        return initial_params(self._spec, seed).to(self._plan.device)
