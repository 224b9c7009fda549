"""Density and colour as functions of position and direction."""

from collections.abc import Callable, Mapping
from typing import Any, TypeGuard

import torch
from torch import Tensor

from .._files.access import blaming
from .._model.config.reader import Reader, canonical
from .._training.direct import first_output
from ..modules import Encoding, Network, NetworkWithInputEncoding
from ..rays import Samples, join_features

N_GEOMETRY_FEATURES = 16
_HALF = torch.tensor(0.5)


class RadianceField(torch.nn.Module):
    """Positions are in [0, 1]^3, and directions have length 1. `options` go to each module."""

    view_scale: Tensor  # by which directions are shortened: at 0, colours do not depend on them

    def __init__(self, config: Mapping[str, Any], seed: int, **options: Any) -> None:
        super().__init__()
        self.geometry = NetworkWithInputEncoding(
            3, N_GEOMETRY_FEATURES, config["encoding"], config["network"], seed, **options
        )
        with blaming("dir_encoding"):
            self.directions = Encoding(3, config["dir_encoding"], seed + 1, **options)
        self.directions.requires_grad_(self.directions.params.numel() > 0)
        n_features = N_GEOMETRY_FEATURES + self.directions.n_output_dims
        # The last sigmoid runs in the network's kernel, unless the config has its own use for that.
        network = config["rgb_network"]
        own = Reader("rgb_network", network).get("output_activation", "None")
        self.has_sigmoid = canonical(str(own)) == "none"
        if self.has_sigmoid:
            network = {**network, "output_activation": "Sigmoid"}
        with blaming("rgb_network"):
            self.colour = Network(n_features, 3, network, seed + 2, **options)
        self.register_buffer("view_scale", self.colour.params.new_ones(()))

    def forward(self, positions: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
        indices = torch.arange(len(positions), device=positions.device)
        return self.shade(positions, self.view_features(directions), indices)

    def density(self, positions: Tensor) -> Tensor:
        return first_output(self.geometry, positions).exp()

    def view_features(self, directions: Tensor) -> Tensor:
        return self.directions(torch.add(_HALF, directions * self.view_scale, alpha=0.5))

    def shade(
        self, positions: Tensor, views: Tensor, ray_indices: Tensor, damping: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, for samples that share the view features of their rays."""
        densities, features = join_features(self.geometry(positions), views, ray_indices, damping)
        colours = self.colour(features)
        return densities, colours if self.has_sigmoid else colours.sigmoid()


def is_built_in(field: torch.nn.Module) -> TypeGuard[RadianceField]:
    return type(field) is RadianceField


def densities_at(field: torch.nn.Module, positions: Tensor) -> Tensor:
    """A user's field need not have a method for these alone."""
    if callable(density := getattr(field, "density", None)):
        return density(positions).reshape(len(positions))
    directions = positions.new_full((), 3**-0.5).expand_as(positions)
    return _call(field, positions, directions)[0]


def _call(field: torch.nn.Module, positions: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    n, results = len(positions), field(positions, directions)
    shapes = [list(x.shape) for x in (results if isinstance(results, tuple | list) else [results])]
    if shapes not in ([[n], [n, 3]], [[n, 1], [n, 3]]):
        raise ValueError(
            f"for {n} positions a field must give densities [{n}] and colours [{n}, 3], but gave "
            f"the shapes {shapes}"
        )
    return results[0].float().reshape(n), results[1].float()


def along(field: torch.nn.Module, rays: Tensor) -> Callable[..., tuple[Tensor, Tensor]]:
    """The function from samples on these rays to their densities and colours.

    Its second argument is `join_features`'s `distances`.
    """
    views = field.view_features(rays[:, 3:]) if is_built_in(field) else rays[:, 3:]

    def shade(samples: Samples, damping: Tensor | None = None) -> tuple[Tensor, Tensor]:
        if is_built_in(field):
            return field.shade(samples.positions, views, samples.ray_indices, damping)
        directions = views.index_select(0, samples.ray_indices)
        densities, colours = _call(field, samples.positions, directions)
        if damping is not None:
            densities = densities.detach().lerp(densities, damping.square().clamp(max=1))
        return densities, colours

    return shade
