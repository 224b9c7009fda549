"""A radiance field, with the grid of where it has matter and its place in the scene."""

import functools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._backends.operation import backend_for
from .._files.checkpoint import Checkpoint
from .._model.config.reader import Reader, as_count
from ..rays import Cameras, CubeSampler, OccGridEstimator, Samples
from . import _layout as layout
from ._field import RadianceField, along, densities_at
from ._mesh import make_mesh
from ._placement import Placement

if TYPE_CHECKING:
    from trimesh import Trimesh

COMMAND = "nerf"  # by which checkpoints are told apart
MAX_DENSITY = 1e6
RECENT = 4  # the updates for which training looks at a cell after rays have reached it
TILE = (4, 8)  # pixels that are rendered side by side, and so read the same part of the hash grid

Box = Sequence[float] | Tensor  # the lowest corner, then the highest


class Rendering(NamedTuple):
    colours: Tensor  # [..., 3], in front of the background
    opacities: Tensor
    distances: Tensor  # at which half of a ray's light is gone, or else infinite


class Model(torch.nn.Module):
    """A learned scene. Its methods take and give the scene's own coordinates and unit.

    Models come from `train`, `load` and `Trainer`.
    """

    # The recent means by which training sizes its batches. They stay on the host.
    samples_per_ray: Tensor
    candidates_per_ray: Tensor  # the samples in occupied cells, hidden or not
    recency: Tensor  # of each cell, from RECENT down to 0, at which training takes it to be hidden

    def __init__(
        self,
        config: Mapping[str, Any],
        placement: Placement,
        device: torch.device,
        *,
        downscale: int = 1,
        seed: int = 0,
        field: torch.nn.Module | None = None,
        for_training: bool = False,
    ) -> None:
        super().__init__()
        self.config, self.placement, self.downscale = config, placement, downscale
        sampling = Reader("sampling", config["sampling"])
        n_steps = sampling.count("n_samples", 256, 2, 4096)
        self.sampler = CubeSampler(n_steps, not placement.bounded, placement.has_sky)
        resolution = sampling.count("occupancy_resolution", 64, 1, 512)
        self.min_opacity = sampling.number("min_opacity", 0)
        self.min_light = sampling.number("min_light", 1e-3)
        self.distortion_weight = sampling.number("distortion_weight", 0)
        if not (0 <= self.min_opacity < 1 and 0 <= self.min_light < 1):
            raise ValueError("sampling: min_opacity and min_light must be from 0 to below 1")
        sampling.warn_of_near_misses()
        if field is None:  # Rendering is faster with 16-bit features, but gradients need 32.
            dtype = torch.float32 if for_training or device.type == "cpu" else torch.float16
            field = RadianceField(config, seed, device=device, output_dtype=dtype)
        self.field = field.to(device)
        self.occupancy = OccGridEstimator([0, 0, 0, 1, 1, 1], resolution).to(device)
        self.occupancy.binaries.fill_(True)
        cells = self.occupancy.binaries[0]
        self.register_buffer("recency", torch.full_like(cells, RECENT, dtype=torch.uint8))
        for name in ("samples_per_ray", "candidates_per_ray"):
            self.register_buffer(name, torch.tensor(float(n_steps)))

    @property
    def device(self) -> torch.device:
        return self.occupancy.binaries.device

    @property
    def training_cells(self) -> Tensor:
        return self.occupancy.binaries[0].logical_and(self.recency)

    @property
    def centre(self) -> Tensor:
        return self.placement.to_scene(torch.zeros(3))

    @property
    def radius(self) -> float:
        return self.placement.radius

    @property
    def bounded(self) -> bool:
        return self.placement.bounded

    @property
    def background(self) -> Tensor:
        return self.placement.background

    @property
    def up(self) -> Tensor:
        return layout.vertical(self.placement.cameras)

    @property
    def cameras(self) -> Cameras:
        """Those of the training views, with their refined poses."""
        return self.placement.cameras_to_scene(self.placement.cameras)

    @property
    def gains(self) -> Tensor:
        """[cameras, 3]: the exposure and white balance of each training view."""
        gains = self.placement.gains
        return torch.ones(len(self.placement.cameras), 3) if gains is None else gains

    @property
    def refined(self) -> tuple[str, ...]:
        """What training has corrected of its views: "poses", "exposures", both or neither."""
        return self.placement.refined

    def turntable(self, n_frames: int = 40, longest_side: int | None = None) -> Cameras:
        """A tour of the scene, in pictures no larger than the first training view."""
        n_frames = as_count("n_frames", n_frames, 1, 2**31)
        tour = layout.turntable(self.placement.cameras, n_frames, longest_side or 2**31)
        return self.placement.cameras_to_scene(tour)

    def forward(
        self,
        rays: Tensor,
        *,
        box: Box | None = None,
        gains: Tensor | None = None,
        spans: Tensor | None = None,
    ) -> Rendering:
        """What rays [..., 6], origins and then directions, see. No gradient flows.

        In place of a box, `spans` [..., 2] may give the distances between which each ray sees.
        """
        if spans is not None:
            if box is not None or spans.shape[:-1] != rays.shape[:-1]:
                raise ValueError("spans must have a row for each ray, and cannot go with a box")
            spans = (_rows("spans", spans, 2) / self.radius).float().to(self.device)
        origins, directions = _rows("rays", rays, 6).split(3, 1)
        placed = torch.cat([self.placement.to_model(origins), normalize(directions).float()], 1)
        colours, opacities, distances = self.trace(placed.to(self.device), box, gains, spans)
        shape = rays.shape[:-1]
        return Rendering(
            colours.view(*shape, 3), opacities.view(shape), distances.view(shape) * self.radius
        )

    def render(
        self,
        cameras: Cameras,
        index: int = 0,
        *,
        box: Box | None = None,
        gains: Tensor | None = None,
    ) -> Rendering:
        """What one camera sees, as [height, width, ...]."""
        camera = self.placement.cameras_to_model(cameras[[index]])
        width, height = camera.sizes[0].tolist()
        pixels, places = _in_tiles(width, height, self.device)
        if gains is None and self.placement.gains is not None:
            gains = self.placement.gains_at(layout.positions(camera))
        traced = self.trace(camera.to(self.device).rays(0, pixels), box, gains)
        colours, opacities, distances = (
            values.index_select(0, places).unflatten(0, (height, width)) for values in traced
        )
        return Rendering(colours, opacities, distances.mul_(self.radius))

    def density(self, points: Tensor) -> Tensor:
        """At points [..., 3], for each unit of the scene's length. It is 0 in empty space."""
        placed = self.placement.to_model(_rows("points", points, 3)).to(self.device)
        positions, reaches = self.sampler.to_cube(placed), placed.abs().amax(1)
        # The field's lengths are those of the unit cube, into which the distance shrinks.
        scales = (reaches <= 1) / 2 if self.bounded else 1 / (4 * reaches.clamp(min=1) ** 2)
        binaries = self.occupancy.binaries[0]
        cells = (positions.nan_to_num() * len(binaries)).long().clamp(0, len(binaries) - 1)
        densities = densities_at(self.field, positions.clamp(0, 1)).clamp(max=MAX_DENSITY)
        return (densities * binaries[cells.unbind(1)] * scales / self.radius).view(
            points.shape[:-1]
        )

    def colour(self, points: Tensor, directions: Tensor) -> Tensor:
        """At points [..., 3], for a viewer who looks along `directions`."""
        placed = self.placement.to_model(_rows("points", points, 3)).to(self.device)
        directions = normalize(_rows("directions", directions.expand_as(points), 3).float())
        _, colours = self.field(self.sampler.to_cube(placed).clamp(0, 1), directions.to(placed))
        return (colours * self.gains.mean(0).to(placed)).view(points.shape)

    def mesh(self, resolution: int = 256, *, box: Box | None = None) -> "Trimesh":
        """The surfaces that the training cameras see, with a colour at each vertex."""
        resolution = as_count("resolution", resolution, 2, 2**63)
        trace = functools.partial(self.trace, box=box, gains=self.gains.mean(0))
        corners = None if box is None else self._corners(box).cpu()
        return make_mesh(trace, self.placement, self.device, resolution, corners)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what `load` needs, and nothing of the optimizer."""
        settings = {"config": self.config, "downscale": self.downscale}
        state, extras = {"model": self.state_dict()}, self.placement.to_dict()
        Checkpoint(COMMAND, "", settings, 0, state, extras).save(Path(path))

    @torch.no_grad()
    def trace(
        self,
        rays: Tensor,
        box: Box | None = None,
        gains: Tensor | None = None,
        spans: Tensor | None = None,
    ) -> Rendering:
        """As `forward`, but the rays [n, 6] and the distances are in the model's space."""
        if gains is None and self.placement.gains is not None:
            origins = rays[:, :3]
            gains = self.placement.gains_at(
                origins[:1] if (origins == origins[:1]).all() else origins
            )
        rays, skipped = self.placement.advance(rays)
        n_samples = 2**18 if self.device.type == "cpu" else 2**23
        rays_at_once = min(n_samples // 4, n_samples * 128 // self.sampler.n_steps)
        if backend_for(self.device) is None:  # Plain torch holds every step of every ray.
            rays_at_once = 2**22 // self.sampler.n_steps
        if box is not None:
            spans = _spans_in(self._corners(box), rays)
        elif spans is not None and skipped is not None:
            spans = spans - skipped[:, None]
        parts = [
            self.sampler.render(
                part,
                self.occupancy.binaries[0],
                _cropped(along(self.field, part), spans, i * rays_at_once),
                alpha_thre=self.min_opacity,
                samples_at_once=n_samples,
            )
            for i, part in enumerate(rays.split(rays_at_once))
        ]
        colours, opacities, distances = map(torch.cat, zip(*parts, strict=True))
        if gains is not None:
            colours *= gains.to(rays)
        colours.addcmul_(1 - opacities[:, None], self.background.to(rays))
        return Rendering(colours, opacities, distances if skipped is None else distances + skipped)

    def _corners(self, box: Box) -> Tensor:
        corners = torch.as_tensor(box, dtype=torch.float64, device="cpu").flatten()
        if len(corners) != 6 or not (corners[:3] < corners[3:]).all():
            raise ValueError(
                f"box must be a lowest corner and then a highest, but is {corners.tolist()}"
            )
        return self.placement.to_model(corners.view(2, 3)).to(self.device)


def _rows(name: str, values: Tensor, width: int) -> Tensor:
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, but is a {type(values).__name__}")
    if values.shape[-1:] != (width,):
        raise ValueError(f"{name} must have shape [..., {width}], but has {list(values.shape)}")
    return values.reshape(-1, width).to(torch.promote_types(values.dtype, torch.float32))


def _spans_in(corners: Tensor, rays: Tensor) -> Tensor:
    walls = (corners[:, None] - rays[:, :3]) / rays[:, 3:]
    return torch.stack([walls.amin(0).amax(1), walls.amax(0).amin(1)], 1)


def _cropped(
    shade: Callable[[Samples], tuple[Tensor, Tensor]], spans: Tensor | None, first_ray: int
) -> Callable[[Samples], tuple[Tensor, Tensor]]:
    if spans is None:
        return shade

    def shade_inside(samples: Samples) -> tuple[Tensor, Tensor]:
        densities, colours = shade(samples)
        start, end = spans[first_ray:].index_select(0, samples.ray_indices).unbind(1)
        is_inside = (samples.distances >= start) & (samples.distances <= end)
        return densities.where(is_inside, 0), colours

    return shade_inside


@functools.lru_cache(maxsize=2)
def _in_tiles(width: int, height: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The numbers of a picture's pixels, tile by tile, and where each pixel stands among them."""
    rows, columns = (
        torch.arange(n, device=device) // t for n, t in zip((height, width), TILE, strict=True)
    )
    pixels = (rows[:, None] * math.ceil(width / TILE[1]) + columns).flatten().argsort(stable=True)
    return pixels, pixels.argsort()
