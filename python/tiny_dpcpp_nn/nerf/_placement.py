"""How a scene lies in the model's space, and how that is found from the surfaces in it."""

import dataclasses
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..rays import Cameras, ray_aabb_intersect
from . import _layout as layout
from ._depths import Depths, as_float, colours_at
from ._scene import Scene, Vector, Views
from ._stereo import match, spread_evenly

MIN_POINTS = 24
PLAIN_BORDER_FRACTION = 0.8
PLAIN_TOLERANCE = 0.02
STRAY_FRACTION = 0.01  # of the points, which may lie outside each face of a box
BOX_MARGIN = 1.2
MAX_MISSED = 0.001  # of the foreground's rays, which may pass a box by
# Cameras farther away than this, in the radius of what they show, are left outside the model's
# finest part, which is then given the second number as its radius.
FAR_CAMERAS, FAR_RADIUS = 5, 2.5
MAX_ROUNDING = 1e-3  # of a point, in the scene's radius
USUAL_HEADROOM, STRAY_PIXELS = 8.0, 0.001  # 130 times white in linear light; of a picture
BLEND_POWER = 4  # of the distance, with which a training view's say in a new one's exposure falls
MIN_EXPOSURE_SPREAD = 0.1  # Logarithms that differ by less say little about the camera.


