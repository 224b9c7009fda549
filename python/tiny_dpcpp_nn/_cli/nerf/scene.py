"""Posed pictures, split into training and held-out views, and scaled to the model's space."""

import dataclasses
import hashlib

import torch

from .cameras import Cameras

BOX_MARGIN = 1.1
PLAIN_BORDER_FRACTION = 0.8


@dataclasses.dataclass(frozen=True)
class Views:
    cameras: Cameras
    images: list[torch.Tensor]  # each [height, width, 4] RGBA bytes

    def digest(self) -> str:
        digest = hashlib.sha256()
        for values in (*vars(self.cameras).values(), *self.images):
            if values is not None:
                digest.update(values.numpy().tobytes())
        return digest.hexdigest()


@dataclasses.dataclass(frozen=True)
class Scene:
    """A bounded scene lies in [-1, 1]^3. In an unbounded one, the cameras do."""

    train: Views
    test: Views
    bounded: bool
    background: torch.Tensor  # [3]


def place_scene(train: Views, test: Views, bounded: bool | None = None) -> Scene:
    """Centres and scales the cameras. By default, a plain or clear background means bounded."""
    background = _plain_background(train.images)
    if bounded is None:
        bounded = background is not None
    cameras = train.cameras
    focus = cameras.focus()
    distances = (cameras.positions - focus).norm(dim=1)
    if bounded:
        half_views = distances * (cameras.sizes / 2 / cameras.focals).amax(1)
        radius = BOX_MARGIN * half_views.median()
    else:
        radius = distances.max()

    def placed(views: Views) -> Views:
        poses = views.cameras.poses.clone()
        poses[:, :, 3] = (poses[:, :, 3] - focus) / radius
        return Views(dataclasses.replace(views.cameras, poses=poses), views.images)

    background = torch.ones(3) if background is None else background
    return Scene(placed(train), placed(test), bounded, background)


def _plain_background(images: list[torch.Tensor]) -> torch.Tensor | None:
    """The colour round the pictures' edges if there is just one, and white if they are clear."""
    edges = [edge for image in images for edge in (image[0], image[-1], image[:, 0], image[:, -1])]
    border = torch.cat(edges) / 255
    if (border[:, 3] < 0.5).float().mean() > 0.25:
        return torch.ones(3)
    colour = border[:, :3].median(0).values
    is_plain = (border[:, :3] - colour).abs().amax(1) < 0.02
    return colour if is_plain.float().mean() > PLAIN_BORDER_FRACTION else None


class PixelPool:
    """All the pixels of some views, on a device, to draw batches from."""

    def __init__(self, views: Views, device: torch.device) -> None:
        self.cameras = views.cameras.to(device)
        self.pixels = torch.cat([image.flatten(0, 1) for image in views.images]).to(device)
        counts = self.cameras.sizes.prod(1)
        self.starts = counts.cumsum(0) - counts

    def draw(self, n: int, generator: torch.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Rays [n, 6] and their RGBA colours."""
        index = torch.randint(len(self.pixels), (n,), generator=generator, device=generator.device)
        camera = torch.searchsorted(self.starts, index, right=True) - 1
        return self.cameras.rays(camera, index - self.starts[camera]), self.pixels[index] / 255
