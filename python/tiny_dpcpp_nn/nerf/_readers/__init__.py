"""Reads a scene in the forms that people have it. Each becomes a `Capture`, and that `Views`."""

import os
from pathlib import Path

import torch

from ..._files.access import FileError, blaming
from ..._files.paths import IMAGE_SUFFIXES
from .._scene import Scene
from .._synthetic import render_views
from . import camera_keys, colmap, posing, transforms
from .capture import Capture
from .views import load_views

SYNTHETIC = "still life"  # as checkpoints name it


def load_scene(
    path: str | os.PathLike[str] | None = None, downscale: int = 1, test_views: int = 8
) -> Scene:
    """Reads a transforms.json or its folder, a COLMAP folder, a folder of photographs, or a video.

    With no path, it ray-traces a small scene. Pictures are shrunk `downscale` times. At most
    `test_views` of the held-out views are loaded, and with 0 all pictures are trained on.
    """
    for name, value, least in (("downscale", downscale, 1), ("test_views", test_views, 0)):
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be an integer of {least} or more, but is {value!r}")
    if path is None:
        train, test = render_views(downscale, max(test_views, 1), torch.device("cpu"))
        held_out, box = test if test_views else None, (-1.2,) * 3 + (1.2,) * 3
        return Scene(train, held_out, "the built-in scene", downscale, 1, box, known_as=SYNTHETIC)
    capture = read_capture(Path(path), downscale)
    with blaming(capture.path):
        frames = capture.train + capture.test
        scale = max(camera_keys.positive(frame.keys, "aabb_scale", 1) for frame in frames)
    views = load_views(capture, downscale, test_views)
    return Scene(*views, str(path), downscale, scale, path=Path(path))


def read_capture(path: Path, downscale: int = 1) -> Capture:
    """With a `downscale` of N, a folder such as images_N may stand in for images."""
    if file := transforms.find_file(path):
        return transforms.read_capture(file, downscale)
    if model := colmap.find_model(path):
        return colmap.read_capture(model, downscale)
    if posing.is_video(path):
        return posing.read_video(path)
    if path.suffix.lower() in IMAGE_SUFFIXES and path.is_file():
        raise FileError(path, "it is one picture. Name the folder that holds the scene's pictures")
    if not path.is_dir():
        return transforms.read_capture(path, downscale)
    if folder := posing.find_photographs(path):
        return posing.read_photographs(folder)
    raise FileError(path, "it holds neither transforms.json, nor a COLMAP model, nor photographs")
