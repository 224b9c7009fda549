"""The device that takes CUDA's place."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .patching import names_cuda
from .transfers import HOST, side_of


@dataclass(frozen=True)
class Target:
    kind: str  # "xpu" or "cpu"

    @property
    def is_host(self) -> bool:
        return self.kind == "cpu"

    def rename(self, value: Any) -> Any:
        """A CUDA device becomes the target, with its index on xpu. Other values stay."""
        if not names_cuda(value):
            return value
        index = torch.device(value).index
        return torch.device("cpu") if self.is_host else torch.device("xpu", index)

    def device(self, value: Any) -> Any:
        """The same, where a number also names a device. torch takes it for an xpu by itself."""
        is_number = type(value) is int or isinstance(value, np.integer)
        return torch.device("cpu") if self.is_host and is_number else self.rename(value)

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and side_of(tensor) is not HOST if self.is_host else tensor.is_xpu

    def refusal(self, what: str, remedy: str = "") -> str:
        return f"tiny-dpcpp-nn run: {what}, so it cannot move to {self.kind}. {remedy}".rstrip()