@dataclasses.dataclass(frozen=True)
class Placement:
    """All that a model knows of its training views. The defaults are those of older checkpoints.

    In the model's space a bounded scene lies in [-1, 1]^3. An unbounded one has its main surfaces
    there, and its cameras too unless they are far away.
    """

    centre: Vector  # the model's origin, in the scene's coordinates
    radius: float  # the model's unit, in the scene's
    bounded: bool
    background: Tensor  # [3]
    cameras: Cameras  # those of the training views, in the model's space
    gains: Tensor | None = None  # [cameras, 3], which turn the field's colours into each picture's
    near: float = 0.25  # the distance within which rays meet few surfaces
    has_sky: bool = True  # whether every ray of an unbounded scene ends on something
    has_far_cameras: bool = False
    refined: tuple[str, ...] = ()  # "poses" and "exposures", once training corrects them
    log_exposures: Tensor | None = None  # [cameras], if the camera noted them all

    def gains_at(self, places: Tensor, exposures: Sequence[float | None] | None = None) -> Tensor:
        """[n, 3]: those of new views, which are mostly those of the nearest training views.

        A view whose exposure is known is as much brighter as such views were in training.
        """
        if self.gains is None:
            return places.new_ones(len(places), 3)
        gains = self._blend(self.gains, places)
        if exposures is None or self.log_exposures is None:
            return gains
        logs = places.new_tensor([[x or math.nan] for x in exposures]).log()
        excess = (logs - self._blend(self.log_exposures[:, None], places)).nan_to_num(0)
        # How far brightness follows the exposure depends on the camera's processing.
        pairs = torch.stack([self.log_exposures, self.gains.log().mean(1)], 1)
        around = self._blend(pairs, layout.positions(self.cameras), skip_own=True)
        x, y = (pairs - around).unbind(1)
        slope = float(((x * y).sum() / (x.square().sum() + MIN_EXPOSURE_SPREAD**2)).clamp(0, 1))
        return gains * (slope * excess).exp()

    def _blend(self, values: Tensor, places: Tensor, skip_own: bool = False) -> Tensor:
        """At each place, a mean of the training views' values in which the nearest count most."""
        values, known = values.to(places), layout.positions(self.cameras).to(places)
        blends = []
        for part in places.split(max(1, 2**24 // len(known))):
            squares = (part[:, None] - known).square().sum(2)
            squares = squares.masked_fill(squares == 0, 1e12 if skip_own else 1e-12)
            blends.append((-BLEND_POWER / 2 * squares.log()).softmax(1) @ values)
        return torch.cat(blends)

    def to_model(self, points: Tensor) -> Tensor:
        """On the points' device. Map coordinates keep their fractions if they come in float64."""
        if torch.finfo(points.dtype).eps * max(map(abs, self.centre)) > MAX_ROUNDING * self.radius:
            warnings.warn(
                f"{points.dtype} is too coarse for a scene so far from its origin. Pass float64, "
                "or use render, since the rays of Cameras are float32",
                stacklevel=1,
            )
        return ((points - points.new_tensor(self.centre)) / self.radius).float()

    def to_scene(self, points: Tensor) -> Tensor:
        """In float64, on the host."""
        return points.cpu().double() * self.radius + torch.tensor(self.centre, dtype=torch.float64)

    def cameras_to_model(self, cameras: Cameras) -> Cameras:
        places = self.to_model(layout.positions(cameras).cpu().double())
        return layout.moved(cameras.to("cpu"), places)

    def cameras_to_scene(self, cameras: Cameras) -> Cameras:
        return layout.moved(cameras, self.to_scene(layout.positions(cameras)))

    def advance(self, rays: Tensor) -> tuple[Tensor, Tensor | None]:
        """Rays that start near the scene, where the sampler's steps are fine, and the way there."""
        if not self.has_far_cameras:
            return rays, None
        origins, directions = rays.split(3, 1)
        skipped = (-1 - (origins * directions).sum(1)).clamp(min=0)
        return torch.cat([origins + skipped[:, None] * directions, directions], 1), skipped

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "cameras": self.cameras.fields()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Placement":
        return cls(**{**values, "cameras": Cameras(**values["cameras"])})


def place(scene: Scene, given: Depths, bounded: bool | None) -> tuple[Placement, float]:
    """Also gives the width of a pixel on a typical surface, in the model's space.

    By default a scene is bounded if it has a plain or clear background, and all else fits a box.
    """
    views, cameras = scene.train, scene.train.cameras
    background = plain_background(views)
    box = None if bounded is False else scene.box
    depths = given if box or len(given.pixels) >= MIN_POINTS else match(views)
    if len(depths.pixels) < MIN_POINTS:
        depths = _guessed_depths(cameras)
    points, places = depths.points(cameras), layout.positions(cameras)

    if box:
        low, high = torch.tensor(box, dtype=torch.float64).view(2, 3)
        centre = (low + high) / 2 - torch.tensor(views.origin, dtype=torch.float64)
        radius, bounded = float((high - low).max()) / 2, True
    elif bounded or (bounded is None and background is not None):
        centre, radius = _box_round(points, _foreground_rays(views, background))
        bounded = bounded or radius < BOX_MARGIN * float((places - centre).norm(dim=1).max())
    has_far_cameras = False
    if not bounded:
        centre, radius, has_far_cameras = _ball_round(points, places)

    noted = views.exposures
    placement = Placement(
        centre=tuple(a + b for a, b in zip(views.origin, centre.tolist(), strict=True)),
        radius=radius,
        bounded=bool(bounded),
        background=torch.ones(3) if background is None else background,
        cameras=layout.moved(cameras, ((places - centre) / radius).float()),
        gains=_headroom(views),
        has_sky=not views.has_clear_pixels(),
        has_far_cameras=has_far_cameras,
        log_exposures=torch.tensor(noted).log() if noted and all(noted) else None,
    )
    distances = depths.distances / radius
    pixel_width = float((distances / cameras.focals[depths.cameras].abs().amax(1)).median())
    if (skipped := placement.advance(placement.cameras.rays(*depths[:2]))[1]) is not None:
        distances = distances - skipped
    near = max(float(distances.quantile(0.1)), 0.05)
    return dataclasses.replace(placement, near=near), pixel_width


def _guessed_depths(cameras: Cameras) -> Depths:
    chosen = torch.tensor(spread_evenly(len(cameras), 64))
    pixels = layout.lattice(cameras[chosen])
    indices = chosen[:, None].expand_as(pixels).flatten()
    return Depths(indices, pixels.flatten(), layout.likely_distances(cameras)[indices])


def _ball_round(points: Tensor, places: Tensor) -> tuple[Tensor, float, bool]:
    """Its centre, its radius, and whether it leaves cameras out."""
    reaches = (points - points.median(0).values).norm(dim=1)
    centre = points[reaches <= reaches.quantile(0.9)].mean(0)
    half, most = (points - centre).norm(dim=1).quantile(torch.tensor([0.5, 0.9])).tolist()
    farthest = float((places - centre).norm(dim=1).max())
    if farthest > FAR_CAMERAS * most > 0:
        return centre, FAR_RADIUS * most, True
    return centre, max(farthest, half), False


def _box_round(points: Tensor, rays: Tensor) -> tuple[Tensor, float]:
    """The centre and half side of a cube that holds the points, and that the rays pass through."""
    low, high = points.quantile(torch.tensor([STRAY_FRACTION, 1 - STRAY_FRACTION]), dim=0)
    centre, least = (low + high) / 2, float((high - low).max()) / 2 or 1.0
    halves = least * 1.1 ** torch.arange(32)[:, None]
    boxes = torch.cat([centre - halves, centre + halves], 1)
    hits = ray_aabb_intersect(rays[:, :3], rays[:, 3:], boxes, near_plane=0)[2]
    n_too_small = int(((~hits).sum(0) > MAX_MISSED * len(rays))[:-1].sum())
    return centre, BOX_MARGIN * float(halves[n_too_small])


def _foreground_rays(views: Views, background: Tensor | None) -> Tensor:
    generator, parts = torch.Generator().manual_seed(0), []
    for i in spread_evenly(len(views.images), 32):
        image = views.images[i]
        pixels = torch.randint(image[..., 0].numel(), (1024,), generator=generator)
        colours, alpha = colours_at(image, pixels).split(3, 1)
        is_solid = alpha[:, 0] > 0.5  # Masked pixels hold zeros.
        if background is not None:
            is_solid &= (colours - background).abs().amax(1) > 5 * PLAIN_TOLERANCE
        parts.append(views.cameras.rays(i, pixels[is_solid]))
    return torch.cat(parts)


def _headroom(views: Views) -> Tensor | None:
    """Gains by which the field's colours, which end at 1, reach the brightest pixel.

    Past `USUAL_HEADROOM` a few pixels do not count, since all other colours would lose by them.
    """
    peak = max(float(x[..., :3].max()) if x.is_floating_point() else 1 for x in views.images)
    if peak > USUAL_HEADROOM:
        values = (as_float(x[..., :3]).amax(2).flatten() for x in views.images)
        tops = (x.kthvalue(math.ceil((1 - STRAY_PIXELS) * len(x))).values for x in values)
        peak = max(USUAL_HEADROOM, *map(float, tops))
    return torch.full((len(views.images), 3), peak) if peak > 1 else None


def _edges(values: Tensor) -> Tensor:
    return torch.cat([values[0], values[-1], values[:, 0], values[:, -1]])


def plain_background(views: Views) -> Tensor | None:
    """The colour round the pictures' edges if there is just one, and white if they are clear."""
    edges = [_edges(image)[_edges(views.usable(i))] for i, image in enumerate(views.images)]
    border = as_float(torch.cat(edges))
    if not len(border):
        return None
    if (border[:, 3] < 0.5).float().mean() > 0.25:
        return torch.ones(3)
    colour = border[:, :3].median(0).values
    is_plain = (border[:, :3] - colour).abs().amax(1) < PLAIN_TOLERANCE
    return colour if is_plain.float().mean() > PLAIN_BORDER_FRACTION else None
