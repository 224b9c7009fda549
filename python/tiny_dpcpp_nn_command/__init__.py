"""Starts the `tiny-dpcpp-nn` command.

`run` at once becomes another program, which imports torch itself. Importing `tiny_dpcpp_nn` before
that would double the program's start, so `run` gets the package without its `__init__.py`.
"""

import importlib.util
import sys


def main() -> int:
    if sys.argv[1:2] == ["run"] and (spec := importlib.util.find_spec("tiny_dpcpp_nn")):
        sys.modules.setdefault(spec.name, importlib.util.module_from_spec(spec))
    from tiny_dpcpp_nn import _cli

    return _cli.main()
