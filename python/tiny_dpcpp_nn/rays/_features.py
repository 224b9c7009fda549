"""The step between a radiance field's density network and its colour network."""

from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import pad

from .._backends.operation import Operation
from .._backends.route import Route, route
from .._reference.products import without_autocast
from ._arguments import check_indices, tainted, widened

_MAX_LOG_DENSITY = 15


def _change(values: Tensor) -> Tensor:
    """Zeros that have the derivatives of `values`."""
    return (values - values.detach()).nan_to_num()


def _damping(distances: Tensor) -> Tensor:
    return widened(distances.detach()).square().clamp(max=1)[:, None]


def _reference(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor, distances: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Its gradient is that of `_backward_reference`."""
    if distances is not None:
        features = features.detach() + (_change(features) * _damping(distances)).to(features.dtype)
    rays = ray_indices.long().clamp(0, ray_features.shape[0] - 1)
    is_wrong = rays != ray_indices
    logarithms = tainted(widened(features[:, 0]), is_wrong)
    shared = tainted(ray_features[rays].to(features.dtype), is_wrong[:, None])
    densities = (logarithms.detach().clamp(max=_MAX_LOG_DENSITY) + _change(logarithms)).exp()
    with without_autocast(features):
        return densities, torch.cat([features, shared], 1)


def _backward_reference(
    densities: Tensor, d_densities: Tensor, d_joined: Tensor, distances: Tensor | None
) -> Tensor:
    d_features = d_joined + pad((d_densities * densities)[:, None], (0, d_joined.shape[1] - 1))
    if distances is not None:
        d_features = d_features * _damping(distances)
    return d_features.to(d_joined.dtype)


def _to_join(generator: Generator) -> tuple:
    n_shared = 9 if generator.initial_seed() % 2 else 8  # only the second allows vectors
    own, shared = (torch.randn(size, generator=generator) for size in ((99, 16), (7, n_shared)))
    return own.half(), shared.half(), torch.randint(7, (99,), generator=generator)


def _gradients(generator: Generator) -> tuple:
    densities, d_densities, distances = 2 * torch.rand(3, 99, generator=generator)
    return densities, d_densities, torch.randn(99, 6, generator=generator), distances


join_features_op = Operation("JoinFeatures", _reference, _to_join)
join_features_backward_op = Operation("JoinFeaturesBackward", _backward_reference, _gradients)


def join_features(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor, distances: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The samples' densities, and their features followed by their rays', in one kernel.

    A density is exp(min(features[:, 0], 15)), with the exponential's gradient above 15 too. With
    `distances`, the gradient of `features` is scaled by min(distance^2, 1). Rays crowd together
    near a camera, which grows floaters otherwise (Philip and Deschaintre, 2023).
    """
    check_indices("ray_indices", ray_indices, ray_features.shape[0], "the rows of ray_features")
    if route(features, ray_features, ray_indices) is not Route.KERNEL:
        return _reference(features, ray_features, ray_indices, distances)
    if torch.is_grad_enabled() and (features.requires_grad or ray_features.requires_grad):
        return _Join.apply(features, ray_features, ray_indices, distances)
    return join_features_op(features, ray_features, ray_indices)


class _Join(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, shared: Tensor, ray_indices: Tensor, distances: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        densities, joined = join_features_op(features, shared, ray_indices)
        ctx.save_for_backward(densities, ray_indices, distances)
        ctx.n_own, ctx.shared_shape = features.shape[1], shared.shape
        return densities, joined

    @staticmethod
    def backward(ctx: Any, d_densities: Tensor, d_joined: Tensor) -> tuple[Tensor | None, ...]:
        densities, ray_indices, distances = ctx.saved_tensors
        d_own, d_shared = d_joined[:, : ctx.n_own], None
        if ctx.needs_input_grad[1]:
            rays = ray_indices.clamp(0, ctx.shared_shape[0] - 1)
            terms = tainted(widened(d_joined[:, ctx.n_own :]), (rays != ray_indices)[:, None])
            d_shared = terms.new_zeros(ctx.shared_shape).index_add(0, rays, terms)
        is_last = not torch.is_grad_enabled() and route(d_densities, d_joined) is Route.KERNEL
        function: Any = join_features_backward_op if is_last else _backward_reference
        d_features = function(densities, d_densities, d_own, distances)
        return d_features, d_shared, None, None
