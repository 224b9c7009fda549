"""What lies between a radiance field's two networks, in plain torch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from .products import without_autocast
from .rays.packing import widened

MAX_LOG_DENSITY = 15


def _change(values: Tensor) -> Tensor:
    """Zeros that have the derivatives of `values`."""
    return (values - values.detach()).nan_to_num()


def _damping(distances: Tensor) -> Tensor:
    return widened(distances.detach()).square().clamp(max=1)[:, None]


def join_features(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor, distances: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Its gradient is that of `join_features_backward`."""
    if distances is not None:
        features = features.detach() + (_change(features) * _damping(distances)).to(features.dtype)
    logarithms = widened(features[:, 0])
    densities = (logarithms.detach().clamp(max=MAX_LOG_DENSITY) + _change(logarithms)).exp()
    with without_autocast(features):
        return densities, torch.cat([features, ray_features[ray_indices].to(features.dtype)], 1)


def join_features_backward(
    densities: Tensor, d_densities: Tensor, d_joined: Tensor, distances: Tensor | None
) -> Tensor:
    d_features = d_joined + pad((d_densities * densities)[:, None], (0, d_joined.shape[1] - 1))
    if distances is not None:
        d_features = d_features * _damping(distances)
    return d_features.to(d_joined.dtype)
