"""The trainer of a scene, whose loss and its gradients are one kernel."""

from typing import Any

import torch

from ..._reference.losses import LOSSES
from ...rays import ray_loss
from ...trainer import Trainer
from .model import SceneModel

DISTORTION_RAMP = 500  # steps; before there are surfaces, that loss would push all to the sky
_NAMES = {loss: name for name, loss in LOSSES.items()}


class SceneTrainer(Trainer):
    """Its input is a `PixelBatch`, which holds the target too."""

    model: SceneModel

    def _backward(self, model: torch.nn.Module, x: Any, target: torch.Tensor) -> torch.Tensor:
        self.optimizer.zero_grad()
        samples, *values = model(x, composited=False)
        weight = self.model.distortion_weight * min(1, self.n_steps / DISTORTION_RAMP) ** 2
        shares, *gradients = ray_loss(samples, values[0], values[1], x, _NAMES[self._loss], weight)
        torch.autograd.backward(values, gradients)
        return shares.sum()
