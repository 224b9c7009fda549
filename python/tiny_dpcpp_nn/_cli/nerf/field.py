"""Density and colour as functions of position and direction."""

from collections.abc import Mapping
from typing import Any

import torch

from ..._files.access import blaming
from ...modules import Encoding, Network, NetworkWithInputEncoding

N_GEOMETRY_FEATURES = 16
MAX_LOG_DENSITY = 15


class RadianceField(torch.nn.Module):
    """Positions are in [0, 1]^3, and directions have length 1."""

    def __init__(self, config: Mapping[str, Any], seed: int, device: torch.device) -> None:
        super().__init__()
        options: dict[str, Any] = {"device": device, "output_dtype": torch.float32}
        self.geometry = NetworkWithInputEncoding(
            3, N_GEOMETRY_FEATURES, config["encoding"], config["network"], seed, **options
        )
        with blaming("dir_encoding"):
            self.directions = Encoding(3, config["dir_encoding"], seed + 1, **options)
        n_features = N_GEOMETRY_FEATURES + self.directions.n_output_dims
        with blaming("rgb_network"):
            self.colour = Network(n_features, 3, config["rgb_network"], seed + 2, **options)

    def density(self, positions: torch.Tensor) -> torch.Tensor:
        return _density(self.geometry(positions))

    def forward(
        self, positions: torch.Tensor, directions: torch.Tensor, ray: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The densities and colours of samples. Sample i looks along directions[ray[i]]."""
        geometry = self.geometry(positions)
        view = self.directions((directions + 1) / 2).index_select(0, ray)
        return _density(geometry), self.colour(torch.cat([geometry, view], 1)).sigmoid()


def _density(geometry: torch.Tensor) -> torch.Tensor:
    return geometry[:, 0].clamp(max=MAX_LOG_DENSITY).exp()
