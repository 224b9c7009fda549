"""Posed pictures, and how their scene lies in the model's space."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import torch

from ..rays import Cameras, Lens
from . import _layout as layout

BOX_MARGIN = 1.1
PLAIN_BORDER_FRACTION = 0.8

Vector = tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Views:
    """Posed pictures. Each list has an item for each camera."""

    cameras: Cameras
    images: list[torch.Tensor]  # each [height, width, 4] RGBA: bytes, or float16 if brighter than 1
    masks: list[torch.Tensor | None]  # each False at the pixels to leave out, which hold zeros
    origin: Vector = (0, 0, 0)  # where the poses are measured from, in the scene's coordinates
    depths: list[torch.Tensor | None] | None = None  # each [height, width], along the rays, or 0
    points: torch.Tensor | None = None  # [n, 3] on the scene's surfaces, measured as the poses are
    seen_points: list[torch.Tensor] | None = None  # the rows of `points` that each view shows
    names: list[str] | None = None

    @property
    def scene_cameras(self) -> Cameras:
        """The cameras in the scene's own coordinates, with float64 poses."""
        return moved(self.cameras, torch.tensor(self.origin, dtype=torch.float64))

    def digest(self) -> str:
        digest = hashlib.sha256()
        for values in (*self.cameras.fields().values(), *self.images, *self.masks):
            if values is not None:
                digest.update(values.contiguous().numpy().data)
        return digest.hexdigest()

    def usable(self, index: int) -> torch.Tensor:
        mask = self.masks[index]
        return torch.tensor(True).expand(self.images[index].shape[:2]) if mask is None else mask

    def has_clear_pixels(self) -> bool:
        alphas = (image[..., 3][self.usable(i)] for i, image in enumerate(self.images))
        return any((x < (1 if x.is_floating_point() else 255)).any() for x in alphas)


@dataclasses.dataclass(frozen=True)
class Scene:
    """The views to learn from, and those that are held out."""

    train: Views
    test: Views | None = None
    name: str = "the scene"
    downscale: int = 1
    aabb_scale: float = 1
    box: Vector | None = None  # x, y and z of two corners, if it is known to hold everything
    path: Path | None = None  # from which it was read
    known_as: str | None = None  # stands in for a digest of the pictures

    @functools.cached_property
    def fingerprint(self) -> str:
        """By which a checkpoint knows what it was trained on."""
        return self.known_as or self.train.digest()


def moved(cameras: Cameras, shift: torch.Tensor) -> Cameras:
    poses = cameras.poses.to(shift.dtype, copy=True)
    poses[:, :, 3] += shift.to(poses.device)
    return dataclasses.replace(cameras, poses=poses)


@dataclasses.dataclass(frozen=True)
class Stage:
    """All that rendering needs to know of the training views.

    In the model's space a bounded scene lies in [-1, 1]^3. In an unbounded one, the cameras do.
    """

    centre: Vector  # the model's origin, in the scene's coordinates
    radius: float  # the model's unit, in the scene's
    bounded: bool
    background: torch.Tensor  # [3]
    cameras: Cameras  # those of the training views, in the model's space

    def place(self, cameras: Cameras, origin: Vector) -> Cameras:
        """Moves cameras into the model's space."""
        poses = cameras.poses.clone()
        centre = poses.new_tensor([a - b for a, b in zip(self.centre, origin, strict=True)])
        poses[:, :, 3] = (poses[:, :, 3] - centre) / self.radius
        return dataclasses.replace(cameras, poses=poses.float())

    def with_views(self, train: Views) -> "Stage":
        return dataclasses.replace(self, cameras=self.place(train.cameras, train.origin))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "cameras": self.cameras.fields()}

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Stage":
        return cls(**{**values, "cameras": Cameras(**values["cameras"])})


def set_stage(train: Views, bounded: bool | None = None) -> Stage:
    """Centres and scales the cameras. By default, a plain or clear background means bounded."""
    background = _plain_background(train)
    if bounded is None:
        bounded = background is not None
    cameras, places = train.cameras, layout.positions(train.cameras)
    sees_all_round = bool(layout.have_lens(cameras, Lens.EQUIRECTANGULAR).all())
    focus = places.mean(0) if sees_all_round else layout.focus(cameras)
    distances = (places - focus).norm(dim=1)
    if sees_all_round:
        radius = 2 * distances.max()
    elif bounded:
        half_views = (cameras.sizes / 2 / cameras.focals).amax(1)
        is_flat = layout.have_lens(cameras, Lens.PERSPECTIVE)
        half_views = half_views.where(is_flat, half_views.clamp(max=1))
        radius = BOX_MARGIN * (distances * half_views).median()
    else:
        radius = distances.max()

    centre = tuple(a + b for a, b in zip(train.origin, focus.tolist(), strict=True))
    background = torch.ones(3) if background is None else background
    return Stage(centre, float(radius) or 1.0, bounded, background, cameras).with_views(train)


def _edges(values: torch.Tensor) -> torch.Tensor:
    return torch.cat([values[0], values[-1], values[:, 0], values[:, -1]])


def _plain_background(views: Views) -> torch.Tensor | None:
    """The colour round the pictures' edges if there is just one, and white if they are clear."""
    edges = [_edges(image)[_edges(views.usable(i))] for i, image in enumerate(views.images)]
    border = torch.cat(edges) / 255
    if not len(border):
        return None
    if (border[:, 3] < 0.5).float().mean() > 0.25:
        return torch.ones(3)
    colour = border[:, :3].median(0).values
    is_plain = (border[:, :3] - colour).abs().amax(1) < 0.02
    return colour if is_plain.float().mean() > PLAIN_BORDER_FRACTION else None
