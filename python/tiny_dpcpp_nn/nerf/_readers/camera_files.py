"""The cameras of a transforms file or of nerfstudio's camera_path.json, with no pictures."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch

from ..._files.access import FileError, blaming
from ..._files.json_files import read_json_object
from ...rays import Cameras
from .._scene import moved
from . import camera_keys, masks, transforms
from .camera_keys import Keys, Size
from .capture import Frame
from .views import local_origin

CAMERA_TYPES = {
    "perspective": "PINHOLE",
    "fisheye": "FISHEYE",
    "equirectangular": "EQUIRECTANGULAR",
}
# By which nerfstudio's importers turn COLMAP's world.
Z_UP = np.array([[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def read_cameras(
    path: Path, trained: Cameras, usual_size: Size, downscale: int
) -> tuple[Cameras, float | None]:
    """In the coordinates of the `trained` cameras, with the file's frames a second if it says."""
    path = transforms.find_file(path) or path
    content, fps = read_json_object(path), None
    if "camera_path" in content:
        with blaming(path):
            frames = _path_frames(path, content, trained.poses.double().cpu().numpy())
            if content.get("seconds"):
                fps = len(frames) / camera_keys.positive(content, "seconds", 0)
            elif content.get("fps"):
                fps = camera_keys.positive(content, "fps", 0)
    else:
        frames = transforms.frames_of(path, content)
    origin, rows, sizes = local_origin(frames[0]), [], []
    for frame in frames:
        with blaming(frame.source):
            w, h = camera_keys.stated_size(frame.keys, usual_size)
            sizes.append((round(w), round(h)))
            rows.append(camera_keys.read_camera(frame.keys, sizes[-1], downscale, origin))
    transforms.warn_of_keys(path, frames, sizes)
    masks.pixels_with_rays(path, frames, rows)
    return moved(camera_keys.stack(rows), origin), fps


def _path_frames(path: Path, content: Keys, trained: np.ndarray) -> list[Frame]:
    entries, kind = content["camera_path"], str(content.get("camera_type", "perspective")).lower()
    if not isinstance(entries, list) or not entries:
        raise ValueError('"camera_path" must be a list of one or more cameras')
    if kind not in CAMERA_TYPES:
        raise ValueError(f'"camera_type" must be {" or ".join(CAMERA_TYPES)}, but is {kind!r}')
    if content.get("crop"):
        warnings.warn(f'{path}: "crop" is not used. Give a box instead', stacklevel=1)
    shared: Keys = {"camera_model": CAMERA_TYPES[kind]}
    for key, name in (("w", "render_width"), ("h", "render_height")):
        shared[key] = camera_keys.positive(content, name, 0)
    sources, poses, lenses = [], [], []
    for i, entry in enumerate(entries):
        sources.append(f"{path}: camera_path[{i}]")
        try:
            matrix = np.reshape(entry["camera_to_world"], (-1, 4)).tolist()
            lenses.append({} if kind == "equirectangular" else {"y_fov": entry["fov"]})
        except (KeyError, TypeError, ValueError):
            cause = 'a camera must have a "fov", and a "camera_to_world" of 16 numbers'
            raise FileError(sources[-1], cause) from None
        with blaming(sources[-1]):
            poses.append(camera_keys.read_pose({"transform_matrix": matrix}).numpy())
    in_scene = _to_scene(path, np.stack(poses), trained)
    return [
        Frame(source, {**shared, **lens, "transform_matrix": pose.tolist()}, None)
        for source, lens, pose in zip(sources, lenses, in_scene, strict=True)
    ]


def _to_scene(path: Path, poses: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """nerfstudio's viewer writes a path in the space of its model, and the file does not say so.

    Of the spaces that it may be in, this takes the one that puts it nearest the training cameras.
    """
    if (record := path.with_name("dataparser_transforms.json")).exists():
        with blaming(record):
            content = read_json_object(record)
            rigid = camera_keys.read_pose({"transform_matrix": content.get("transform")}).numpy()
            scale = camera_keys.positive(content, "scale", 1)
        spaces = [(f"the space of {record.name}", x, scale) for x in (rigid, rigid @ Z_UP.T)]
    else:
        spaces = [("the scene's own coordinates", np.eye(4)[:3], 1.0)]
        for turn in (np.eye(3), Z_UP[:3, :3]):
            spaces.append(("the space that nerfstudio gives this scene", *_usual(trained, turn)))
    readings = []
    for name, rigid, scale in spaces:
        reading = poses / [1, 1, 1, scale]
        reading[..., 3] -= rigid[:, 3]
        readings.append((name, rigid[:, :3].T @ reading))
    name, best = min(readings, key=lambda reading: _distance(reading[1], trained))
    print(f"{path} is read in {name}", file=sys.stderr)
    return best


def _usual(poses: np.ndarray, turn: np.ndarray) -> tuple[np.ndarray, float]:
    """By default nerfstudio turns the cameras' mean up to z, and fits them into [-1, 1]^3."""
    up = turn @ poses[..., 1].mean(0)
    halfway = up / max(np.linalg.norm(up), 1e-12) + [0, 1e-9, 1]
    mirror = np.eye(3) - 2 * np.outer(halfway, halfway) / (halfway @ halfway)
    rotation = np.diag([1, 1, -1]) @ mirror @ turn  # Two reflections make the shortest turn.
    middle = poses[..., 3].mean(0)
    extent = np.abs((poses[..., 3] - middle) @ rotation.T).max()
    return np.column_stack([rotation, -rotation @ middle]), 1 / (extent or 1)


def _distance(poses: np.ndarray, trained: np.ndarray) -> float:
    """The mean from each pose to the nearest trained one, in both place and rotation."""
    unit = np.array([2, 2, 2, np.linalg.norm(trained[..., 3].std(0)) or 1])
    ours, theirs = (torch.from_numpy((x - trained[0]) / unit).flatten(1) for x in (poses, trained))
    return torch.cdist(ours, theirs).amin(1).mean().item()
