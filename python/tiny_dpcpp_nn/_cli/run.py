"""Run a program in which `import tinycudann` gives this package.

Nothing is installed: the name is served through PYTHONPATH, to that program and its children.
"""

import argparse
import os

from .._compat.drop_in import with_shim


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", help="such as python or ns-train")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on as they are")


def run(args: argparse.Namespace) -> None:
    try:
        os.execvpe(args.program, [args.program, *args.arguments], with_shim(os.environ))
    except OSError as error:
        raise OSError(f"cannot run {args.program!r}: {error.strerror}") from error
