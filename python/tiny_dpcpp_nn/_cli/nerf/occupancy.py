"""A coarse map of where the field has matter, so that rays skip empty space."""

from collections.abc import Callable

import torch

DECAY = 0.7
POINTS_AT_ONCE = 2**19


class OccupancyGrid(torch.nn.Module):
    """Covers [0, 1]^3. A cell is occupied while its recent densities are over the threshold."""

    densities: torch.Tensor
    occupied: torch.Tensor

    def __init__(self, resolution: int, threshold: float, device: torch.device) -> None:
        super().__init__()
        self.resolution, self.threshold = resolution, threshold
        self.register_buffer("densities", torch.zeros(resolution**3, device=device))
        self.register_buffer("occupied", torch.ones(resolution**3, dtype=torch.bool, device=device))

    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        """Whether the cells of positions, given as [3, ...], are occupied."""
        n = self.resolution
        x, y, z = (positions * n).clamp_(0, n - 1).int()
        cells = x.add(y, alpha=n).add_(z, alpha=n * n)
        return self.occupied.index_select(0, cells.flatten()).view(cells.shape)

    @torch.no_grad()
    def update(
        self, density: Callable[[torch.Tensor], torch.Tensor], generator: torch.Generator
    ) -> None:
        """Looks at one random point in each cell."""
        n, device = self.resolution, self.densities.device
        for first in range(0, n**3, POINTS_AT_ONCE):
            known = self.densities[first : first + POINTS_AT_ONCE]
            cells = torch.arange(first, first + len(known), dtype=torch.int32, device=device)
            corners = torch.stack([cells % n, cells // n % n, cells // (n * n)], 1)
            points = (corners + torch.rand(corners.shape, generator=generator, device=device)) / n
            torch.maximum(known * DECAY, density(points), out=known)
        # Early on all densities are low, and the fixed threshold would leave nothing to learn from.
        threshold = self.densities.mean().clamp(max=self.threshold)
        torch.ge(self.densities, threshold, out=self.occupied)
