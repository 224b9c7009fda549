"""COLMAP's cameras, images and points3D, in binary or as text."""

import dataclasses
import math
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..._files.access import FileError, blaming, read_text

# In the order of their numbers in a binary file, each with its parameters.
CAMERA_MODELS = {
    "SIMPLE_PINHOLE": "fl_x cx cy",
    "PINHOLE": "fl_x fl_y cx cy",
    "SIMPLE_RADIAL": "fl_x cx cy k1",
    "RADIAL": "fl_x cx cy k1 k2",
    "OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2",
    "OPENCV_FISHEYE": "fl_x fl_y cx cy k1 k2 k3 k4",
    "FULL_OPENCV": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 k5 k6",
    "FOV": "fl_x fl_y cx cy omega",
    "SIMPLE_RADIAL_FISHEYE": "fl_x cx cy k1",
    "RADIAL_FISHEYE": "fl_x cx cy k1 k2",
    "THIN_PRISM_FISHEYE": "fl_x fl_y cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    "RAD_TAN_THIN_PRISM_FISHEYE": "fl_x fl_y cx cy k0 k1 k2 k3 k4 k5 p0 p1 s0 s1 s2 s3",
    "SIMPLE_DIVISION": "fl_x cx cy k",
    "DIVISION": "fl_x fl_y cx cy k",
    "SIMPLE_FISHEYE": "fl_x cx cy",
    "FISHEYE": "fl_x fl_y cx cy",
    "EUCM": "fl_x fl_y cx cy alpha beta",
    "EQUIRECTANGULAR": "w h",
}


class Image(NamedTuple):
    name: str
    pose: np.ndarray  # [3, 4], camera to world, with y up and z backwards
    camera: int
    point_ids: np.ndarray


@dataclasses.dataclass(frozen=True)
class Model:
    cameras: dict[int, dict[str, Any]]  # each with the keys of transforms.json
    images: list[Image]  # sorted by name
    point_ids: np.ndarray
    points: np.ndarray  # [n, 3]

    def seen_by(self, image: Image) -> np.ndarray:
        """Rows of `points`."""
        rows = np.searchsorted(self.point_ids, image.point_ids)
        is_known = rows < len(self.point_ids)
        return np.unique(
            rows[is_known][self.point_ids[rows[is_known]] == image.point_ids[is_known]]
        )


def file_of(folder: Path, stem: str) -> Path | None:
    return next(filter(Path.is_file, (folder / f"{stem}.bin", folder / f"{stem}.txt")), None)


def read_images(folder: Path) -> list[Image]:
    return sorted(_read(folder, "images", _binary_image, _text_images), key=lambda x: x.name)


def read_model(folder: Path) -> Model:
    cameras = dict(_read(folder, "cameras", _binary_camera, _text_cameras))
    images, points = read_images(folder), []
    if file_of(folder, "points3D"):
        points = sorted(_read(folder, "points3D", _binary_point, _text_points))
    for image in images:
        if image.camera not in cameras:
            raise FileError(folder, f"{image.name} is of camera {image.camera}, which is missing")
    places = np.array([point[1:] for point in points]).reshape(-1, 3)
    if not np.isfinite(places).all():
        raise FileError(file_of(folder, "points3D"), "some of its points are not finite")
    return Model(cameras, images, np.array([point[0] for point in points], np.int64), places)


def _camera(number: int, model: str, w: int, h: int, values: Any) -> tuple[int, dict[str, Any]]:
    if model not in CAMERA_MODELS:
        raise ValueError(f"the camera model {model!r} is not known")
    if len(values) != len(names := CAMERA_MODELS[model].split()):
        raise ValueError(f"{model} has {len(names)} parameters, but {len(values)} are given")
    return number, {"camera_model": model, "w": w, "h": h, **dict(zip(names, values, strict=True))}


def _pose(*values: float) -> np.ndarray:
    """From the quaternion and the shift that take the world into a camera with y down."""
    if not (all(map(math.isfinite, values)) and any(values[:4])):
        raise ValueError("a pose must be a quaternion and a translation, of finite numbers")
    w, *axis = np.array(values[:4]) / np.linalg.norm(values[:4])
    cross = np.cross(np.eye(3), axis)
    to_world = (np.eye(3) + 2 * w * cross + 2 * cross @ cross).T
    return np.column_stack([to_world * [1, -1, -1], -to_world @ values[4:]])


class _Bytes:
    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, n: int) -> bytes:
        self.position += n
        if self.position > len(self.data):
            raise ValueError("it is cut short, or is not a file of COLMAP's")
        return self.data[self.position - n : self.position]

    def numbers(self, kinds: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{kinds}", self.take(struct.calcsize(f"<{kinds}")))

    def text(self) -> str:
        end = self.data.find(0, self.position)
        raw = self.take(len(self.data) if end < 0 else end + 1 - self.position)
        return raw[:-1].decode(errors="surrogateescape")


def _binary_camera(data: _Bytes) -> tuple[int, dict[str, Any]]:
    number, kind, w, h = data.numbers("IiQQ")
    model = dict(enumerate(CAMERA_MODELS)).get(kind, str(kind))
    values = data.numbers("d" * len(CAMERA_MODELS.get(model, "").split()))
    return _camera(number, model, w, h, values)


def _binary_image(data: _Bytes) -> Image:
    _, *pose, camera = data.numbers("I7dI")
    name = data.text()
    features = np.frombuffer(data.take(24 * data.numbers("Q")[0]), "<i8")  # x, y and a point's id
    return Image(name, _pose(*pose), camera, features[2::3].copy())


def _binary_point(data: _Bytes) -> tuple[Any, ...]:
    point = data.numbers("q3d3BdQ")
    data.take(8 * point[-1])
    return point[:4]


def _text_cameras(line: str, found: list[Any]) -> None:
    number, model, w, h, *values = line.split()
    found.append(_camera(int(number), model, int(w), int(h), list(map(float, values))))


def _text_images(line: str, found: list[Any]) -> None:
    """An image's line is followed by one of its features, which is empty if it has none."""
    words = line.split()
    if found and len(words) % 3 == 0 and words[-1].lstrip("-").isdecimal():
        found[-1] = found[-1]._replace(point_ids=np.array(words[2::3], np.int64))
    else:
        _, qw, qx, qy, qz, x, y, z, camera, name = line.split(maxsplit=9)
        pose = _pose(*map(float, (qw, qx, qy, qz, x, y, z)))
        found.append(Image(name, pose, int(camera), np.zeros(0, np.int64)))


def _text_points(line: str, found: list[Any]) -> None:
    number, x, y, z, *_ = line.split(maxsplit=4)
    found.append((int(number), float(x), float(y), float(z)))


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, read_text(path).splitlines()), 1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def _read(
    folder: Path,
    stem: str,
    read_record: Callable[[_Bytes], Any],
    add_line: Callable[[str, list[Any]], None],
) -> list[Any]:
    if not (path := file_of(folder, stem)):
        raise FileError(folder, f"it holds neither {stem}.bin nor {stem}.txt")
    if path.suffix == ".bin":
        with blaming(path):
            data = _Bytes(path.read_bytes())
            return [read_record(data) for _ in range(data.numbers("Q")[0])]
    found: list[Any] = []
    for number, line in _lines(path):
        try:
            add_line(line, found)
        except (ValueError, OverflowError) as error:
            raise FileError(path, f"line {number} is not as COLMAP writes it: {error}") from None
    return found
