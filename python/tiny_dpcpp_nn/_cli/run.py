"""Run an unmodified program that was written for tinycudann, nerfacc and CUDA.

Its imports of tinycudann and nerfacc give this package, and its CUDA calls can go to another
device. Nothing is installed: all is served through the environment, to it and its children.
"""

import argparse
import os
import sys

import torch

from .._compat.drop_in import with_shim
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
        "program",
        nargs=argparse.PARSER,  # a second positional would lose a "--" after the program's name
        help="such as python or ns-train, and its arguments, which are passed on as they are",
    )


def _choose_redirect(wanted: str | None) -> str | None:
    if wanted == "xpu" and not torch.xpu.is_available():
        raise ValueError(
            f"there is no device xpu: torch {torch.__version__} finds none. "
            "`tiny-dpcpp-nn doctor` says why"
        )
    return wanted or ("xpu" if torch.xpu.is_available() and not torch.cuda.is_available() else None)


def run(args: argparse.Namespace) -> None:
    # Under another `run`, which has said so already, the choice stands.
    is_nested = os.environ.get("TINY_DPCPP_NN_REDIRECT") and not args.device
    redirect = None if is_nested else _choose_redirect(args.device)
    if redirect:
        print(
            f"tiny-dpcpp-nn: CUDA calls are redirected to {redirect}, and tinycudann and nerfacc "
            "to tiny_dpcpp_nn",
            file=sys.stderr,
            flush=True,
        )
    command = args.program[1:] if args.program[0] == "--" else args.program
    try:
        become(command, with_shim(os.environ, redirect))
    except OSError as error:
        remedy = ". Put `python` before a script" if command[0].endswith(".py") else ""
        raise OSError(f"cannot run {command[0]!r}: {error.strerror}{remedy}") from error
