"""Render a scene that `nerf` has learned: as pictures with their depths, a video or a mesh.

The training pictures are not needed.
"""

import argparse
from pathlib import Path

from .. import nerf
from .._files.access import sole_writer
from .._files.videos import check_video_name
from .arguments import at_least
from .outputs import FRAMES, set_pictures_aside
from .view import add_model_arguments, load_model

N_FRAMES, N_VIDEO_FRAMES = 40, 150


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, output = parser.add_argument, Path("output", "render")
    add_model_arguments(parser)
    add("--output", type=Path, default=output, metavar="DIR", help="default: %(default)s")
    which = parser.add_mutually_exclusive_group().add_argument
    which(
        "--cameras",
        type=Path,
        metavar="FILE",
        help="a transforms.json or nerfstudio's camera_path.json, in place of a turntable",
    )
    which(
        "--frames",
        type=at_least(0),
        metavar="N",
        help=f"of turntable (default: {N_FRAMES}, {N_VIDEO_FRAMES} with --video, 0 with --mesh)",
    )
    add("--downscale", type=at_least(1), default=1, metavar="N", help="shrink the pictures N times")
    add("--video", type=Path, metavar="FILE.mp4", help="write a video in place of the pictures")
    add("--fps", type=at_least(1), metavar="N", help="of the video (default: the path's, or 30)")
    add("--mesh", type=Path, metavar="FILE", help="write a coloured mesh: .ply, .glb or .obj")
    add(
        "--mesh-resolution",
        type=at_least(2),
        default=256,
        metavar="N",
        help="voxels along its longest side (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    if args.video:
        check_video_name(args.video)
        if args.frames == 0:
            raise ValueError("--video needs one or more --frames")
    model, path = load_model(args, args.scene or args.cameras), None
    if args.box:  # One ray, so that a bad box is refused before any file moves.
        model(model.centre.repeat(2)[None] + 1, box=args.box)
    usual = N_VIDEO_FRAMES if args.video else 0 if args.mesh else N_FRAMES
    if args.cameras:
        path = nerf.read_cameras(args.cameras, model, args.downscale)
    elif n_frames := usual if args.frames is None else args.frames:
        side = max(1, int(model.cameras.sizes[0].max()) // args.downscale)
        path = nerf.CameraPath(model.turntable(n_frames, side))
    if args.mesh:
        mesh = nerf.write_mesh(args.mesh, model, args.mesh_resolution, box=args.box)
        print(f"The mesh, of {len(mesh.faces):,} triangles, is {args.mesh}")
        low, high = (" ".join(f"{x:.9g}" for x in corner) for corner in mesh.bounds.round(3))
        print(f"It lies in --box {low} {high}")
    if path and args.video:
        nerf.write_video(args.video, model, path.cameras, args.fps or path.fps, box=args.box)
        print(f"The video, of {len(path.cameras)} frames, is {args.video}")
    elif path:
        gif = None if args.cameras else args.output / "turntable.gif"
        with sole_writer(args.output / "turntable.gif"):
            set_pictures_aside(args.output, FRAMES)
            took = nerf.write_frames(args.output, model, path.cameras, box=args.box, animation=gif)
        print(f"A frame took {1000 * took:.1f} ms")
        print(f"The colours and depths of {len(path.cameras)} frames are in {args.output}")
        if gif:
            print(f"The turntable is {gif}")
