"""The pixels that count: those that no mask hides, and that the lens shows."""

import collections
import functools
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_max_pool2d, max_pool2d

from ..._files.images import over
from ..._files.paths import PictureFinder
from ...rays import Lens
from . import camera_keys
from .camera_keys import Camera, Size
from .capture import Frame, warn
from .pictures import read_as_calibrated, size_of

BLACK = 0.1  # Noise and JPEG's ringing stay below it.
NARROWEST_CIRCLE = 0.9  # radians off the axis. A smaller one is an object in front of black.
RIM = 0.01  # of a picture's shorter side, over which its circle fades


def all_of(*masks: Tensor | None) -> Tensor | None:
    given = [mask for mask in masks if mask is not None]
    return functools.reduce(torch.logical_and, given) if given else None


def read_mask(frame: Frame, finder: PictureFinder, size: Size, downscale: int) -> Tensor | None:
    """nerfstudio's masks hide their zeros, and instant-ngp's hide the rest."""
    assert frame.image
    masks = []
    if name := frame.keys.get("mask_path"):
        if (path := finder.find(name)) in (None, frame.image):
            raise ValueError(f"there is no mask {finder.folder / name}")
        assert path
        masks.append(_read(path, size, downscale, hides_zeros=True))
    if path := finder.existing(frame.image.with_name(f"dynamic_mask_{frame.image.stem}.png")):
        masks.append(_read(path, size, downscale, hides_zeros=False))
    return all_of(*masks)


def _read(path: Path, size: Size, downscale: int, hides_zeros: bool) -> Tensor:
    """A shrunk pixel counts only if all that it is made of does."""
    keys = {"w": size[0], "h": size[1]}
    mask = read_as_calibrated(path, keys, "its picture is", use_profile=False)
    is_hidden = (over(mask, 0).any(2) != hides_zeros).float()[None]
    for width, height in (size, camera_keys.shrunk(size, downscale)):
        is_hidden = adaptive_max_pool2d(is_hidden, (height, width))
    return is_hidden[0] == 0


def pixels_with_rays(path: Path, frames: list[Frame], rows: list[Camera]) -> list[Tensor | None]:
    """Each frame's mask, with a warning if some pixels have no ray."""
    masks = [_has_inverse(row) for row in rows]
    blind = [
        f"{frame.keys.get('file_path', f'frames[{i}]')} ({(~mask).float().mean():.1%})"
        for i, (frame, mask) in enumerate(zip(frames, masks, strict=True))
        if mask is not None
    ]
    if blind:
        cause = f"in {len(blind)} frames the lens has no inverse at some pixels, which are left out"
        warn(path, cause, blind)
    return masks


def _has_inverse(row: Camera) -> Tensor | None:
    """Where the lens has an inverse, or None if it has one everywhere."""
    camera, (width, height) = camera_keys.stack([row]), row.size.tolist()
    # It fails outwards from the centre, so the picture's edges tell.
    across, down = torch.arange(width), torch.arange(height) * width
    edges = torch.cat([across, across + down[-1], down, down + width - 1])
    if camera.rays(0, edges)[:, 3:].any(1).all():
        return None
    return camera.view_rays(0)[..., 3:].any(2)


def image_circles(rows: list[Camera], training_images: list[Tensor]) -> list[Tensor | None]:
    """Each fisheye's circle, outside which all training pictures of its size are black or clear."""
    is_lit: dict[Size, Tensor] = collections.defaultdict(lambda: torch.tensor(False))
    cameras = {}
    for row, image in zip(rows, training_images, strict=False):
        if row.lens == Lens.FISHEYE:
            colours = over(image / (1 if image.is_floating_point() else 255), 0)
            is_lit[size_of(image)] = is_lit[size_of(image)] | (colours.amax(2) > BLACK)
            cameras[size_of(image)] = row
    circles = {size: _circle(is_lit[size], row) for size, row in cameras.items()}
    return [circles.get(tuple(x.size.tolist())) if x.lens == Lens.FISHEYE else None for x in rows]


def _circle(is_lit: Tensor, camera: Camera) -> Tensor | None:
    if is_lit[[0, 0, -1, -1], [0, -1, 0, -1]].any() or not is_lit.any():
        return None
    # What lies between two lit pixels of a row is inside, however dark.
    is_inside = is_lit.cummax(1).values & is_lit.flip(1).cummax(1).values.flip(1)
    rim = max(1, round(RIM * min(is_lit.shape)))
    is_near_outside = (~is_inside).float()[None]
    for window, padding in (((1, 2 * rim + 1), (0, rim)), ((2 * rim + 1, 1), (rim, 0))):
        is_near_outside = max_pool2d(is_near_outside, window, 1, padding)
    mask = is_near_outside[0] == 0
    on_rim = (is_inside & ~mask).nonzero().flip(1) + 0.5
    angles = ((on_rim - camera.centre) / camera.focal).norm(dim=1)
    return mask if angles.median() > NARROWEST_CIRCLE else None
