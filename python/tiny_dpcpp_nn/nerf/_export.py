"""A model as files: pictures with their depths, videos and meshes."""

import dataclasses
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from .._files import meshes
from .._files.access import write_atomically
from .._files.images import to_bytes, write_animation, write_side_by_side
from .._files.videos import video_writer
from ..rays import Cameras
from ._model import Box, Model, Rendering
from ._readers import camera_files

if TYPE_CHECKING:
    from trimesh import Trimesh

FilePath = str | os.PathLike[str]
FPS = 30
ANIMATION_SIDE, ANIMATION_SECONDS = 480, 4


class CameraPath(NamedTuple):
    cameras: Cameras
    fps: float = FPS


def read_cameras(path: FilePath, model: Model, downscale: int = 1) -> CameraPath:
    """Reads a transforms file, or nerfstudio's camera_path.json. No picture is looked for.

    A frame that states no size has that of the model's first training picture.
    """
    width, height = (model.cameras.sizes[0] * model.downscale).tolist()
    cameras, fps = camera_files.read_cameras(Path(path), model.cameras, (width, height), downscale)
    return CameraPath(cameras, fps or FPS)


def write_frames(
    folder: FilePath,
    model: Model,
    cameras: Cameras,
    *,
    box: Box | None = None,
    animation: FilePath | None = None,
) -> float:
    """Writes colour_NNN.png, depth_NNN.png and depth_NNN.npy for each camera, and if asked a GIF.

    Returns the median seconds that a frame took to render.
    """
    small, seconds = [], []
    for i, ((colours, _, distances), took) in enumerate(
        _frames(model, cameras, box, bool(animation))
    ):
        seconds.append(took)
        write_side_by_side(Path(folder, f"colour_{i:03}.png"), colours)
        write_side_by_side(Path(folder, f"depth_{i:03}.png"), nearness(distances))
        with write_atomically(Path(folder, f"depth_{i:03}.npy")) as file:
            np.save(file, distances.cpu().numpy())
        if animation:
            factor = -(-max(colours.shape[:2]) // ANIMATION_SIDE)
            small.append(colours[::factor, ::factor].to("cpu", copy=True))
    if animation:
        write_animation(Path(animation), small, ANIMATION_SECONDS)
    return statistics.median_low(seconds)


def write_video(
    path: FilePath, model: Model, cameras: Cameras, fps: float = FPS, *, box: Box | None = None
) -> None:
    """Writes H.264 as .mp4, .mov or .mkv. Each view is fitted into the first one's size."""
    scales = (cameras.sizes[0] / cameras.sizes).amin(1, keepdim=True)
    fitted = dataclasses.replace(
        cameras,
        sizes=cameras.sizes[0].expand_as(cameras.sizes),
        focals=cameras.focals * scales,
        centres=(cameras.centres - cameras.sizes / 2) * scales + cameras.sizes[0] / 2,
    )
    with video_writer(Path(path), fps) as add:
        for picture, _ in _frames(model, fitted, box, is_film=True):
            add(to_bytes(picture.colours).cpu().numpy())


def write_mesh(
    path: FilePath, model: Model, resolution: int = 256, *, box: Box | None = None
) -> "Trimesh":
    """Writes `model.mesh(resolution, box=box)` as .ply, .glb or .obj, and returns it."""
    meshes.check_mesh_name(Path(path))
    meshes.write_mesh(Path(path), mesh := model.mesh(resolution, box=box))
    return mesh


def nearness(distances: Tensor) -> Tensor:
    """Grey values to look at: the nearest surfaces are white, and empty space is black."""
    inverse = (1 / distances.cpu()).nan_to_num(0, 0, 0)
    if not inverse.any():
        return inverse
    far, near = np.quantile(inverse[inverse > 0].numpy(), [0.01, 0.99])
    return (0.15 + 0.85 * (inverse - far) / max(near - far, 1e-6 * near)).where(inverse > 0, 0)


def _frames(
    model: Model, cameras: Cameras, box: Box | None, is_film: bool
) -> Iterator[tuple[Rendering, float]]:
    # In a film, the photographs' own exposures would flicker.
    gains = model.gains.mean(0) if is_film else None
    for i in trange(len(cameras), desc="Frames", mininterval=1):
        start = time.perf_counter()
        picture = model.render(cameras, i, box=box, gains=gains)
        if model.device.type != "cpu":
            torch.accelerator.synchronize(model.device)
        yield picture, time.perf_counter() - start
