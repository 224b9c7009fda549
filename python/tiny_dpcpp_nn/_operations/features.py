"""What lies between a radiance field's two networks."""

import torch
from torch import Generator

from .._backends.operation import Operation
from .._reference import features as reference


def _to_join(generator: Generator) -> tuple:
    n_shared = 9 if generator.initial_seed() % 2 else 8  # only the second allows vectors
    own, shared = (torch.randn(size, generator=generator) for size in ((99, 16), (7, n_shared)))
    return own.half(), shared.half(), torch.randint(7, (99,), generator=generator)


def _gradients(generator: Generator) -> tuple:
    densities, d_densities, distances = 2 * torch.rand(3, 99, generator=generator)
    return densities, d_densities, torch.randn(99, 6, generator=generator), distances


join_features = Operation("JoinFeatures", reference.join_features, _to_join)
join_features_backward = Operation(
    "JoinFeaturesBackward", reference.join_features_backward, _gradients
)
