"""Volume rendering: from rays to colours."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch

from ..._model.config.reader import Reader
from .field import RadianceField
from .occupancy import OccupancyGrid

NEAR, FAR = 0.05, 1000.0  # in an unbounded scene
MAX_OPTICAL_DEPTH = 7  # behind it, under 0.1% of the light gets through
MIN_DENSITY = 3
OPAQUE = 1e12  # a length


@dataclasses.dataclass(frozen=True)
class Samples:
    """Points along rays: ray by ray, and near to far."""

    n_rays: int
    ray: torch.Tensor
    positions: torch.Tensor  # [n, 3], in [0, 1]
    lengths: torch.Tensor

    def __len__(self) -> int:
        return len(self.ray)

    def select(self, mask: torch.Tensor) -> "Samples":
        kept = mask.nonzero()[:, 0]
        fields = (self.ray, self.positions, self.lengths)
        return Samples(self.n_rays, *(field.index_select(0, kept) for field in fields))

    def sum_before(self, values: torch.Tensor) -> torch.Tensor:
        """For each sample, the sum of the values in front of it on its ray."""
        # One running sum over all rays would need float64, which some GPUs lack.
        device = self.ray.device
        starts = torch.searchsorted(self.ray, torch.arange(self.n_rays, device=device))
        slots = torch.arange(len(self), device=device) - starts.index_select(0, self.ray)
        width = int(slots.max()) + 2 if len(self) else 1
        cells = slots.add_(self.ray, alpha=width)
        table = values.new_zeros(self.n_rays * width).index_copy(0, cells + 1, values)
        return table.view(self.n_rays, width).cumsum(1).flatten().index_select(0, cells)


def pack_rays(rays: torch.Tensor, jitter: torch.Tensor, background: torch.Tensor) -> torch.Tensor:
    """The renderer's input: origins and directions, samples' offsets in [0, 1], and backgrounds."""
    return torch.cat([rays, jitter.expand(len(rays), 1), background.expand(len(rays), 3)], 1)


class Renderer(torch.nn.Module):
    """Maps rows from `pack_rays` to colours."""

    samples_per_ray: torch.Tensor  # a recent mean, by which batches are sized

    def __init__(
        self, config: Mapping[str, Any], bounded: bool, seed: int, device: torch.device
    ) -> None:
        super().__init__()
        self.bounded = bounded
        sampling = Reader("sampling", config["sampling"])
        self.n_samples = sampling.count("n_samples", 256, 2, 4096)
        resolution = sampling.count("occupancy_resolution", 64, 1, 512)
        sampling.warn_of_near_misses()
        self.field = RadianceField(config, seed, device)
        self.occupancy = OccupancyGrid(resolution, MIN_DENSITY, device)
        self.register_buffer("samples_per_ray", torch.tensor(float(self.n_samples)))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        samples = self.visible_samples(rows)
        densities, colours = self.field(samples.positions, rows[:, 3:6], samples.ray)
        if not self.bounded and densities.requires_grad:
            _calm_near_cameras(samples, rows, densities, colours)
        depths = densities * samples.lengths
        weights = (-samples.sum_before(depths)).exp() * -(-depths).expm1()
        background = rows[:, 7:]
        change = weights[:, None] * (colours - background.index_select(0, samples.ray))
        return background.index_add(0, samples.ray, change)

    @torch.no_grad()
    def visible_samples(self, rows: torch.Tensor) -> Samples:
        """Those in occupied cells that nothing opaque hides."""
        samples = self._march(rows)
        depths = self.field.density(samples.positions) * samples.lengths
        return samples.select(samples.sum_before(depths) < MAX_OPTICAL_DEPTH)

    def _march(self, rows: torch.Tensor) -> Samples:
        columns = rows.T[:, :, None]  # Coordinates come first, which vectorises better.
        origins, directions, jitter = columns[:3], columns[3:6], columns[6]
        fractions = (torch.arange(self.n_samples + 1, device=rows.device) + jitter) / self.n_samples
        if self.bounded:
            inverse = (1 / directions).clamp(-1e9, 1e9)
            middle, half = -origins * inverse, inverse.abs()
            near, far = (middle - half).amax(0).clamp(min=0), (middle + half).amin(0)
            start = (origins + near * directions + 1) / 2
            positions = torch.addcmul(start, (far - near) / 2 * directions, fractions)
            kept = self.occupancy(positions[..., :-1]) & (near < far)
        else:
            positions = _contract(torch.addcmul(origins, directions, _distances(fractions)))
            kept = self.occupancy(positions[..., :-1])
            kept[:, -1] = True
        ray, step = kept.nonzero().unbind(1)
        index = step.add(ray, alpha=self.n_samples + 1)
        here, ahead = (positions.flatten(1).index_select(1, i) for i in (index, index + 1))
        lengths = (ahead - here).square().sum(0).sqrt()
        if not self.bounded:  # The last sample is the sky, or else fog would have to paint it.
            lengths.masked_fill_(step == self.n_samples - 1, OPAQUE)
        return Samples(len(rows), ray.contiguous(), here.T.contiguous(), lengths)


def _calm_near_cameras(
    samples: Samples, rows: torch.Tensor, densities: torch.Tensor, colours: torch.Tensor
) -> None:
    """Rays crowd together near a camera, which grows floaters unless their gradients are damped.

    See Philip and Deschaintre, "Floaters No More", 2023.
    """
    cameras = _contract(rows.T[:3]).T.index_select(0, samples.ray)
    scale = (4 * (samples.positions - cameras)).square().sum(1).clamp(max=1)
    densities.register_hook(lambda gradient: gradient * scale)
    colours.register_hook(lambda gradient: gradient * scale[:, None])


def _distances(fractions: torch.Tensor) -> torch.Tensor:
    """Two thirds of the steps are even, across the cameras' ball. The rest are even in 1/t."""
    scaled = 3 * fractions
    return NEAR + torch.where(scaled < 2, scaled, 2 / (3 - scaled).clamp(min=2 / FAR))


def _contract(points: torch.Tensor) -> torch.Tensor:
    """All of space into [0, 1]^3, as in mip-NeRF 360. [-1, 1]^3 keeps its shape in the middle."""
    norm = points.abs().amax(0).clamp_(min=1)
    return points * ((2 - 1 / norm) / (4 * norm)) + 0.5
