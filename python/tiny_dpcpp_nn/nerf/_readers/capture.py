"""What a scene's files say, before any picture is loaded."""

import dataclasses
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..._files.access import FileError
from ..._files.paths import PictureFinder
from .camera_keys import Keys

HOLD_OUT_EVERY = 8
DEPTH_PATHS = ("depth_file_path", "depth_path")  # nerfstudio's key, and instant-ngp's
DEPTH_UNITS = ("depth_unit_scale_factor", "integer_depth_scale")


@dataclasses.dataclass(frozen=True)
class Frame:
    source: str  # the file and the place in it, for messages
    keys: Keys  # as in transforms.json: the file's and the frame's own
    image: Path | None
    own_keys: Keys = dataclasses.field(default_factory=dict)
    shared_keys: Keys = dataclasses.field(default_factory=dict)
    seen_points: np.ndarray | None = None  # the rows of the capture's points that it shows
    is_upright: bool = False  # whether its pose is of the picture after EXIF's rotation


@dataclasses.dataclass(frozen=True)
class Capture:
    """A scene's frames, each of which has a picture."""

    path: Path
    train: list[Frame]
    test: list[Frame]
    finder: PictureFinder
    points: np.ndarray | None = None  # [n, 3], on the scene's surfaces
    use_profiles: bool = True  # whether colour profiles are followed


def warn(path: Path, message: str, names: Iterable[object], n_shown: int = 3) -> None:
    listed = [str(name) for name in names]
    shown = ", ".join(listed[:n_shown]) + (", ..." if len(listed) > n_shown else "")
    warnings.warn(f"{path}: {message}: {shown}", stacklevel=1)


def with_pictures(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.image]


def require_pictures(path: Path, frames: list[Frame], finder: PictureFinder) -> None:
    if with_pictures(frames):
        return
    name = frames[0].keys["file_path"]
    cause = f"none of its {len(frames)} frames has a picture. The first would be "
    cause += str(finder.folder / name)
    for factor in (2, 4, 8):
        if shrunk := PictureFinder(finder.folder, factor).find(name, anywhere=True):
            raise FileError(path, f"{cause}. For those in {shrunk.parent}, downscale by {factor}")
    raise FileError(path, cause)


def warn_of_missing(path: Path, frames: list[Frame]) -> None:
    if missing := [frame.keys["file_path"] for frame in frames if not frame.image]:
        cause = f"{len(missing)} of {len(frames)} frames have no picture, and are left out"
        warn(path, cause, missing)


def hold_out(frames: list[Frame], test: list[Frame]) -> tuple[list[Frame], list[Frame]]:
    """The frames to train on, and `test` or else every eighth."""
    test = test or frames[::HOLD_OUT_EVERY]
    held_out = {frame.image for frame in test}
    return [frame for frame in frames if frame.image not in held_out], test
