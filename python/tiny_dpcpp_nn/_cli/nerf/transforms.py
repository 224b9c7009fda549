"""Reads `transforms.json` scenes, in the Blender and the nerfstudio convention."""

import dataclasses
import hashlib
import math
import warnings
from pathlib import Path
from typing import Any

import torch
from torch.nn.functional import adaptive_avg_pool2d, normalize

from ..._files.access import FileError, blaming
from ..._files.images import read_image, to_bytes
from ..._files.json_files import read_json_object
from ..._files.paths import find_image
from .cameras import Cameras
from .scene import Views

CAMERA_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
DISTORTION_KEYS = ("k1", "k2", "k3", "p1", "p2")
DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # nerfstudio's list of them
HOLD_OUT_EVERY = 8
ORIGIN_STEP = 64


@dataclasses.dataclass(frozen=True)
class Frame:
    source: str  # the JSON file and the place in it, for messages
    image: Path
    keys: dict[str, Any]  # the file's, then the frame's own


def read_views(path: Path, downscale: int, max_test_views: int) -> tuple[Views, Views]:
    """The training views and the held-out ones. `path` is a JSON file or its folder."""
    train, test = _split(_find_transforms(path))
    if any("mask_path" in frame.keys for frame in train):
        warnings.warn(f"{path}: masks are not supported; every pixel is learned", stacklevel=1)
    n_test = min(len(test), max_test_views)
    test = [test[i * len(test) // n_test] for i in range(n_test)]
    # Georeferenced positions would lose their fractions in float32.
    with blaming(train[0].source):
        origin = (_pose(train[0].keys)[:, 3] / ORIGIN_STEP).round() * ORIGIN_STEP
    return _load(train, downscale, origin), _load(test, downscale, origin)


def digest_without_lenses(path: Path, train: Views) -> str:
    """What some stored checkpoints have in place of `train.digest()`."""
    frames, _ = _split(_find_transforms(path))
    poses = [_pose(frame.keys, torch.float32) for frame in frames]
    digest = hashlib.sha256()
    for values in (*poses, *train.images):
        digest.update(values.numpy().tobytes())
    return digest.hexdigest()


def _find_transforms(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in ("transforms_train.json", "transforms.json"):
        if (path / name).exists():
            return path / name
    raise FileError(path, "it holds neither transforms.json nor transforms_train.json")


def _split(path: Path) -> tuple[list[Frame], list[Frame]]:
    frames = _read_frames(path)
    if path.name == "transforms_train.json":
        for name in ("transforms_test.json", "transforms_val.json"):
            if path.with_name(name).exists():
                return frames, _read_frames(path.with_name(name))

    def listed(key: str) -> list[Frame]:
        with blaming(f"{path}: {key}"):
            images = {find_image(path.parent, name) for name in frames[0].keys.get(key) or ()}
        return [frame for frame in frames if frame.image in images]

    train = listed("train_filenames") or frames
    test = listed("test_filenames") or listed("val_filenames") or train[::HOLD_OUT_EVERY]
    held_out = {frame.image for frame in test}
    train = [frame for frame in train if frame.image not in held_out]
    if not train:
        raise FileError(path, "no frame is left to train on, once the test views are held out")
    return train, test


def _read_frames(path: Path) -> list[Frame]:
    shared = read_json_object(path)
    entries = shared.pop("frames", None)
    if not isinstance(entries, list) or not entries:
        raise FileError(path, '"frames" must be a list of one or more frames')
    frames = []
    for i, entry in enumerate(entries):
        source = f"{path}: frames[{i}]"
        with blaming(source):
            if not isinstance(entry, dict) or "file_path" not in entry:
                raise ValueError('a frame must be an object with a "file_path"')
            keys = {
                key: value for key, value in (*shared.items(), *entry.items()) if value is not None
            }
            keys |= _listed_distortion(keys)
            _check_camera_model(keys)
            frames.append(Frame(source, find_image(path.parent, entry["file_path"]), keys))
    return frames


def _listed_distortion(keys: dict[str, Any]) -> dict[str, Any]:
    values = keys.get("distortion_params", [])
    if not isinstance(values, list) or len(values) not in (0, len(DISTORTION_PARAMS)):
        names = ", ".join(DISTORTION_PARAMS)
        raise ValueError(f'"distortion_params" must be a list of {names}, but is {values!r}')
    return dict(zip(DISTORTION_PARAMS, values, strict=False))


def _check_camera_model(keys: dict[str, Any]) -> None:
    model = str(keys.get("camera_model", "OPENCV")).strip().upper()
    for flag in ("is_fisheye", "latlong", "equirectangular", "orthographic", "ftheta_p0"):
        if keys.get(flag):
            model = flag
    if model in CAMERA_MODELS and _number(keys, "k4", 0):
        model += " with k4"
    if model not in CAMERA_MODELS:
        raise ValueError(
            f"the camera model {model!r} is not supported. Undistort the pictures to one of "
            + ", ".join(CAMERA_MODELS)
        )


def _load(frames: list[Frame], downscale: int, origin: torch.Tensor) -> Views:
    images, rows = [], []
    for frame in frames:
        with blaming(frame.source):
            image = _read_as_calibrated(frame)
            focal, centre = _intrinsics(frame.keys, _size(image))
            small = _shrink(image, downscale)
            scale = _size(small) / _size(image)
            distortion = torch.tensor([_number(frame.keys, key, 0) for key in DISTORTION_KEYS])
            pose = _pose(frame.keys)
            pose[:, 3] -= origin
            rows.append((pose.float(), _size(small), focal * scale, centre * scale, distortion))
            images.append(to_bytes(small))
    poses, sizes, focals, centres, distortions = map(torch.stack, zip(*rows, strict=True))
    cameras = Cameras(poses, sizes, focals, centres, distortions if distortions.any() else None)
    return Views(cameras, images)


def _size(image: torch.Tensor) -> torch.Tensor:
    return torch.tensor([image.shape[1], image.shape[0]])


def _declared_size(keys: dict[str, Any], size: torch.Tensor) -> torch.Tensor:
    return torch.tensor(
        [_positive(keys, "w", size[0].item()), _positive(keys, "h", size[1].item())]
    )


def _read_as_calibrated(frame: Frame) -> torch.Tensor:
    """Some calibration tools apply a picture's EXIF rotation, and others do not."""
    for upright in (True, False):
        image = read_image(frame.image, upright=upright)
        size = _size(image)
        w, h = _declared_size(frame.keys, size).tolist()
        if abs(size[0] * h - size[1] * w) <= w + h:  # alike, but for a pixel's rounding
            return image
    raise ValueError(f'{frame.image} is {size[0]} x {size[1]}, but "w" and "h" say {w:g} x {h:g}')


def _intrinsics(keys: dict[str, Any], size: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The focal lengths and the principal point, for a picture that may have been resized."""
    declared = _declared_size(keys, size)
    w, h = declared.tolist()
    fx, fy = _focal(keys, "x", w), _focal(keys, "y", h)
    if not fx and not fy:
        raise ValueError('there is no focal length: give "fl_x" or "camera_angle_x"')
    focal = torch.tensor([fx or fy, fy or fx])
    centre = torch.tensor([_number(keys, "cx", w / 2), _number(keys, "cy", h / 2)])
    return focal * size / declared, centre * size / declared


def _focal(keys: dict[str, Any], axis: str, pixels: float) -> float | None:
    if f"fl_{axis}" in keys:
        return _positive(keys, f"fl_{axis}", 0)
    key = f"camera_angle_{axis}"
    if key not in keys:
        return None
    if (angle := _positive(keys, key, 0)) >= math.pi:
        raise ValueError(f'"{key}" must be in radians, below pi, but is {angle:g}')
    return pixels / 2 / math.tan(angle / 2)


def _number(keys: dict[str, Any], key: str, default: float) -> float:
    value = keys.get(key, default)
    try:
        if abs(float(value)) < 1e30:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{key}" must be a finite number, but is {value!r}')


def _positive(keys: dict[str, Any], key: str, default: float) -> float:
    if (value := _number(keys, key, default)) <= 0:
        raise ValueError(f'"{key}" must be positive, but is {value:g}')
    return value


def _pose(keys: dict[str, Any], dtype: torch.dtype = torch.float64) -> torch.Tensor:
    try:
        matrix = torch.tensor(keys["transform_matrix"], dtype=dtype)
    except (KeyError, TypeError, ValueError, RuntimeError, OverflowError):
        matrix = torch.empty(0)
    if matrix.shape not in ((4, 4), (3, 4)) or not matrix.float().isfinite().all():
        raise ValueError('"transform_matrix" must be 3 or 4 rows of 4 finite numbers')
    axes = normalize(matrix[:3, :3], dim=0)
    is_transposed = matrix[3:, :3].abs().sum() > 1e-3
    if is_transposed or not torch.allclose(axes.T @ axes, torch.eye(3, dtype=dtype), atol=0.05):
        raise ValueError(
            '"transform_matrix" must hold a rotation, with the position in its last column'
        )
    return torch.cat([axes, matrix[:3, 3:]], 1)


def _shrink(image: torch.Tensor, factor: int) -> torch.Tensor:
    if factor == 1:
        return image
    # Clear pixels must not tint their neighbours, so colours are weighted by alpha.
    weighted = torch.cat([image[..., :3] * image[..., 3:], image[..., 3:]], -1).permute(2, 0, 1)
    height, width = (max(1, side // factor) for side in image.shape[:2])
    small = adaptive_avg_pool2d(weighted, (height, width)).permute(1, 2, 0)
    return torch.cat([small[..., :3] / small[..., 3:].clamp(min=1e-6), small[..., 3:]], -1)
