"""Serves this package under the names of others: in this process, or through the environment."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from .. import modules

_SHIM_FOLDER = Path(__file__).resolve().with_name("shim")


def find_installed(name: str) -> ModuleSpec | None:
    """The real package of that name. Nothing of it is imported."""
    folders = [folder for folder in sys.path if Path(folder).resolve() != _SHIM_FOLDER]
    for finder in sys.meta_path:
        spec = finder.find_spec(name, folders if finder is PathFinder else None)
        if spec and spec.origin and Path(spec.origin).resolve().parent != _SHIM_FOLDER:
            return spec
    return None


def refuse_if_imported(name: str) -> None:
    if (present := sys.modules.get(name)) is not None:
        raise RuntimeError(
            f"{name} is already imported, as {present!r}. "
            f"Call install_as_{name}() before anything imports it"
        )


def warn_of_hiding(real: ModuleSpec) -> None:
    warnings.warn(f"tiny_dpcpp_nn now hides the {real.name} at {real.origin}", stacklevel=3)


def install_as_tinycudann() -> None:
    """Makes `import tinycudann` give this package, in this process.

    Warns if that hides an installed tinycudann, and raises if one has been imported already.
    """
    package = sys.modules[__name__.partition(".")[0]]
    if sys.modules.get("tinycudann") is package:
        return
    refuse_if_imported("tinycudann")
    if real := find_installed("tinycudann"):
        warn_of_hiding(real)
    sys.modules["tinycudann"] = package
    sys.modules["tinycudann.modules"] = modules


def with_shim(environment: Mapping[str, str], redirect: str | None) -> dict[str, str]:
    """An environment in which any Python process, and its children, import this package so.

    With `redirect`, their CUDA calls also go to that kind of device.
    """
    folders = [str(_SHIM_FOLDER), environment.get("PYTHONPATH", "")]
    changes = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    if redirect:
        changes |= {"TINY_DPCPP_NN_REDIRECT": redirect, "TORCH_DEVICE_BACKEND_AUTOLOAD": "1"}
    return {**environment, **changes}
