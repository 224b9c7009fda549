"""Density and colour as functions of position and direction."""

from collections.abc import Mapping
from typing import Any

import torch

from .._files.access import blaming
from .._model.config.reader import Reader, canonical
from ..modules import Encoding, Network, NetworkWithInputEncoding
from ..rays import Samples, join_features

N_GEOMETRY_FEATURES = 16
# Nearer to their camera, samples get less gradient. The farthest camera is 1 from the centre, so a
# larger value would also slow the learning of what close-ups show.
CALM_DISTANCE = 0.25
_HALF = torch.tensor(0.5)


def calming_distances(samples: Samples) -> torch.Tensor:
    return samples.distances / CALM_DISTANCE


class RadianceField(torch.nn.Module):
    """Positions are in [0, 1]^3, and directions have length 1. `options` go to each module."""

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

    def density(self, positions: torch.Tensor) -> torch.Tensor:
        return self.geometry(positions)[:, 0].float().exp()

    def view_features(self, rays: torch.Tensor) -> torch.Tensor:
        return self.directions(torch.add(_HALF, rays[:, 3:], alpha=0.5))

    def forward(
        self, samples: Samples, view_features: torch.Tensor, calm_near_cameras: bool = False
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The densities and colours of samples."""
        distances = calming_distances(samples) if calm_near_cameras else None
        densities, features = join_features(
            self.geometry(samples.positions), view_features, samples.ray_indices, distances
        )
        colours = self.colour(features)
        return densities, colours if self.has_sigmoid else colours.sigmoid()
