"""What the two estimators share."""

from typing import Any

import torch
from torch import Tensor


class AbstractEstimator(torch.nn.Module):
    """Knows roughly where a scene's matter is, and places samples there."""

    _anchor: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    def sampling(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def update_every_n_steps(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError
