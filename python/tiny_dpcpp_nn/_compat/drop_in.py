"""Serves this package under the name tinycudann."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path

from .. import modules

_NAME = "tinycudann"
_SHIM_FOLDER = Path(__file__).resolve().with_name("shim")


def _real_location() -> str | None:
    """Where another tinycudann is installed. Nothing of it is imported."""
    folders = [folder for folder in sys.path if Path(folder).resolve() != _SHIM_FOLDER]
    for finder in sys.meta_path:
        spec = finder.find_spec(_NAME, folders if finder is PathFinder else None)
        if spec and spec.origin and Path(spec.origin).resolve().parent != _SHIM_FOLDER:
            return spec.origin
    return None


def install_as_tinycudann() -> None:
    """Makes `import tinycudann` give this package, in this process.

    Warns if that hides an installed tinycudann, and raises if one has been imported already.
    """
    package = sys.modules[__name__.partition(".")[0]]
    present = sys.modules.get(_NAME)
    if present is package:
        return
    if present is not None:
        raise RuntimeError(
            f"tinycudann is already imported, as {present!r}. "
            "Call install_as_tinycudann() before anything imports it"
        )
    if location := _real_location():
        warnings.warn(f"tiny_dpcpp_nn now hides the tinycudann at {location}", stacklevel=2)
    sys.modules[_NAME] = package
    sys.modules[f"{_NAME}.modules"] = modules


def with_shim(environment: Mapping[str, str]) -> dict[str, str]:
    """An environment in which any Python process, and its children, import this package so."""
    folders = [str(_SHIM_FOLDER), environment.get("PYTHONPATH", "")]
    return {**environment, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
