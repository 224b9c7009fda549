"""The stand-ins come with torch, so this imports torch for a program that asks for one first.

Every Python that the program starts runs this file, which then runs any other of its name.
"""

import builtins
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

_STAND_INS = os.environ.get("TINY_DPCPP_NN_STAND_INS", "").split()
_load = builtins.__import__


def _load_after_torch(name: str, *args: Any, **kwargs: Any) -> Any:
    package = name.partition(".")[0]
    if package == "torch" or (package in _STAND_INS and importlib.util.find_spec("torch")):
        if builtins.__import__ is _load_after_torch:
            builtins.__import__ = _load
        if package != "torch" and "torch" not in sys.modules:
            _load("torch")
            return builtins.__import__(name, *args, **kwargs)
    return _load(name, *args, **kwargs)


def _run_hidden() -> None:
    folders = sys.path[sys.path.index(os.path.dirname(__file__)) + 1 :]
    spec = importlib.machinery.PathFinder.find_spec(__name__, folders)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


builtins.__import__ = _load_after_torch
_run_hidden()
