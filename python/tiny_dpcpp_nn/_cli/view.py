"""Orbit a scene that `nerf` has learned, in a browser."""

import argparse
from pathlib import Path

from .. import nerf
from .arguments import add_device_argument, at_least, choose_device


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CHECKPOINT", help="written by nerf, or its folder")
    add_device_argument(parser)
    add(
        "--box",
        type=float,
        nargs=6,
        metavar=("X0", "Y0", "Z0", "X1", "Y1", "Z1"),
        help="keep only what lies between these corners, in the scene's coordinates",
    )
    add("--scene", type=Path, help="the training scene, which a checkpoint of format 1 needs")


def add_address_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--host",
        default="127.0.0.1",
        help="of the viewer (default: %(default)s, this machine only)",
    )
    add(
        "--port", type=at_least(0), default=8080, help="or the next free one (default: %(default)s)"
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_address_arguments(parser)


def load_model(args: argparse.Namespace, scene: Path | None) -> nerf.Model:
    return nerf.load(args.checkpoint, choose_device(args.device), scene=scene)


def run(args: argparse.Namespace) -> None:
    with nerf.Viewer(load_model(args, args.scene), args.host, args.port, box=args.box) as viewer:
        print(f"The viewer is at {viewer.url}  (Ctrl-C ends it)", flush=True)
        viewer.run()
