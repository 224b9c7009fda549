"""Reads `transforms.json`, as Blender, nerfstudio and instant-ngp write it."""

import dataclasses
import warnings
from pathlib import Path

import numpy as np

from ..._files.access import FileError, blaming
from ..._files.json_files import read_json_object
from ..._files.meshes import read_points
from ..._files.paths import PictureFinder
from . import camera_keys, colmap
from .camera_keys import Keys, Size
from .capture import (
    DEPTH_PATHS,
    DEPTH_UNITS,
    Capture,
    Frame,
    hold_out,
    require_pictures,
    warn,
    warn_of_missing,
    with_pictures,
)
from .colmap_files import read_model
from .points import with_points_of

LISTS = ("train_filenames", "test_filenames", "val_filenames")
USED_KEYS = {
    *(*camera_keys.KEYS, *LISTS, *DEPTH_PATHS, *DEPTH_UNITS),
    *("file_path", "mask_path", "ply_file_path", "aabb_scale", "enable_depth_loading"),
}
# These only record how a capture was made.
NOTE_KEYS = {
    *("applied_scale", "applied_transform", "colmap_im_id", "orientation_override"),
    *("rotation", "sharpness"),
}


def find_file(path: Path) -> Path | None:
    names = ("transforms_train.json", "transforms.json")
    return next(filter(Path.exists, (path / name for name in names)), None)


def frames_of(path: Path, content: Keys, *, may_be_empty: bool = False) -> list[Frame]:
    """The frames of a file with this content. Their pictures are not looked for."""
    shared = dict(content)
    entries = shared.pop("frames", None)
    if not isinstance(entries, list) or not (entries or may_be_empty):
        raise FileError(path, '"frames" must be a list of one or more frames')
    frames = []
    for i, entry in enumerate(entries):
        source = f"{path}: frames[{i}]"
        with blaming(source):
            if not isinstance(entry, dict):
                raise ValueError(f"a frame must be an object, but is {entry!r}")
            keys = camera_keys.combine(shared, entry)
            camera_keys.lens_of(keys)
        frames.append(Frame(source, keys, None, entry, shared))
    return frames


def read_capture(path: Path, downscale: int) -> Capture:
    finder = PictureFinder(path.parent, downscale)
    listed, held_out = frames_of(path, read_json_object(path)), list[list[Frame]]()
    if path.name == "transforms_train.json":
        for other in map(path.with_name, ("transforms_test.json", "transforms_val.json")):
            if other.exists() and not any(map(with_pictures, held_out)):
                others = frames_of(other, read_json_object(other), may_be_empty=True)
                held_out.append(_find_pictures(listed + others, finder)[len(listed) :])
    frames = _find_pictures(listed, finder)
    require_pictures(path, frames, finder)
    others = [frame for some in held_out for frame in some]
    warn_of_missing(path, frames + others)
    train, test = with_pictures(frames), with_pictures(others)
    if not test:
        train, test = _split(path, frames, finder)
    elif lists := [key for key in LISTS if frames[0].keys.get(key)]:
        warn(path, "another file holds the test views, so these lists are not used", lists)
    trained_on = {frame.image for frame in train}
    if both := [frame.keys["file_path"] for frame in test if frame.image in trained_on]:
        warn(path, f"{len(both)} test views are training views too, and will score too high", both)
    return _with_points(Capture(path, train, test, finder), frames[0].keys.get("ply_file_path"))


def warn_of_keys(path: Path, frames: list[Frame], sizes: list[Size]) -> None:
    """Of those that are not followed."""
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


def _find_pictures(frames: list[Frame], finder: PictureFinder) -> list[Frame]:
    for frame in frames:
        if not isinstance(name := frame.keys.get("file_path"), str):
            raise FileError(frame.source, f'"file_path" must be a picture\'s path, but is {name!r}')
    with blaming(finder.folder):
        images = finder.find_all([frame.keys["file_path"] for frame in frames])
    return [dataclasses.replace(x, image=image) for x, image in zip(frames, images, strict=True)]


def _split(
    path: Path, frames: list[Frame], finder: PictureFinder
) -> tuple[list[Frame], list[Frame]]:
    present = with_pictures(frames)
    images = {frame.image for frame in present}
    by_name = {frame.keys["file_path"]: frame.image for frame in frames}

    def listed(key: str) -> list[Frame]:
        names = frames[0].keys.get(key, [])
        with blaming(f"{path}: {key}"):
            if not isinstance(names, list):
                raise ValueError(f"it must be a list of paths, but is {names!r}")
            found = {name: by_name.get(name) or finder.find(name) for name in names}
        if strays := [x for x, image in found.items() if image not in images and x not in by_name]:
            warn(path, f'{len(strays)} of the {len(names)} in "{key}" match no frame', strays)
        wanted = set(found.values())
        return [frame for frame in present if frame.image in wanted]

    train, test, validation = map(listed, LISTS)
    if len(train) == len(present):
        if test or validation:
            cause = '"train_filenames" lists every picture, so none is held out'
            warnings.warn(f"{path}: {cause}", stacklevel=1)
        return train, []
    if not train and "train_filenames" in frames[0].keys:
        warnings.warn(f'{path}: "train_filenames" selects nothing, and is ignored', stacklevel=1)
    return hold_out(train or present, test or validation)


def _with_points(capture: Capture, ply: object) -> Capture:
    """COLMAP's model is preferred, since it says which picture shows which point."""
    for frame in capture.train + capture.test:
        with blaming(frame.source):
            camera_keys.read_pose(frame.keys)
    points: np.ndarray | None = None
    try:
        if folder := colmap.find_model(capture.path.parent):
            model = read_model(folder)
            if found := with_points_of(capture, colmap.frames_of(folder, model), model.points):
                return found
        if ply:
            points = read_points(capture.finder.find(ply) or capture.path.parent / str(ply))
    except ValueError as error:
        warnings.warn(f"{error}. The scene is learned without its points", stacklevel=1)
    return dataclasses.replace(capture, points=points)
