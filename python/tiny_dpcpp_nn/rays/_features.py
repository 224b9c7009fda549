"""The step between a radiance field's density network and its colour network."""

from typing import Any

import torch
from torch import Tensor

from .._operations import features as operations
from .._reference import features as reference
from .._reference.rays.packing import widened
from .._torch_internals import is_plain_call
from ._packing import check_indices


def join_features(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor, distances: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The samples' densities, and their features followed by their rays', in one kernel.

    A density is exp(min(features[:, 0], 15)), with the exponential's gradient above 15 too. With
    `distances`, the gradient of `features` is scaled by min(distance^2, 1). Rays crowd together
    near a camera, which grows floaters otherwise (Philip and Deschaintre, 2023).
    """
    check_indices("ray_indices", ray_indices, ray_features.shape[0], "the rows of ray_features")
    if torch.compiler.is_compiling() or not is_plain_call(features, ray_features, ray_indices):
        return reference.join_features(features, ray_features, ray_indices, distances)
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
    def backward(ctx: Any, d_densities: Tensor, d_joined: Tensor) -> tuple[Tensor | None, ...]:
        densities, ray_indices, distances = ctx.saved_tensors
        d_own, d_shared = d_joined[:, : ctx.n_own], None
        if ctx.needs_input_grad[1]:
            terms = widened(d_joined[:, ctx.n_own :])
            d_shared = terms.new_zeros(ctx.shared_shape).index_add(0, ray_indices, terms)
        is_last = not torch.is_grad_enabled() and is_plain_call(d_densities, d_joined)
        source = operations if is_last else reference
        d_features = source.join_features_backward(densities, d_densities, d_own, distances)
        return d_features, d_shared, None, None
