"""What the keys of a `transforms.json` frame say about its camera."""

import contextlib
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.functional import normalize

from ..._model.config.reader import as_flag
from ...rays import Cameras, Lens

Keys = dict[str, Any]
Size = tuple[int, int]  # width, height
Pair = tuple[float, float]

MODELS = {
    **dict.fromkeys(("OPENCV", "FULL_OPENCV", "RADIAL", "SIMPLE_RADIAL"), Lens.PERSPECTIVE),
    **dict.fromkeys(("PINHOLE", "SIMPLE_PINHOLE"), Lens.PERSPECTIVE),
    **dict.fromkeys(("OPENCV_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE"), Lens.FISHEYE),
    **dict.fromkeys(("FISHEYE", "SIMPLE_FISHEYE"), Lens.FISHEYE),
    "EQUIRECTANGULAR": Lens.EQUIRECTANGULAR,
    "EQUAL_AREA": Lens.EQUAL_AREA,
}
PANORAMAS = (Lens.EQUIRECTANGULAR, Lens.EQUAL_AREA)
FLAGS = {  # instant-ngp's, with the model that each stands for
    "is_fisheye": "OPENCV_FISHEYE",
    "latlong": "EQUIRECTANGULAR",
    "equirectangular": "EQUAL_AREA",
    "orthographic": "orthographic",
}
FOCAL_KEYS = {axis: (f"fl_{axis}", f"camera_angle_{axis}", f"{axis}_fov") for axis in "xy"}
FOCAL_TOLERANCE = 0.01  # within which two keys give the same focal length
DISTORTION_KEYS = ("k1", "k2", "k3", "p1", "p2", "k4", "k5", "k6")
DISTORTION_PARAMS = ("k1", "k2", "k3", "k4", "p1", "p2")  # nerfstudio's list of them
ALIASES = {  # each with the key that it stands in for
    **{"fx": "fl_x", "fy": "fl_y", "width": "w", "height": "h"},
    **dict.fromkeys(("transform_matrix_start", "transform_matrix_end"), "transform_matrix"),
}
KEYS = {
    *FLAGS,
    *ALIASES,
    *FOCAL_KEYS["x"],
    *FOCAL_KEYS["y"],
    *DISTORTION_KEYS,
    *("camera_model", "distortion_params", "transform_matrix", "K", "w", "h", "cx", "cy"),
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
    poses, sizes, focals, centres, distortions, lenses = map(torch.stack, zip(*rows, strict=True))
    optional = distortions if distortions[:, 6:].any() else distortions[:, :6], lenses
    return Cameras(poses, sizes, focals, centres, *(x if x.any() else None for x in optional))


def combine(shared: Keys, own: Keys) -> Keys:
    """A frame's keys. Its own win over the file's, also where the two say a thing differently."""
    shared, own = _tidy(shared), _tidy(own)
    overruled: list[str] = []
    if _axes(own) & _axes(shared):
        overruled += [*FOCAL_KEYS["x"], *FOCAL_KEYS["y"]]
    if "camera_model" in own or any(flag(own, name) for name in FLAGS):
        overruled += [*FLAGS, "camera_model"]
    return {key: value for key, value in shared.items() if key not in overruled} | own


def _axes(keys: Keys) -> set[str]:
    return {axis for axis, names in FOCAL_KEYS.items() if keys.keys() & names}


def _tidy(keys: Keys) -> Keys:
    keys = {key: value for key, value in keys.items() if value is not None}
    values = keys.get("distortion_params", [])
    if not isinstance(values, list) or len(values) not in (0, len(DISTORTION_PARAMS)):
        names = ", ".join(DISTORTION_PARAMS)
        raise ValueError(f'"distortion_params" must be a list of {names}, but is {values!r}')
    implied = {name: keys[alias] for alias, name in reversed(ALIASES.items()) if alias in keys}
    return _from_matrix(keys) | implied | keys | dict(zip(DISTORTION_PARAMS, values, strict=False))


def _from_matrix(keys: Keys) -> Keys:
    """Nothing if "K" is absent, or is no usual camera matrix in pixels."""
    if "K" not in keys:
        return {}
    with contextlib.suppress(TypeError, ValueError):
        matrix = np.array(keys["K"], float)
        matrix = matrix[:3, :3] if matrix.shape in ((3, 4), (4, 4)) else matrix.reshape(3, 3)
        (fx, skew, cx), (zero, fy, cy), last = matrix.tolist()
        if abs(skew) <= 1e-4 * abs(fx) and [zero, *last] == [0, 0, 0, 1] and max(cx, cy) > 1:
            return {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy}
    return {}


def overruled_by_list(keys: Keys) -> list[str]:
    """The coefficients that "distortion_params", beside them, gives otherwise."""
    given, kept = _tidy({**keys, "distortion_params": None}), _tidy(keys)
    return [
        key for key in DISTORTION_KEYS if number(given, key, 0) not in (0, number(kept, key, 0))
    ]


def _model(keys: Keys) -> str:
    return str(keys.get("camera_model", "OPENCV")).strip().upper()


def lens_of(keys: Keys) -> Lens:
    model = next((meaning for name, meaning in FLAGS.items() if flag(keys, name)), _model(keys))
    if "ftheta_p0" in keys:
        model = "f-theta"
    if model not in MODELS:
        raise ValueError(
            f"the camera model {model!r} is not supported. Undistort the pictures to one of "
            + ", ".join(MODELS)
        )
    return MODELS[model]


def unused(keys: Keys, size: Size) -> list[str]:
    """The keys that say something else than the camera which is made of them."""
    lens, (w, h) = lens_of(keys), stated_size(keys, size)
    (fx, fy), (cx, cy) = _intrinsics(keys, w, h)
    agrees = {name: flag(keys, name) == (MODELS.get(FLAGS[name]) == lens) for name in FLAGS}
    agrees["camera_model"] = MODELS.get(_model(keys)) == lens
    agrees |= {key: not number(keys, key, 0) for key in _without_effect(lens)}
    agrees |= {alias: keys.get(alias) == keys.get(name) for alias, name in ALIASES.items()}
    agrees["K"] = bool(in_matrix := _from_matrix(keys)) and all(
        math.isclose(value, number(keys, key, 0), rel_tol=FOCAL_TOLERANCE)
        for key, value in in_matrix.items()
    )
    if lens in PANORAMAS:
        used = {"fl_x": fx * math.pi, "fl_y": fy * math.pi, "cx": cx, "cy": cy}
        agrees |= {key: abs(number(keys, key, value) - value) <= 1 for key, value in used.items()}
    else:
        for axis, pixels, focal in (("x", w, fx), ("y", h, fy)):
            for key in keys.keys() & FOCAL_KEYS[axis]:
                agrees[key] = False
                with contextlib.suppress(ValueError):  # A key that lost need not be valid.
                    alone = _focal({key: keys[key]}, axis, pixels)
                    agrees[key] = math.isclose(alone, focal, rel_tol=FOCAL_TOLERANCE)
    return [key for key in keys if not agrees.get(key, True)]


def _without_effect(lens: Lens) -> tuple[str, ...]:
    if lens in PANORAMAS:
        return DISTORTION_KEYS
    return ("p1", "p2", "k5", "k6") if lens == Lens.FISHEYE else ()


def _distortion(keys: Keys, lens: Lens) -> list[float]:
    """k4 multiplies r^8, except in OpenCV's rational model, where k4 to k6 divide."""
    ignored = _without_effect(lens)
    *first, k4, k5, k6 = (0.0 if k in ignored else number(keys, k, 0) for k in DISTORTION_KEYS)
    if k5 or k6 or (lens == Lens.PERSPECTIVE and _model(keys) == "FULL_OPENCV"):
        return [*first, 0, k4, k5, k6]
    return [*first, k4, 0, 0, 0]


def stated_size(keys: Keys, default: Size) -> Pair:
    return positive(keys, "w", default[0]), positive(keys, "h", default[1])


def read_camera(keys: Keys, size: Size, downscale: int, origin: torch.Tensor) -> Camera:
    """For a picture of `size`, which may have been resized since it was calibrated."""
    lens, (w, h) = lens_of(keys), stated_size(keys, size)
    focal, centre = _intrinsics(keys, w, h)
    distortion = torch.tensor(_distortion(keys, lens))
    pose = read_pose(keys)
    pose[:, 3] -= origin
    whole, small = torch.tensor(size), torch.tensor(shrunk(size, downscale))
    focals, centres = torch.tensor([focal, centre]) * whole / torch.tensor([w, h]) * (small / whole)
    return Camera(pose.float(), small, focals, centres, distortion, torch.tensor(lens.value))


def shrunk(size: Size, factor: int) -> Size:
    return max(1, size[0] // factor), max(1, size[1] // factor)


def _intrinsics(keys: Keys, w: float, h: float) -> tuple[Pair, Pair]:
    """The focal lengths and the centre, in a picture of the stated size."""
    centre = number(keys, "cx", w / 2), number(keys, "cy", h / 2)
    if lens_of(keys) == Lens.EQUAL_AREA:
        return (w / 2 / math.pi, h / 2), (w / 2, h / 2)
    if lens_of(keys) == Lens.EQUIRECTANGULAR:
        return _panorama(keys, w, h, centre)
    fx, fy = _focal(keys, "x", w), _focal(keys, "y", h)
    if not fx and not fy and "K" in keys:
        raise ValueError(
            f'"K" must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]] in pixels, but is {keys["K"]!r}'
        )
    if not fx and not fy:
        raise ValueError('there is no focal length: give "fl_x" or "camera_angle_x"')
    return (fx or fy, fy or fx), centre


def _panorama(keys: Keys, w: float, h: float, centre: Pair) -> tuple[Pair, Pair]:
    """nerfstudio's focal lengths are the pixels in half a turn, so a picture may show a part."""
    fx, (cx, cy) = number(keys, "fl_x", w / 2), centre
    fy = number(keys, "fl_y", number(keys, "fl_x", h))
    is_on_sphere = max(cx, w - cx) < fx + 0.5 and 2 * max(cy, h - cy) < fy + 1
    if not is_on_sphere or any(flag(keys, name) for name in FLAGS):
        fx, fy, centre = w / 2, h, (w / 2, h / 2)
    return (fx / math.pi, fy / math.pi), centre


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
