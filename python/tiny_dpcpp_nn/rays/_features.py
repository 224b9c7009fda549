"""The step between a radiance field's density network and its colour network."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from .._operations import features as operations


def join_features(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor, distances: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The samples' densities, and their features followed by their rays', in one kernel.

    A density is exp(min(features[:, 0], 15)), with the exponential's gradient above 15 too. With
    `distances`, the gradient of `features` is scaled by min(distance^2, 1). Rays crowd together
    near a camera, which grows floaters otherwise (Philip and Deschaintre, 2023).
    """
    if torch.is_grad_enabled() and (features.requires_grad or ray_features.requires_grad):
        return _Join.apply(features, ray_features, ray_indices, distances)
    return operations.join_features(features, ray_features, ray_indices)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, shared: Tensor, ray_indices: Tensor, distances: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        densities, joined = operations.join_features(features, shared, ray_indices)
        ctx.save_for_backward(densities, ray_indices, distances)
        ctx.n_own, ctx.shared_shape = features.shape[1], shared.shape
        return densities, joined

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_densities: Tensor, d_joined: Tensor) -> tuple[Tensor | None, ...]:
        densities, ray_indices, distances = ctx.saved_tensors
        d_own, d_shared = d_joined[:, : ctx.n_own], None
        if ctx.needs_input_grad[1]:
            d_shared = d_joined.new_zeros(ctx.shared_shape)
            d_shared.index_add_(0, ray_indices, d_joined[:, ctx.n_own :])
        d_features = operations.join_features_backward(densities, d_densities, d_own, distances)
        return d_features, d_shared, None, None
