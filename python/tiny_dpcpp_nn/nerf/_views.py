"""Loads a capture's pictures, each with its camera and the mask of the pixels that count."""

import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, adaptive_max_pool2d

from .._files.access import FileError, blaming
from .._files.images import over, read_image, to_bytes
from .._files.paths import PictureFinder
from ..rays import Cameras
from . import _camera_keys as camera_keys
from ._camera_keys import Camera, Size
from ._scene import Views
from ._transforms import Capture, Frame, warn, warn_of_keys

ORIGIN_STEP = 64
MAX_THREADS = 8


def load_views(capture: Capture, downscale: int, max_test_views: int) -> tuple[Views, Views]:
    """The training views and the held-out ones."""
    n_test = min(len(capture.test), max_test_views)
    test = [capture.test[i * len(capture.test) // n_test] for i in range(n_test)]
    frames, origin = [*capture.train, *test], local_origin(capture.train[0])
    load = functools.partial(_load, finder=capture.finder, downscale=downscale, origin=origin)
    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREADS)) as pool:
        loaded = zip(*pool.map(load, frames), strict=True)
    rows, sizes, images, masks, is_clipped = map(list, loaded)
    warn_of_keys(capture.path, frames, sizes)
    if bright := [
        frame.image for frame, clipped in zip(frames, is_clipped, strict=True) if clipped
    ]:
        warn(capture.path, f"{len(bright)} pictures have values above 1, which are clipped", bright)

    for i, is_seen in enumerate(seen_pixels(capture.path, frames, rows)):
        if is_seen is not None:
            masks[i] = is_seen if masks[i] is None else is_seen & masks[i]
        if masks[i] is not None:
            images[i] *= masks[i][..., None]

    def views(indices: range, kind: str) -> Views:
        if all(masks[i] is not None and not masks[i].any() for i in indices):
            raise FileError(capture.path, f"every pixel of the {kind} views is masked")
        part = slice(indices.start, indices.stop)
        cameras = camera_keys.stack(rows[part])
        return Views(cameras, images[part], masks[part], tuple(origin.tolist()))

    n_train = len(capture.train)
    return views(range(n_train), "training"), views(range(n_train, len(frames)), "held-out")


def local_origin(frame: Frame) -> Tensor:
    """A point near the camera. Georeferenced positions would lose their fractions in float32."""
    with blaming(frame.source):
        return (camera_keys.read_pose(frame.keys)[:, 3] / ORIGIN_STEP).round() * ORIGIN_STEP


def size_of(image: Tensor) -> Size:
    return image.shape[1], image.shape[0]


def _load(
    frame: Frame, finder: PictureFinder, downscale: int, origin: Tensor
) -> tuple[Camera, Size, Tensor, Tensor | None, bool]:
    assert frame.image
    with blaming(frame.source):
        image = read_as_calibrated(frame.image, frame.keys)
        camera = camera_keys.read_camera(frame.keys, size_of(image), downscale, origin)
        masks = [
            _read_mask(path, size_of(image), downscale, hides_zeros)
            for path, hides_zeros in _mask_files(frame, finder)
        ]
    mask = torch.stack(masks).all(0) if masks else None
    is_clipped = bool(image.amax() > 1.002)
    return camera, size_of(image), to_bytes(shrink(image, downscale)), mask, is_clipped


def read_as_calibrated(
    path: Path,
    keys: camera_keys.Keys,
    stated_by: str = '"w" and "h" say',
    turns: tuple[bool, ...] = (False, True),
) -> Tensor:
    """COLMAP's poses describe the stored pixels. Only a stated size asks for EXIF's rotation."""
    for upright in turns:
        image = read_image(path, upright=upright)
        width, height = size_of(image)
        w, h = camera_keys.stated_size(keys, (width, height))
        if abs(width * h - height * w) <= w + h:  # alike, but for a pixel's rounding
            return image
    if absent := {"w", "h"} - keys.keys():
        raise ValueError(
            f'{path} is {width} x {height}, unlike the stated size, which lacks "{absent.pop()}"'
        )
    raise ValueError(f"{path} is {width} x {height}, but {stated_by} {w:g} x {h:g}")


def shrink(image: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return image
    # Clear pixels must not tint their neighbours, so colours are weighted by alpha.
    if image[..., 3].amin() < 1:
        image = torch.cat([image[..., :3] * image[..., 3:], image[..., 3:]], -1)
    width, height = camera_keys.shrunk(size_of(image), factor)
    small = adaptive_avg_pool2d(image.permute(2, 0, 1), (height, width)).permute(1, 2, 0)
    return torch.cat([small[..., :3] / small[..., 3:].clamp(min=1e-6), small[..., 3:]], -1)


def _mask_files(frame: Frame, finder: PictureFinder) -> list[tuple[Path, bool]]:
    """Each with whether its zeros are what it hides, as in nerfstudio, or the rest."""
    assert frame.image
    files = []
    if name := frame.keys.get("mask_path"):
        if not (path := finder.find(name)):
            raise ValueError(f"there is no mask {finder.folder / name}")
        files.append((path, True))
    if path := finder.existing(frame.image.with_name(f"dynamic_mask_{frame.image.stem}.png")):
        files.append((path, False))
    return files


def _read_mask(path: Path, size: Size, downscale: int, hides_zeros: bool) -> Tensor:
    """A shrunk pixel counts only if all that it is made of does."""
    mask = read_as_calibrated(path, {"w": size[0], "h": size[1]}, "its picture is")
    is_hidden = (over(mask, 0).any(2) != hides_zeros).float()[None]
    for width, height in (size, camera_keys.shrunk(size, downscale)):
        is_hidden = adaptive_max_pool2d(is_hidden, (height, width))
    return is_hidden[0] == 0


def seen_pixels(path: Path, frames: list[Frame], rows: list[Camera]) -> list[Tensor | None]:
    """Each frame's mask of the pixels that have a ray, with a warning if some have none."""
    masks = [_has_inverse(camera_keys.stack([row])) for row in rows]
    blind = [
        f"{frame.keys.get('file_path', f'frames[{i}]')} ({(~mask).float().mean():.1%})"
        for i, (frame, mask) in enumerate(zip(frames, masks, strict=True))
        if mask is not None
    ]
    if blind:
        cause = f"in {len(blind)} frames the lens has no inverse at some pixels, which are left out"
        warn(path, cause, blind)
    return masks


def _has_inverse(camera: Cameras) -> Tensor | None:
    """Where the lens has an inverse, or None if it has one everywhere."""
    width, height = camera.sizes[0].tolist()
    # It fails outwards from the centre, so the picture's edges tell.
    across, down = torch.arange(width), torch.arange(height) * width
    edges = torch.cat([across, across + down[-1], down, down + width - 1])
    if camera.rays(0, edges)[:, 3:].any(1).all():
        return None
    return camera.view_rays(0)[..., 3:].any(2)
