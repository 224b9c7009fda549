"""Posed pictures, and the scene that they show."""

import dataclasses
import functools
import hashlib
from pathlib import Path

import torch
from torch.nn.functional import pad

from ..rays import Cameras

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
    exposures: list[float | None] | None = None  # as the camera noted them, in any one unit

    def __post_init__(self) -> None:
        """Takes what a pixel pool would, and keeps it in the forms above."""
        if not isinstance(self.cameras, Cameras):
            raise TypeError(f"cameras must be Cameras, but is a {type(self.cameras).__name__}")
        sizes = self.cameras.sizes.tolist()
        for name in ("images", "masks", "depths", "seen_points", "names", "exposures"):
            if (items := getattr(self, name)) is not None and len(items) != len(sizes):
                raise ValueError(
                    f"{name} has {len(items)} items, but there are {len(sizes)} cameras"
                )
        for name, channels in (("images", ([3], [4])), ("masks", ([],)), ("depths", ([],))):
            items = getattr(self, name)
            for i, x in enumerate(() if items is None else items):
                shapes = [[*sizes[i][::-1], *n] for n in channels]
                if x is not None and list(x.shape) not in shapes:
                    raise ValueError(
                        f"{name}[{i}] must have its camera's shape, {shapes[-1]}, but has "
                        f"{list(x.shape)}"
                    )
        fields = {name: _on_host(x) for name, x in self.cameras.fields().items() if x is not None}
        vars(self).update(cameras=Cameras(**fields), images=list(map(_as_rgba, self.images)))
        masks = [None] * len(sizes) if self.masks is None else self.masks
        vars(self)["masks"] = [x if x is None else _on_host(x).bool() for x in masks]
        if self.depths is not None:
            vars(self)["depths"] = [x if x is None else _on_host(x).float() for x in self.depths]
        if self.points is not None:
            vars(self)["points"] = _on_host(self.points).float()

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
        for image, mask in zip(self.images, self.masks, strict=True):
            is_clear = image[..., 3] < (1 if image.is_floating_point() else 255)
            if (is_clear if mask is None else is_clear & mask).any():
                return True
        return False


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


def _on_host(values: object) -> torch.Tensor:
    return torch.as_tensor(values, device="cpu").detach()


def _as_rgba(values: object) -> torch.Tensor:
    image = _on_host(values)
    image = image.half() if image.dtype == torch.bfloat16 else image
    opaque = 1 if image.is_floating_point() else 255
    return image if image.shape[2] == 4 else pad(image, (0, 1), value=opaque)


def moved(cameras: Cameras, shift: torch.Tensor) -> Cameras:
    poses = cameras.poses.to(shift.dtype, copy=True)
    poses[:, :, 3] += shift.to(poses.device)
    return dataclasses.replace(cameras, poses=poses)
