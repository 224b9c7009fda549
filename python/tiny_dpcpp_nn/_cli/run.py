"""Run an unmodified program that was written for tinycudann, nerfacc and CUDA.

Its imports of tinycudann and nerfacc give this package, and its CUDA calls can go to another
device. Nothing is installed: all is served through the environment, to it and its children.
"""

import argparse
import os
import sys

from .._compat import launch, nerfacc
from .._system import become


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        type=str.lower,
        choices=("xpu", "cpu"),
        help="where CUDA calls go (default: xpu if torch finds one and no CUDA device; else they "
        "stay as they are)",
    )
    parser.add_argument(
        "--nerfacc",
        metavar="{0.3,0.5}",
        help="which interface of nerfacc to serve (default: that of the installed one, else 0.5)",
    )
    parser.add_argument(
        "program",
        nargs=argparse.PARSER,  # a second positional would lose a "--" after the program's name
        help="such as python or ns-train, and its arguments, which are passed on as they are",
    )


def run(args: argparse.Namespace) -> None:
    # Under another `run`, which has said so already, the choice stands.
    is_nested = os.environ.get(launch.REDIRECT) and not args.device
    redirect = None if is_nested else launch.choose_redirect(args.device)
    version = nerfacc.choose_version(args.nerfacc)
    if redirect or args.nerfacc:
        served = f"tinycudann and nerfacc {version} are" if version else "tinycudann is"
        calls = f"CUDA calls are redirected to {redirect}, and " if redirect else ""
        print(
            f"tiny-dpcpp-nn: {calls}{served} served by tiny_dpcpp_nn", file=sys.stderr, flush=True
        )
    command = args.program[1:] if args.program[0] == "--" else args.program
    try:
        become(command, launch.environment(os.environ, redirect, version))
    except OSError as error:
        remedy = ". Put `python` before a script" if command[0].endswith(".py") else ""
        raise OSError(f"cannot run {command[0]!r}: {error.strerror}{remedy}") from error
