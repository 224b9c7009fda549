"""What the keys of a `transforms.json` frame say about its camera."""

import math
from typing import Any, NamedTuple

import torch
from torch.nn.functional import normalize

from ..._model.config.reader import as_flag
from ...rays import Cameras, Lens

Keys = dict[str, Any]
Size = tuple[int, int]  # width, height

MODELS = {
    **dict.fromkeys(
        ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"), Lens.PERSPECTIVE
    ),
    **dict.fromkeys(("OPENCV_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE"), Lens.FISHEYE),
    "EQUIRECTANGULAR": Lens.EQUIRECTANGULAR,
}
FLAGS = {  # instant-ngp's, with the model that each stands for
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUIRECTANGULAR",
    "orthographic": "orthographic",
}
FOCAL_KEYS = {axis: (f"fl_{axis}", f"camera_angle_{axis}", f"{axis}_fov") for axis in "xy"}
DISTORTION_KEYS = ("k1", "k2", "k3", "p1", "p2", "k4")
DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # nerfstudio's list of them
KEYS = {
    *FLAGS,
    *FOCAL_KEYS["x"],
    *FOCAL_KEYS["y"],
    *DISTORTION_KEYS,
    *("camera_model", "distortion_params", "transform_matrix", "w", "h", "cx", "cy"),
}


class Camera(NamedTuple):
    """A row of `Cameras`."""

    pose: torch.Tensor
    size: torch.Tensor
    focal: torch.Tensor
    centre: torch.Tensor
    distortion: torch.Tensor
    lens: torch.Tensor


def stack(rows: list[Camera]) -> Cameras:
    poses, sizes, focals, centres, *optional = map(torch.stack, zip(*rows, strict=True))
    return Cameras(poses, sizes, focals, centres, *(x if x.any() else None for x in optional))


def combine(shared: Keys, own: Keys) -> Keys:
    """A frame's keys. Its own win over the file's, also where the two say a thing differently."""
    shared, own = _tidy(shared), _tidy(own)
    overruled: list[str] = []
    if _axes(own) & _axes(shared):
        overruled += [*FOCAL_KEYS["x"], *FOCAL_KEYS["y"]]
    if "camera_model" in own or any(flag(own, name) for name in FLAGS):
        overruled += FLAGS
    return {key: value for key, value in shared.items() if key not in overruled} | own


def _axes(keys: Keys) -> set[str]:
    return {axis for axis, names in FOCAL_KEYS.items() if keys.keys() & names}


def _tidy(keys: Keys) -> Keys:
    keys = {key: value for key, value in keys.items() if value is not None}
    values = keys.get("distortion_params", [])
    if not isinstance(values, list) or len(values) not in (0, len(DISTORTION_PARAMS)):
        names = ", ".join(DISTORTION_PARAMS)
        raise ValueError(f'"distortion_params" must be a list of {names}, but is {values!r}')
    return keys | dict(zip(DISTORTION_PARAMS, values, strict=False))


def lens_of(keys: Keys) -> Lens:
    model = str(keys.get("camera_model", "OPENCV")).strip().upper()
    model = next((meaning for name, meaning in FLAGS.items() if flag(keys, name)), model)
    if "ftheta_p0" in keys:
        model = "f-theta"
    if MODELS.get(model) == Lens.PERSPECTIVE and number(keys, "k4", 0):
        model += " with k4"
    if model not in MODELS:
        raise ValueError(
            f"the camera model {model!r} is not supported. Undistort the pictures to one of "
            + ", ".join(MODELS)
        )
    return MODELS[model]


def unused_by_lens(keys: Keys) -> list[str]:
    """The keys that say something which this frame's lens cannot follow."""
    lens = lens_of(keys)
    if lens == Lens.PERSPECTIVE:
        return []
    if lens == Lens.FISHEYE:
        return [key for key in ("p1", "p2") if number(keys, key, 0)]
    w, h = number(keys, "w", 0), number(keys, "h", 0)
    whole_sphere = {"fl_x": w / 2, "fl_y": h, "cx": w / 2, "cy": h / 2}
    odd = [
        key
        for key, usual in whole_sphere.items()
        if usual and abs(number(keys, key, usual) - usual) > 1
    ]
    return odd + [key for key in DISTORTION_KEYS if number(keys, key, 0)]


def stated_size(keys: Keys, default: Size) -> tuple[float, float]:
    return positive(keys, "w", default[0]), positive(keys, "h", default[1])


def read_camera(keys: Keys, size: Size, downscale: int, origin: torch.Tensor) -> Camera:
    """For a picture of `size`, which may have been resized since it was calibrated."""
    lens, (w, h) = lens_of(keys), stated_size(keys, size)
    if lens == Lens.EQUIRECTANGULAR:
        focal, centre = (w / (2 * math.pi), h / math.pi), (w / 2, h / 2)
    else:
        fx, fy = _focal(keys, "x", w), _focal(keys, "y", h)
        if not fx and not fy:
            raise ValueError('there is no focal length: give "fl_x" or "camera_angle_x"')
        focal, centre = (fx or fy, fy or fx), (number(keys, "cx", w / 2), number(keys, "cy", h / 2))
    unused = unused_by_lens(keys)
    distortion = [0.0 if key in unused else number(keys, key, 0) for key in DISTORTION_KEYS]
    pose = read_pose(keys)
    pose[:, 3] -= origin
    whole, small = torch.tensor(size), torch.tensor(shrunk(size, downscale))
    focals, centres = torch.tensor([focal, centre]) * whole / torch.tensor([w, h]) * (small / whole)
    return Camera(
        pose.float(), small, focals, centres, torch.tensor(distortion), torch.tensor(lens.value)
    )


def shrunk(size: Size, factor: int) -> Size:
    return max(1, size[0] // factor), max(1, size[1] // factor)


def _focal(keys: Keys, axis: str, pixels: float) -> float:
    """In pixels, or 0 if it is not given."""
    length, radians, degrees = FOCAL_KEYS[axis]
    if length in keys:
        return positive(keys, length, 0)
    for key, unit, half_turn in ((radians, "radians", math.pi), (degrees, "degrees", 180)):
        if key in keys:
            if (angle := positive(keys, key, 0)) >= half_turn:
                raise ValueError(
                    f'"{key}" must be in {unit}, below {half_turn:g}, but is {angle:g}'
                )
            return pixels / 2 / math.tan(angle * (math.pi / half_turn) / 2)
    return 0


def flag(keys: Keys, key: str) -> bool:
    return as_flag(f'"{key}"', keys.get(key, False))


def number(keys: Keys, key: str, default: float) -> float:
    value = keys.get(key, default)
    try:
        if abs(float(value)) < 1e30:
            return float(value)
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f'"{key}" must be a finite number, but is {value!r}')


def positive(keys: Keys, key: str, default: float) -> float:
    if (value := number(keys, key, default)) <= 0:
        raise ValueError(f'"{key}" must be positive, but is {value:g}')
    return value


def read_pose(keys: Keys, dtype: torch.dtype = torch.float64) -> torch.Tensor:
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
