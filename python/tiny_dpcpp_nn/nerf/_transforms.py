"""Reads the frames of `transforms.json`, as Blender, nerfstudio and instant-ngp write it."""

import dataclasses
import warnings
from collections.abc import Iterable
from pathlib import Path

from .._files.access import FileError, blaming
from .._files.json_files import read_json_object
from .._files.paths import PictureFinder
from . import _camera_keys as camera_keys
from ._camera_keys import Keys, Size

HOLD_OUT_EVERY = 8
LISTS = ("train_filenames", "test_filenames", "val_filenames")
USED_KEYS = {*camera_keys.KEYS, *LISTS, "file_path", "mask_path", "aabb_scale"}
# These only record how a capture was made.
NOTE_KEYS = {
    *("applied_scale", "applied_transform", "colmap_im_id", "orientation_override"),
    *("ply_file_path", "rotation", "sharpness"),
}


@dataclasses.dataclass(frozen=True)
class Frame:
    source: str  # the JSON file and the place in it, for messages
    keys: Keys  # the file's and the frame's own
    own_keys: Keys
    shared_keys: Keys
    image: Path | None


@dataclasses.dataclass(frozen=True)
class Capture:
    """A scene's frames, each of which has a picture."""

    path: Path
    train: list[Frame]
    test: list[Frame]
    finder: PictureFinder


def find_transforms(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in ("transforms_train.json", "transforms.json"):
        if (path / name).exists():
            return path / name
    raise FileError(path, "it holds neither transforms.json nor transforms_train.json")


def read_frames(path: Path, finder: PictureFinder, *, need_paths: bool = True) -> list[Frame]:
    shared = read_json_object(path)
    entries = shared.pop("frames", None)
    if not isinstance(entries, list) or not entries:
        raise FileError(path, '"frames" must be a list of one or more frames')
    frames = []
    for i, entry in enumerate(entries):
        source = f"{path}: frames[{i}]"
        with blaming(source):
            if not isinstance(entry, dict) or (need_paths and "file_path" not in entry):
                raise ValueError('a frame must be an object with a "file_path"')
            keys = camera_keys.combine(shared, entry)
            camera_keys.lens_of(keys)
            image = finder.find(entry["file_path"]) if "file_path" in entry else None
            frames.append(Frame(source, keys, entry, shared, image))
    return frames


def read_capture(path: Path) -> Capture:
    """`path` is a JSON file or its folder."""
    path = find_transforms(path)
    finder = PictureFinder(path.parent)
    frames = read_frames(path, finder)
    train = _with_pictures(frames)
    test: list[Frame] = []
    if not train:
        raise FileError(
            path,
            f"none of its {len(frames)} frames has a picture. The first would be "
            f"{path.parent / frames[0].keys['file_path']}",
        )
    if path.name == "transforms_train.json":
        for other in map(path.with_name, ("transforms_test.json", "transforms_val.json")):
            if not test and other.exists():
                frames += (others := read_frames(other, finder))
                test = _with_pictures(others)
    if missing := [frame.keys["file_path"] for frame in frames if not frame.image]:
        warn(
            path,
            f"{len(missing)} of {len(frames)} frames have no picture, and are left out",
            missing,
        )
    if not test:
        train, test = _split(path, frames, finder)
    elif lists := [key for key in LISTS if frames[0].keys.get(key)]:
        warn(path, "another file holds the test views, so these lists are not used", lists)
    return Capture(path, train, test, finder)


def warn(path: Path, message: str, names: Iterable[object], n_shown: int = 3) -> None:
    listed = [str(name) for name in names]
    shown = ", ".join(listed[:n_shown]) + (", ..." if len(listed) > n_shown else "")
    warnings.warn(f"{path}: {message}: {shown}", stacklevel=1)


def warn_of_keys(path: Path, frames: list[Frame], sizes: list[Size]) -> None:
    """Of those that are not followed, or that instant-ngp follows otherwise."""
    unused = set()
    for frame, size in zip(frames, sizes, strict=True):
        unused |= {key for key in frame.keys.keys() - USED_KEYS - NOTE_KEYS if frame.keys[key]}
        with blaming(frame.source):
            unused.update(
                camera_keys.unused(frame.keys, size),
                *map(camera_keys.overruled_by_list, (frame.shared_keys, frame.own_keys)),
            )
    if unused:
        warn(path, "these keys are not used", sorted(unused), n_shown=30)
    if any(camera_keys.flag(frame.keys, "equirectangular") for frame in frames):
        warnings.warn(
            f'{path}: "equirectangular" is read as a usual panorama, with rows even in latitude, '
            "though instant-ngp has them even in its sine. If the pictures are usual ones, write "
            '"latlong" instead',
            stacklevel=1,
        )


def _with_pictures(frames: list[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.image]


def _split(
    path: Path, frames: list[Frame], finder: PictureFinder
) -> tuple[list[Frame], list[Frame]]:
    present = _with_pictures(frames)
    images = {frame.image for frame in present}
    left_out = {frame.keys["file_path"] for frame in frames if not frame.image}

    def listed(key: str) -> list[Frame]:
        names = frames[0].keys.get(key, [])
        with blaming(f"{path}: {key}"):
            if not isinstance(names, list):
                raise ValueError(f"it must be a list of paths, but is {names!r}")
            found = [finder.find(name) for name in names]
        pairs = zip(names, found, strict=True)
        if strays := [
            name for name, image in pairs if image not in images and name not in left_out
        ]:
            warn(path, f'{len(strays)} of the {len(names)} in "{key}" match no frame', strays)
        wanted = set(found)
        return [frame for frame in present if frame.image in wanted]

    train, test, validation = map(listed, LISTS)
    if not train and "train_filenames" in frames[0].keys:
        warnings.warn(f'{path}: "train_filenames" selects nothing, and is ignored', stacklevel=1)
    train = train or present
    test = test or validation or train[::HOLD_OUT_EVERY]
    held_out = {frame.image for frame in test}
    train = [frame for frame in train if frame.image not in held_out]
    if not train:
        raise FileError(path, "no frame is left to train on, once the test views are held out")
    return train, test
