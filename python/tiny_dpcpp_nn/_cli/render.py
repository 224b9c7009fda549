"""Render a scene that `nerf` has learned: as pictures with their depths, or as a mesh.

The training pictures are not needed.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from torch import Tensor
from tqdm import trange

from .. import nerf
from .._files.access import FileError, sole_writer, write_atomically
from .._files.images import write_animation, write_side_by_side
from .._files.meshes import write_mesh
from ..nerf._readers.camera_files import read_cameras
from ..rays import Cameras
from .arguments import add_device_argument, at_least, choose_device
from .nerf import TURNTABLE_SECONDS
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
    if args.mesh and args.mesh.suffix.lower() != ".ply":
        raise FileError(args.mesh, "a mesh is written as PLY, so its name must end in .ply")
    model = nerf.load(args.checkpoint, choose_device(args.device), scene=args.scene or args.cameras)
    if args.mesh:
        write_mesh(args.mesh, mesh := model.mesh(args.mesh_resolution))
        print(f"The mesh, of {len(mesh.faces):,} triangles, is {args.mesh}")
    n_frames = (0 if args.mesh else N_FRAMES) if args.frames is None else args.frames
    animation = args.output / "turntable.gif"
    if args.cameras:
        width, height = (model.cameras.sizes[0] * model.downscale).tolist()
        cameras, _ = read_cameras(args.cameras, model.cameras, (width, height), args.downscale)
        with sole_writer(animation):
            _write_frames(model, cameras, args.output)
    elif n_frames:
        side = max(1, int(model.cameras.sizes[0].max()) // args.downscale)
        with sole_writer(animation):
            frames = _write_frames(model, model.turntable(n_frames, side), args.output, True)
            write_animation(animation, frames, TURNTABLE_SECONDS)
        print(f"The turntable is {animation}")


def _write_frames(
    model: nerf.Model, cameras: Cameras, output: Path, animated: bool = False
) -> list[Tensor]:
    """If `animated`, returns small copies."""
    set_pictures_aside(output, FRAMES)
    small, seconds = [], []
    for i in trange(len(cameras), desc="Frames", leave=False, disable=None):
        start = time.perf_counter()
        colours, _, distances = (values.cpu() for values in model.render(cameras, i))
        seconds.append(time.perf_counter() - start)
        write_side_by_side(output / f"colour_{i:03}.png", colours)
        write_side_by_side(output / f"depth_{i:03}.png", _nearness(distances))
        with write_atomically(output / f"depth_{i:03}.npy") as file:
            np.save(file, distances.numpy())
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
