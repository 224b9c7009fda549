"""Render a scene that `nerf` has learned: as pictures with their depths, or as a mesh.

The training pictures are not needed.
"""

import argparse
import statistics
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from .._files.access import FileError, blaming, sole_writer, write_atomically
from .._files.checkpoint import Checkpoint
from .._files.images import write_animation, write_side_by_side
from ..nerf import _format_1 as format_1
from ..nerf import _layout as layout
from ..nerf import _mesh as mesh
from ..nerf._model import SceneModel
from ..nerf._readers.camera_files import read_cameras
from ..nerf._readers.stored import as_trained
from ..nerf._scene import Stage, set_stage
from ..nerf._synthetic import render_views
from ..rays import Cameras
from .arguments import add_device_argument, at_least, choose_device
from .nerf import BUILT_IN, TURNTABLE_SECONDS, Nerf
from .outputs import FRAMES, set_pictures_aside

N_FRAMES = 40
ANIMATION_SIDE = 480  # at most


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="written by nerf, or its folder")
    add_device_argument(parser)
    add(
        "--output",
        type=Path,
        default=Path("output", "render"),
        metavar="DIR",
        help="default: %(default)s",
    )
    which = parser.add_mutually_exclusive_group().add_argument
    which("--cameras", type=Path, metavar="FILE", help="a transforms.json, in place of a turntable")
    which(
        "--frames",
        type=at_least(0),
        metavar="N",
        help=f"of turntable (default: {N_FRAMES}, or 0 with --mesh)",
    )
    add("--downscale", type=at_least(1), default=1, metavar="N", help="shrink the pictures N times")
    add("--mesh", type=Path, metavar="FILE.ply", help="write a coloured mesh")
    add(
        "--mesh-resolution",
        type=at_least(2),
        default=256,
        metavar="N",
        help="voxels along its longest side (default: %(default)s)",
    )
    add("--scene", type=Path, help="the training scene, which a checkpoint of format 1 needs")


def run(args: argparse.Namespace) -> None:
    if args.mesh:
        if args.mesh.suffix.lower() != ".ply":
            raise FileError(args.mesh, "a mesh is written as PLY, so its name must end in .ply")
        mesh.require_libraries()
    device = choose_device(args.device)
    path = args.checkpoint / "checkpoint.pt" if args.checkpoint.is_dir() else args.checkpoint
    saved = Checkpoint.load(path)
    with blaming(path):
        if saved.command != Nerf.command:
            raise ValueError(f"it is a checkpoint of {saved.command}, not of {Nerf.command}")
        stage = _stage(saved, args.scene or args.cameras)
        model = _model(saved, stage, device)

    if args.mesh:
        n_faces = mesh.write_mesh(args.mesh, model, stage, args.mesh_resolution)
        print(f"The mesh, of {n_faces:,} triangles, is {args.mesh}")
    n_frames = (0 if args.mesh else N_FRAMES) if args.frames is None else args.frames
    animation = args.output / "turntable.gif"
    if args.cameras:
        width, height = (stage.cameras.sizes[0] * saved.settings["downscale"]).tolist()
        cameras, _ = read_cameras(args.cameras, stage.cameras, (width, height), args.downscale)
        cameras = stage.place(cameras, (0, 0, 0))
        with sole_writer(animation):
            _write_frames(model, stage, cameras, args.output)
    elif n_frames:
        side = max(1, int(stage.cameras.sizes[0].max()) // args.downscale)
        cameras = layout.turntable(stage.cameras, n_frames, side)
        with sole_writer(animation):
            frames = _write_frames(model, stage, cameras, args.output, animated=True)
            write_animation(animation, frames, TURNTABLE_SECONDS)
        print(f"The turntable is {animation}")


def _stage(saved: Checkpoint, scene: Path | None) -> Stage:
    if saved.extras:
        return Stage.from_dict(saved.extras)
    downscale, bounded = saved.settings["downscale"], saved.settings["bounded"]
    if saved.data == BUILT_IN:
        return set_stage(render_views(downscale, 1, torch.device("cpu"))[0], bounded)
    advice = (
        "its format, version 1, does not say where the scene lies. Name the scene that it was "
        "trained on with --scene, or upgrade it with: nerf SCENE --resume"
    )
    if not scene:
        raise ValueError(advice)
    try:
        if train := as_trained(saved, scene):
            return set_stage(train, bounded)
    except FileError as error:
        raise ValueError(f"{advice}. {error}") from None
    raise ValueError(f"{advice}. It was trained on other data than {scene}")


def _model(saved: Checkpoint, stage: Stage, device: torch.device) -> SceneModel:
    format_1.upgrade_state(saved.trainer)
    state = saved.trainer["model"]
    if "average" in saved.trainer and saved.step:
        state = {name: saved.trainer["average"][f"module.{name}"] for name in state}
    model = SceneModel(saved.settings["config"], stage.bounded, 0, device, for_training=False)
    model.load_state_dict(state)
    return model


def _write_frames(
    model: SceneModel, stage: Stage, cameras: Cameras, output: Path, animated: bool = False
) -> list[Tensor]:
    """If `animated`, returns small copies."""
    set_pictures_aside(output, FRAMES)
    cameras, background = cameras.to(model.device), stage.background.to(model.device)
    small, seconds = [], []
    for i in trange(len(cameras), desc="Frames", leave=False, disable=None):
        picture = model.picture(cameras, i, background)
        seconds.append(picture.seconds)
        colours, distances = picture.colours / 255, picture.distances.cpu()
        write_side_by_side(output / f"colour_{i:03}.png", colours)
        write_side_by_side(output / f"depth_{i:03}.png", _nearness(distances))
        with write_atomically(output / f"depth_{i:03}.npy") as file:
            np.save(file, (distances * stage.radius).numpy())
        if animated:
            factor = -(-max(colours.shape[:2]) // ANIMATION_SIDE)
            small.append(colours[::factor, ::factor].clone())
    print(f"A frame took {1000 * statistics.median_low(seconds):.1f} ms")
    print(f"The colours and depths of {len(cameras)} frames are in {output}")
    return small


def _nearness(distances: Tensor) -> Tensor:
    """Grey values to look at: the nearest surfaces are white, and empty space is black."""
    inverse = (1 / distances).nan_to_num(0, 0, 0)
    if not inverse.any():
        return inverse
    far, near = np.quantile(inverse[inverse > 0].numpy(), [0.01, 0.99])
    return (0.15 + 0.85 * (inverse - far) / max(near - far, 1e-6)).where(inverse > 0, 0)
