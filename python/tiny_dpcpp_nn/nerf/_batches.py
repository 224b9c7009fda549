"""Draws the pixels of each step, under the poses and gains that are known by then."""

import torch
from torch import Tensor

from ..rays import PixelBatch, PixelPool
from ._depths import Depths, colours_at
from ._placement import Placement
from ._scene import Views

DEPTH_SHARE = 1 / 16  # of a batch's rays, which go through pixels of known depth


class Batches:
    def __init__(
        self, views: Views, depths: Depths, placement: Placement, device: torch.device
    ) -> None:
        self._pool = PixelPool(placement.cameras.to(device), views.images, views.masks)
        # A random background shows through clear pixels, so only empty space can match them.
        is_random = (placement.bounded or not placement.has_sky) and views.has_clear_pixels()
        self._background = None if is_random else placement.background.to(device)
        self._device = device

        counts = depths.cameras.bincount(minlength=len(views.images)).tolist()
        by_view = zip(views.images, depths.pixels.split(counts), strict=True)
        colours = torch.cat([colours_at(image, pixels)[:, :3] for image, pixels in by_view])
        order = torch.randperm(len(colours), generator=torch.Generator().manual_seed(0))
        self._depths = Depths(*(values[order].to(device) for values in depths))
        self._depth_colours = colours[order].to(device)
        self.follow(placement)

    def follow(self, placement: Placement) -> None:
        cameras, known = placement.cameras.to(self._device), self._depths
        self._pool.cameras = cameras
        self._gains = None if placement.gains is None else placement.gains.to(self._device)
        self._known = {
            "rays": cameras.rays(known.cameras, known.pixels),
            "colours": self._depth_colours,
            "camera_indices": known.cameras,
            "pixel_indices": known.pixels,
            "depths": known.distances / placement.radius,
        }

    def draw_plain(self, n: int, background: Tensor) -> PixelBatch:
        """Always the same pixels, drawn evenly."""
        return self._pool.draw(n, 0, background.to(self._device))

    def draw(self, n: int, seed: int) -> PixelBatch:
        pixels = self._pool.draw(n, seed, self._background)
        if not (n_known := len(self._depths.pixels)):
            return pixels
        pixels = pixels._replace(depths=torch.zeros_like(pixels.offsets))
        count = min(int(n * DEPTH_SHARE), n_known)
        first = seed % (n_known - count + 1)
        for name, values in self._known.items():
            getattr(pixels, name)[:count] = values[first : first + count]
        return pixels

    def gains_of(self, pixels: PixelBatch) -> Tensor | None:
        if self._gains is None or pixels.camera_indices is None:
            return None
        return self._gains.index_select(0, pixels.camera_indices)
