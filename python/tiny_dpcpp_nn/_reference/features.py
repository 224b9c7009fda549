"""What lies between a radiance field's two networks, in plain torch."""

import torch
from torch import Tensor

MAX_LOG_DENSITY = 15


def join_features(
    features: Tensor, ray_features: Tensor, ray_indices: Tensor
) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(features.dtype, torch.float32)
    densities = features[:, 0].to(wide).clamp(max=MAX_LOG_DENSITY).exp()
    return densities, torch.cat([features, ray_features[ray_indices].to(features.dtype)], 1)


def join_features_backward(
    densities: Tensor, d_densities: Tensor, d_joined: Tensor, distances: Tensor | None
) -> Tensor:
    d_features = d_joined.to(densities.dtype, copy=True)
    d_features[:, 0] += d_densities * densities
    if distances is not None:
        d_features *= distances.square().clamp(max=1)[:, None]
    return d_features.to(d_joined.dtype)
