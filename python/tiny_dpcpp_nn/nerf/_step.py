"""The trainer of a scene, whose loss and its gradients are one kernel."""

from typing import Any

import torch
from torch import Tensor

from .._reference.losses import LOSSES
from .._training.direct import DirectCall, is_direct
from ..rays import PixelBatch, Samples, ray_loss
from ..rays._features import join_features_backward_op, join_features_op
from ..trainer import Trainer
from ._field import N_GEOMETRY_FEATURES, calming_distances
from ._model import SceneModel

DISTORTION_RAMP = 500  # steps; before there are surfaces, that loss would push all to the sky
_NAMES = {loss: name for name, loss in LOSSES.items()}


class SceneTrainer(Trainer):
    """Its input is a `PixelBatch`, which holds the target too."""

    model: SceneModel

    def _backward(self, model: torch.nn.Module, x: Any, target: Tensor) -> Tensor:
        if model is self.model and self._needs_no_autograd():
            return self._backward_directly(x)
        self.optimizer.zero_grad()
        samples, *values = model(x, composited=False)
        shares, *gradients = self._ray_loss(samples, values[0], values[1], x)
        torch.autograd.backward(values, gradients)
        return shares.sum()

    def _needs_no_autograd(self) -> bool:
        field = self.model.field
        return (
            field.has_sigmoid
            and not field.directions.params.requires_grad
            and is_direct(field.geometry, torch.float32)
            and is_direct(field.colour, torch.float32)
        )

    def _backward_directly(self, batch: PixelBatch) -> Tensor:
        """The same kernels with less Python, which bounds a step on a GPU."""
        field, samples = self.model.field, self.model.samples_of(batch)
        geometry = DirectCall(field.geometry, samples.positions)
        views = field.view_features(batch.rays)
        densities, joined = join_features_op(geometry.y, views, samples.ray_indices)
        colour = DirectCall(field.colour, joined)
        shares, d_densities, d_colours = self._ray_loss(samples, densities, colour.y, batch)
        d_joined = colour.backward(d_colours, wants_dx=True)
        assert d_joined is not None
        distances = calming_distances(samples) if self.model.sampler.contracted else None
        d_own = d_joined[:, :N_GEOMETRY_FEATURES]
        geometry.backward(join_features_backward_op(densities, d_densities, d_own, distances))
        return shares.sum()

    def _ray_loss(
        self, samples: Samples, densities: Tensor, colours: Tensor, batch: PixelBatch
    ) -> tuple[Tensor, ...]:
        weight = self.model.distortion_weight * min(1, self.n_steps / DISTORTION_RAMP) ** 2
        return ray_loss(samples, densities, colours, batch, _NAMES[self._loss], weight)
