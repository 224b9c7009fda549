"""The `tiny-dpcpp-nn` command."""

import argparse
import functools
import importlib
import io
import sys
import warnings
from collections.abc import Iterable, Sequence

# Each module has add_arguments(parser) and run(args) -> exit status or None.
COMMANDS = {
    "doctor": ".doctor.command",
    "fit-image": ".fit_image",
    "nerf": ".nerf",
    "render": ".render",
    "view": ".view",
    "bench": ".bench.command",
    "run": ".run",
}
INTERRUPTED = 130


def build_parser(names: Iterable[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tiny-dpcpp-nn", description="Fully-fused MLPs and input encodings for PyTorch."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in names:
        module = importlib.import_module(COMMANDS[name], __name__)
        summary = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _complain(level: str, message: object) -> None:
    print(f"tiny-dpcpp-nn: {level}: {message}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a letter of some path
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    # Only the command that is named is imported, since `run` needs no torch.
    args = build_parser(COMMANDS.keys() & argv[:1] or COMMANDS).parse_args(argv)
    complain_once = functools.cache(_complain)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: complain_once("warning", str(message))
            return args.run(args) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except (ValueError, OSError, RuntimeError, MemoryError, OverflowError) as error:
        if sys.flags.dev_mode:
            raise
        _complain("error", str(error) or "out of memory")
        return 1
