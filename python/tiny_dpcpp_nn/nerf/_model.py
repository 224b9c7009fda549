"""A radiance field with the grid of where it has matter: what `nerf` trains and `render` shows."""

import functools
import math
import sys
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .._backends.operation import backend_for
from .._files.images import to_bytes
from .._model.config.reader import Reader
from ..rays import (
    Cameras,
    CubeSampler,
    OccGridEstimator,
    PixelBatch,
    Samples,
    composite,
)
from ._field import RadianceField

MIN_DENSITY = 3  # of an occupied cell
MAX_DENSITY = 1e6
DECAY = 0.7  # of a cell's density, at each update
MIN_SAMPLES_PER_RAY = 4
SPARE_ROOM = 1.05  # in a batch's arrays, over the samples expected
TILE = (4, 8)  # pixels that are rendered side by side, and so read the same part of the hash grid


class Picture(NamedTuple):
    colours: torch.Tensor  # [height, width, 3] bytes, on the host
    distances: torch.Tensor  # [height, width], on the device
    seconds: float  # that it took


class SceneModel(torch.nn.Module):
    """Maps a `PixelBatch` to colours. Unless `for_training`, features stay in 16 bits on a GPU."""

    # Recent means, by which batches are sized. They stay on the host.
    samples_per_ray: torch.Tensor
    candidates_per_ray: torch.Tensor  # the samples in occupied cells, hidden or not

    def __init__(
        self,
        config: Mapping[str, Any],
        bounded: bool,
        seed: int,
        device: torch.device,
        for_training: bool = True,
    ) -> None:
        super().__init__()
        sampling = Reader("sampling", config["sampling"])
        self.sampler = CubeSampler(sampling.count("n_samples", 256, 2, 4096), not bounded)
        resolution = sampling.count("occupancy_resolution", 64, 1, 512)
        self.min_opacity = sampling.number("min_opacity", 0)
        self.min_light = sampling.number("min_light", 1e-3)
        self.distortion_weight = sampling.number("distortion_weight", 0)
        if not (0 <= self.min_opacity < 1 and 0 <= self.min_light < 1):
            raise ValueError("sampling: min_opacity and min_light must be from 0 to below 1")
        sampling.warn_of_near_misses()
        output_dtype = torch.float32 if for_training else None
        self.field = RadianceField(config, seed, device=device, output_dtype=output_dtype)
        self.occupancy = OccGridEstimator([0, 0, 0, 1, 1, 1], resolution).to(device)
        self.occupancy.binaries.fill_(True)
        for name in ("samples_per_ray", "candidates_per_ray"):
            self.register_buffer(name, torch.tensor(float(self.sampler.n_steps)))

    @property
    def device(self) -> torch.device:
        return self.occupancy.binaries.device

    def forward(self, batch: PixelBatch, composited: bool = True) -> Any:
        """The rays' colours, or else the samples with their densities and colours."""
        samples = self.samples_of(batch)
        views = self.field.view_features(batch.rays)
        densities, colours = self.field(samples, views, self.sampler.contracted)
        if not composited:
            return samples, densities, colours
        steps = torch.zeros_like(samples.lengths), samples.lengths
        return composite(
            *steps, densities, colours, samples.packed_info, background=batch.backgrounds
        ).colours

    def samples_of(self, batch: PixelBatch) -> Samples:
        if self.device.type == "cpu":  # There, waiting for a count costs nothing.
            return self._visible_samples(batch)
        room, spare = batch.rays.shape[0] * SPARE_ROOM, self.sampler.n_steps
        return self._visible_samples(
            batch,
            capacity=math.ceil(room * self.samples_per_ray.item()) + spare,
            density_capacity=math.ceil(room * self.candidates_per_ray.item()) + spare,
        )

    def rays_for(self, n_samples: int) -> int:
        """The rays that get about this many samples, as far as the hidden ones stay affordable."""
        max_candidates_per_sample = 8 if self.device.type == "cpu" else 16
        hidden = self.candidates_per_ray.item() / max_candidates_per_sample
        return int(n_samples / max(self.samples_per_ray.item(), hidden, MIN_SAMPLES_PER_RAY))

    def _visible_samples(self, batch: PixelBatch, **capacities: int) -> Samples:
        return self.sampler.sample(
            batch.rays,
            self.occupancy.binaries[0],
            batch.offsets,
            density_fn=self.field.density,
            early_stop_eps=self.min_light,
            alpha_thre=self.min_opacity,
            may_drop=True,
            **capacities,
        )

    def survey(self, probes: PixelBatch, seed: int) -> None:
        """Updates the grid, and counts the samples that these rays then get. This waits."""
        indices = [] if self.device.type == "cpu" else [self.device]
        with torch.random.fork_rng(indices, device_type=self.device.type):
            torch.manual_seed(seed)
            self.occupancy.update_every_n_steps(
                0,
                lambda x: self.field.density(x).clamp(max=MAX_DENSITY),
                MIN_DENSITY,
                DECAY,
                warmup_steps=sys.maxsize,
            )
        candidates = self.sampler.sample(probes.rays, self.occupancy.binaries[0], probes.offsets)
        self.candidates_per_ray.fill_(len(candidates.lengths) / len(probes.rays))
        self.samples_per_ray.fill_(len(self._visible_samples(probes).lengths) / len(probes.rays))

    @torch.no_grad()
    def trace(self, rays: torch.Tensor, background: torch.Tensor) -> torch.Tensor:
        """[n, 4]: the colour that each ray sees, and the distance to it."""
        n_samples = 2**18 if self.device.type == "cpu" else 2**23
        rays_at_once = min(n_samples // 4, n_samples * 128 // self.sampler.n_steps)
        if backend_for(self.device) is None:  # Plain torch holds every step of every ray.
            rays_at_once = 2**22 // self.sampler.n_steps
        parts = []
        for part in rays.split(rays_at_once):
            field = functools.partial(self.field, view_features=self.field.view_features(part))
            colours, opacities, distances = self.sampler.render(
                part,
                self.occupancy.binaries[0],
                field,
                alpha_thre=self.min_opacity,
                samples_at_once=n_samples,
            )
            colours = torch.addcmul(colours, 1 - opacities[:, None], background)
            parts.append(torch.cat([colours, distances[:, None]], 1))
        return torch.cat(parts)

    def picture(self, cameras: Cameras, index: int, background: torch.Tensor) -> Picture:
        """What one camera sees. The cameras are on this model's device."""
        start = time.perf_counter()
        width, height = cameras.sizes[index].tolist()
        pixels = _in_tiles(width, height, self.device)
        traced = self.trace(cameras.rays(index, pixels), background)
        traced = torch.empty_like(traced).index_copy_(0, pixels, traced).view(height, width, 4)
        # A copy that does not block goes to pinned memory, which is several times as fast.
        colours = to_bytes(traced[..., :3]).to("cpu", non_blocking=True)
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)
        return Picture(colours, traced[..., 3], time.perf_counter() - start)


@functools.lru_cache(maxsize=1)
def _in_tiles(width: int, height: int, device: torch.device) -> torch.Tensor:
    """The numbers of a picture's pixels, tile by tile."""
    rows, columns = (
        torch.arange(n, device=device) // t for n, t in zip((height, width), TILE, strict=True)
    )
    return (rows[:, None] * width + columns).flatten().argsort(stable=True)
